//! Compiles test programs and preloads, once.

use crate::{Mpi, paths};
use anyhow::{Context, Result, ensure};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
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
    /// The first one gives the name and the language.
    files: Vec<PathBuf>,
    flags: Vec<String>,
}

impl Source {
    /// A bare name is in `tests/programs`; any other path starts at the root of the checkout.
    pub fn new(file: &str) -> Source {
        Source {
            files: Vec::new(),
            flags: Vec::new(),
        }
        .with(file)
    }

    /// One more file for the same binary.
    pub fn with(mut self, file: &str) -> Source {
        let folder = if file.contains('/') {
            ""
        } else {
            "tests/programs"
        };
        self.files.push(paths::root().join(folder).join(file));
        self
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
        let stem = self.files[0].file_stem().unwrap_or_default().display();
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
        let file = &self.files[0];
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
            .chain(self.files.clone())
            .filter_map(|file| modified(&file))
            .max())
    }

    fn compile(&self, mpi: &Mpi, binary: &Path) -> Result<()> {
        fs::create_dir_all(binary.parent().context("a binary has a folder")?)?;
        let mut command = compiler(mpi, &self.files[0], binary);
        for (index, file) in self.files.iter().enumerate().skip(1) {
            let object = binary.with_extension(format!("{index}.o"));
            succeed(compiler(mpi, file, &object).args(["-c", "-fPIC"]))?;
            command.arg(object);
        }
        command.arg("-Wl,--as-needed").args(&self.flags).arg("-lm");
        if !mpi.lib_dir().starts_with("/usr") {
            command.arg(format!(
                "-Wl,--enable-new-dtags,-rpath,{}",
                mpi.lib_dir().display()
            ));
        }
        succeed(&mut command)
    }
}

fn compiler(mpi: &Mpi, file: &Path, output: &Path) -> Command {
    let is_c = file.extension().is_some_and(|extension| extension == "c");
    let (tool, flags) = if is_c {
        ("mpicc", C_FLAGS)
    } else {
        ("mpifort", FORTRAN_FLAGS)
    };
    let mut command = mpi.compiler(tool);
    for headers in HEADER_FOLDERS {
        command.arg("-iquote").arg(paths::root().join(headers));
    }
    command.args(flags).arg(file).arg("-o").arg(output);
    command
}

fn succeed(command: &mut Command) -> Result<()> {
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

fn modified(file: &Path) -> Option<SystemTime> {
    fs::metadata(file).and_then(|data| data.modified()).ok()
}
