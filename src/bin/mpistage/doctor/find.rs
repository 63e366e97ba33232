//! Finds the launcher, and in each rank the MPI that goes with it.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use mpistage::abi::{self, Mpi};

use crate::program::{self, MpiUse, file_name};

const OPEN_MPI: &[&str] = &["libmpi.so.40", "libmpi.so"];
const MPICH: &[&str] = &[
    "libmpi.so.12",
    "libmpich.so.12",
    "libmpi_cray.so.12",
    "libmpi.so.0",
    "libmpi.so",
];
const STANDARD: &[&str] = &["libmpi_abi.so.1", "libmpi_abi.so"];

/// Two ranks through the launcher that was installed with the program's MPI, or else the one on `PATH`.
pub fn launcher(program: Option<&Path>) -> Option<Vec<OsString>> {
    let mut names = Vec::new();
    if let Some(Ok(MpiUse::Shared(library))) = program.map(program::mpi_of) {
        // Debian keeps all its MPIs under one prefix, and tells their launchers apart by a suffix.
        let is_open_mpi = program::mentions(&library, "Open MPI") == Some(true);
        let suffix = if is_open_mpi { "openmpi" } else { "mpich" };
        let library = library.canonicalize().unwrap_or(library);
        for prefix in library.ancestors().skip(2).take(2) {
            names.push(prefix.join(format!("bin/mpiexec.{suffix}")));
            names.push(prefix.join("bin/mpiexec"));
        }
    }
    names.extend(["mpiexec", "mpirun", "srun"].map(PathBuf::from));
    let found = names
        .iter()
        .find_map(|name| program::find(name.as_ref()).ok())?;
    Some(vec![found.into(), "-n".into(), "2".into()])
}

/// The installation that holds a command.
pub fn prefix_of(command: &Path) -> Option<PathBuf> {
    let real = program::find(command.as_ref()).ok()?.canonicalize().ok()?;
    let bin = real.parent().filter(|folder| folder.ends_with("bin"))?;
    Some(bin.parent()?.to_owned())
}

/// This rank's number, before `MPI_Init` can tell it.
pub fn launcher_rank() -> usize {
    let names = [
        "OMPI_COMM_WORLD_RANK",
        "PMI_RANK",
        "PMIX_RANK",
        "PALS_RANKID",
        "SLURM_PROCID",
    ];
    let number = |name| env::var(name).ok()?.parse().ok();
    names.into_iter().find_map(number).unwrap_or(0)
}

/// Runs in the rank, since a launcher may set the search path. `prefix` is the launcher's.
pub fn load_mpi(program: Option<&Path>, prefix: Option<&Path>) -> Result<&'static Mpi> {
    match program {
        Some(program) => program::load_mpi(&mpi_of(program)?)?,
        // A file that is there and does not load must not give way to another MPI.
        None => candidates(prefix)
            .find_map(|path| match path.is_absolute() {
                true => path.exists().then(|| program::load_mpi(&path)),
                false => program::load_mpi(&path).ok().map(Ok),
            })
            .context("none goes with the launcher; name a program with --program")??,
    }
    abi::mpi().context("the MPI's ABI is unknown")
}

fn mpi_of(program: &Path) -> Result<PathBuf> {
    let name = file_name(program.as_ref());
    match program::mpi_of(program)? {
        MpiUse::Shared(path) => Ok(path),
        MpiUse::BuiltIn => bail!("{name} has it linked statically; link it with a shared libmpi"),
        MpiUse::NotSeen => bail!("{name} is linked to none"),
    }
}

fn candidates(prefix: Option<&Path>) -> impl Iterator<Item = PathBuf> {
    let is_set = |name| env::var_os(name).is_some();
    // The launcher may be a script, but the rank's parent is the MPI's own daemon.
    let parent = format!("/proc/{}/exe", std::os::unix::process::parent_id());
    let mut prefixes = vec![prefix_of(parent.as_ref()), prefix.map(Path::to_owned)];
    let names = if is_set("OMPI_COMM_WORLD_SIZE") {
        [OPEN_MPI, STANDARD].concat()
    } else if is_set("MPI_LOCALNRANKS") {
        [MPICH, STANDARD].concat()
    } else {
        // A batch system's launcher serves any MPI, so the loaded module decides.
        prefixes = vec![prefix_of("mpicc".as_ref())];
        [OPEN_MPI, MPICH, STANDARD].concat()
    };
    let within = |prefix: PathBuf| ["lib", "lib64"].map(|lib| prefix.join(lib));
    let directories = prefixes.into_iter().flatten().flat_map(within);
    // A bare name goes to the loader's own search.
    directories
        .chain([PathBuf::new()])
        .flat_map(move |directory| Vec::from_iter(names.iter().map(|name| directory.join(name))))
}
