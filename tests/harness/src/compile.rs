//! Compiles test programs and preloads, once.

use crate::{Mpi, paths};
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

const C_FLAGS: &[&str] = &[
    "-std=gnu11",
    "-D_GNU_SOURCE",
    "-O1",
    "-g1",
    "-Wall",
    "-Wextra",
    "-Werror",
    "-pthread",
    // Or gcc takes MPICH's MPI_STATUSES_IGNORE, the address 1, for an empty array.
    "--param=min-pagesize=0",
];
const FORTRAN_FLAGS: &[&str] = &["-O1", "-Wall", "-Werror"];
const HEADER_FOLDERS: &[&str] = &["tests/programs", "c-headers"];

/// A C or Fortran file, and how to compile it.
#[derive(Clone, Debug)]
pub struct Source {
    file: PathBuf,
    flags: Vec<String>,
}

impl Source {
    /// A bare name is in `tests/programs`; any other path starts at the root of the checkout.
    pub fn new(file: &str) -> Source {
        let folder = if file.contains('/') {
            ""
        } else {
            "tests/programs"
        };
        Source {
            file: Path::new(folder).join(file),
            flags: Vec::new(),
        }
    }

    /// A shared object, for `LD_PRELOAD`.
    pub fn shared(file: &str) -> Source {
        Source::new(file).flags(["-shared", "-fPIC"])
    }

    pub fn flags(mut self, flags: impl IntoIterator<Item = impl ToString>) -> Source {
        self.flags
            .extend(flags.into_iter().map(|flag| flag.to_string()));
        self
    }

    /// The binary's path below the programs' folder.
    pub(crate) fn binary_name(&self, mpi: &Mpi) -> PathBuf {
        let stem = self.file.file_stem().unwrap_or_default().display();
        let flags = self
            .flags
            .concat()
            .replace(|c: char| !c.is_alphanumeric(), "_");
        Path::new(mpi.name).join(format!("{stem}{flags}"))
    }

    /// The binary for this MPI. It links `libmpi` only if it calls it.
    pub fn build(&self, mpi: &Mpi) -> Result<PathBuf> {
        static COMPILING: Mutex<()> = Mutex::new(());
        let binary = paths::programs().join(self.binary_name(mpi));
        if mpi.simulated() {
            let _one_at_a_time = COMPILING.lock();
            if modified(&binary) < self.last_change()? {
                self.compile(mpi, &binary)?;
            }
        }
        Ok(binary)
    }

    fn last_change(&self) -> Result<Option<SystemTime>> {
        let file = paths::root().join(&self.file);
        ensure!(file.exists(), "{} does not exist", file.display());
        let folders = HEADER_FOLDERS
            .iter()
            .map(|folder| paths::root().join(folder));
        let folders = folders.chain(file.parent().map(Path::to_path_buf));
        let neighbours = folders
            .flat_map(fs::read_dir)
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        let headers =
            neighbours.filter(|path| path.extension().is_some_and(|extension| extension == "h"));
        Ok(headers
            .map(|header| modified(&header))
            .fold(modified(&file), Ord::max))
    }

    fn compile(&self, mpi: &Mpi, binary: &Path) -> Result<()> {
        let folder = binary.parent().context("a binary has a folder")?;
        fs::create_dir_all(folder)?;
        let is_c = self
            .file
            .extension()
            .is_some_and(|extension| extension == "c");
        let mut command = mpi.compiler(if is_c { "mpicc" } else { "mpifort" });
        command
            .current_dir(folder)
            .args(if is_c { C_FLAGS } else { FORTRAN_FLAGS });
        for headers in HEADER_FOLDERS {
            command.arg("-iquote").arg(paths::root().join(headers));
        }
        command
            .arg(paths::root().join(&self.file))
            .arg("-o")
            .arg(binary);
        command.arg("-Wl,--as-needed").args(&self.flags).arg("-lm");
        if !mpi.lib_dir().starts_with("/usr") {
            command.arg(format!(
                "-Wl,--enable-new-dtags,-rpath,{}",
                mpi.lib_dir().display()
            ));
        }
        let output = command
            .output()
            .with_context(|| format!("{command:?} (run `make setup`)"))?;
        ensure!(
            output.status.success(),
            "{command:?}\n{}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(())
    }
}

fn modified(file: &Path) -> Option<SystemTime> {
    fs::metadata(file).and_then(|data| data.modified()).ok()
}
