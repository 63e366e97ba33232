//! Variables that make applications hand device pointers to MPI.
//!
//! They are safe only together with the library, which is why the modulefiles set none: there they
//! would outlast `MPISTAGE_MODE=off`, and enter containers that drop `LD_PRELOAD`.

use std::env;
use std::ffi::OsString;

use mpistage::config::{self, Mode};

use super::Variables;
use crate::program::{self, MpiUse};

/// Each is read by one application alone.
const PRIVATE: [(&str, &str); 5] = [
    ("GMX_FORCE_GPU_AWARE_MPI", "1"),
    ("GMX_ENABLE_DIRECT_GPU_COMM", "1"),
    ("TPETRA_ASSUME_GPU_AWARE_MPI", "1"),
    ("MPI4JAX_USE_CUDA_MPI", "1"),
    ("JULIA_MPI_HAS_CUDA", "true"),
];

/// LAMMPS asks this when it is built on an MPICH. Cray's MPI reads it too, and aborts if its own GPU
/// layer is not linked.
const MPICH_SWITCH: &str = "MPICH_GPU_SUPPORT_ENABLED";

/// What to set for the command line `words`. The user's own values stay.
pub fn variables(words: &[OsString]) -> Variables {
    let mut variables = Variables::new();
    // A bad setting stops a job at its first device buffer, so do not give it one.
    let usable = config::configuration().check().is_ok();
    // As in `mpirun -x MPISTAGE_MODE=off`: the ranks' mode is then not this process's.
    let overridden = |word: &OsString| {
        word.to_string_lossy().contains("MPISTAGE_MODE=") || word == "MPISTAGE_MODE"
    };
    if usable
        && !words.iter().any(overridden)
        && matches!(config::get().mode, Mode::Auto | Mode::Stage)
    {
        variables.extend(PRIVATE.map(|(name, value)| (name, value.into())));
        if words.iter().any(is_lammps_on_plain_mpich) {
            variables.insert(MPICH_SWITCH, "1".into());
        }
    }
    variables.retain(|name, _| env::var_os(name).is_none());
    variables
}

/// The name goes first, to spare other jobs a search for their libraries on every rank.
fn is_lammps_on_plain_mpich(word: &OsString) -> bool {
    if !program::file_name(word).starts_with("lmp") {
        return false;
    }
    let mpi = program::find(word).map(|path| program::mpi_of(&path));
    let Ok(Ok(MpiUse::Shared(mpi))) = mpi else {
        return false;
    };
    let mentions = |text| program::mentions(&mpi, text);
    mentions("MPICH") == Some(true)
        && mentions("GPU_SUPPORT_ENABLED") == Some(false)
        && mentions("CRAY") == Some(false)
}
