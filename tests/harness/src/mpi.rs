//! The MPIs under test: how to compile for each, and how to start a job on it.

use crate::paths;
use anyhow::{Context, Result, ensure};
use std::path::{Path, PathBuf};
use std::process::Command;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    OpenMpi,
    Mpich,
}

/// The names of the MPIs that a case runs on.
pub type On = &'static [&'static str];
pub const ALL: On = &["openmpi4", "mpich4", "openmpi5", "mpich5", "abi"];
/// One of each family.
pub const DEBIAN: On = &["openmpi4", "mpich4"];

#[derive(Clone, Debug)]
pub struct Mpi {
    /// One of [`ALL`]: which build of the programs it runs.
    pub name: &'static str,
    /// Also the kind of launcher: the standard ABI here is MPICH's.
    pub family: Family,
    /// The user's own launcher, with a real card behind it and prebuilt programs.
    given_launcher: Option<Vec<String>>,
    /// The folder with what doctor found under that launcher.
    pub(crate) verdicts: Option<PathBuf>,
}

impl Mpi {
    pub fn named(name: &'static str) -> Mpi {
        assert!(ALL.contains(&name), "no MPI is called {name}");
        let family = if name.starts_with("openmpi") {
            Family::OpenMpi
        } else {
            Family::Mpich
        };
        Mpi {
            name,
            family,
            given_launcher: None,
            verdicts: None,
        }
    }

    /// Runs the programs built for `name` through `launcher`, in which `{ranks}` stands for their number.
    pub fn given(name: &'static str, launcher: &str, verdicts: Option<&Path>) -> Result<Mpi> {
        ensure!(
            launcher.contains("{ranks}"),
            "the launcher '{launcher}' has no {{ranks}}"
        );
        // Each job has a working directory of its own.
        let absolute = |folder: &Path| {
            let found = folder.canonicalize();
            found.with_context(|| format!("cannot find {}", folder.display()))
        };
        Ok(Mpi {
            given_launcher: Some(shell_words::split(launcher)?),
            verdicts: verdicts.map(absolute).transpose()?,
            ..Mpi::named(name)
        })
    }

    /// False in a test pack, which runs on the machine's own driver.
    pub fn simulated(&self) -> bool {
        self.given_launcher.is_none()
    }

    /// The folder with `libmpi`.
    pub fn lib_dir(&self) -> PathBuf {
        self.conda_prefix()
            .map_or("/usr/lib/x86_64-linux-gnu".into(), |prefix| {
                prefix.join("lib")
            })
    }

    /// The library that a program links, or opens with `dlopen`.
    pub fn library(&self) -> PathBuf {
        self.lib_dir().join(match self.name {
            "mpich4" => "libmpich.so.12",
            "mpich5" => "libmpi.so.12",
            "abi" => "libmpi_abi.so.1",
            _ => "libmpi.so.40",
        })
    }

    fn conda_prefix(&self) -> Option<PathBuf> {
        match self.name {
            "openmpi5" => Some(paths::installed("openmpi5")),
            "mpich5" | "abi" => Some(paths::installed("mpich5")),
            _ => None,
        }
    }

    /// The path of `mpicc`, `mpifort` or `mpirun`.
    pub fn tool(&self, tool: &str) -> PathBuf {
        match (self.conda_prefix(), self.family) {
            (Some(prefix), _) if self.name == "abi" && tool == "mpicc" => {
                prefix.join("bin/mpicc_abi")
            }
            (Some(prefix), _) => prefix.join("bin").join(tool),
            (None, Family::OpenMpi) => Path::new("/usr/bin").join(format!("{tool}.openmpi")),
            (None, Family::Mpich) => Path::new("/usr/bin").join(format!("{tool}.mpich")),
        }
    }

    /// `mpicc` or `mpifort`, over the system's compilers: conda's wrappers name their own.
    pub fn compiler(&self, tool: &str) -> Command {
        let mut command = Command::new(self.tool(tool));
        command.envs([("OMPI_CC", "gcc"), ("MPICH_CC", "gcc")]);
        command.envs([("OMPI_FC", "gfortran"), ("MPICH_FC", "gfortran")]);
        command
    }

    /// The words before the program on the command line.
    pub fn launcher(&self, ranks: usize) -> Vec<String> {
        let ranks = ranks.to_string();
        if let Some(words) = &self.given_launcher {
            return words
                .iter()
                .map(|word| word.replace("{ranks}", &ranks))
                .collect();
        }
        let options: &[&str] = match self.family {
            Family::OpenMpi => &[
                "--allow-run-as-root",
                "--oversubscribe",
                "--bind-to",
                "none",
            ],
            Family::Mpich => &["-launcher", "fork", "-hosts", "localhost"],
        };
        let mpirun = self.tool("mpirun").display().to_string();
        [&[mpirun.as_str()], options, &["-n", &ranks]]
            .concat()
            .into_iter()
            .map(String::from)
            .collect()
    }

    /// Settings that keep this MPI on this machine, away from CUDA, and polite on few cores.
    pub fn environment(&self) -> Vec<(&'static str, &'static str)> {
        match self.family {
            _ if !self.simulated() => vec![("TEST_REAL_GPU", "1")],
            Family::OpenMpi => vec![
                ("OMPI_MCA_pml", "ob1"),
                (
                    "OMPI_MCA_btl",
                    if self.name == "openmpi4" {
                        "self,vader"
                    } else {
                        "self,sm"
                    },
                ),
                ("OMPI_MCA_osc", "^ucx"),
                ("OMPI_MCA_accelerator", "null"),
                ("OMPI_MCA_btl_tcp_if_include", "lo"),
                ("OMPI_MCA_oob_tcp_if_include", "lo"),
                ("OMPI_MCA_mpi_yield_when_idle", "1"),
                // The default spends seconds between signals when a rank has failed.
                ("OMPI_MCA_odls_base_sigkill_timeout", "0"),
            ],
            Family::Mpich => vec![
                ("UCX_TLS", "self,sm"),
                ("UCX_MODULES", "^cuda,ib,rdmacm,gdrcopy"),
                ("UCX_WARN_UNUSED_ENV_VARS", "n"),
                ("MPIR_CVAR_ENABLE_GPU", "0"),
            ],
        }
    }
}
