//! A folder that runs the cases on a machine with a GPU and no Rust.

use crate::{Mpi, Suite, paths};
use anyhow::{Context, Result};
use std::path::Path;
use std::{env, fs};

/// The builds that a pack carries: they link `libmpi.so.40` and `libmpi.so.12`.
pub const OPEN_MPI: &str = "openmpi4";
pub const MPICH: &str = "mpich5";

pub fn write(suite: &Suite, folder: &Path) -> Result<()> {
    let copy = |from: &Path, to: &Path| {
        let to = folder.join(to);
        fs::create_dir_all(to.parent().context("a file has a folder")?)?;
        fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))
    };
    copy(&env::current_exe()?, "run".as_ref())?;
    copy(&paths::library(), "libmpistage.so".as_ref())?;
    for mpi in [OPEN_MPI, MPICH].map(Mpi::named) {
        for source in suite.portable_jobs(&mpi).flat_map(|job| job.sources()) {
            copy(
                &source.build(&mpi)?,
                &Path::new("programs").join(source.binary_name(&mpi)),
            )?;
        }
    }
    Ok(())
}
