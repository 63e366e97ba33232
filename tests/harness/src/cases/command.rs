//! The command, the installation and the modulefiles, through the scripts in `tests/command`.

use crate::{ALL, DEBIAN, Mpi, On, Source, Suite, paths};
use anyhow::{Result, ensure};
use std::process::Command;

const NO_MPI: On = &[];
const ONE_MPI: On = &["openmpi4"];
const LAUNCHERS: On = &["openmpi4", "openmpi5", "mpich4"];

/// A script, the words that it is given, and the MPIs to run it with.
const CASES: &[(&str, &str, On)] = &[
    ("run", "exit_codes", NO_MPI),
    ("run", "arguments_and_preloads", NO_MPI),
    ("run", "odd_directories", NO_MPI),
    ("run", "carried_library", ONE_MPI),
    ("run", "exceptions", ONE_MPI),
    ("run", "application_switches", NO_MPI),
    ("run", "lammps_switch", DEBIAN),
    ("launchers", "either_side", LAUNCHERS),
    ("launchers", "other_node", DEBIAN),
    ("launchers", "own_exports", ONE_MPI),
    ("launchers", "example", ONE_MPI),
    ("launchers", "slurm_and_apptainer", NO_MPI),
    ("info", "finds_the_mpi", ALL),
    ("info", "python", NO_MPI),
    ("info", "obstacles", NO_MPI),
    ("info", "config", NO_MPI),
    ("report", "merge", NO_MPI),
    ("report", "job_summary", ONE_MPI),
    ("report", "log_file", ONE_MPI),
    ("site", "installed_files", NO_MPI),
    ("site", "device_program lmod", ONE_MPI),
    ("site", "device_program tcl", ONE_MPI),
    ("site", "unload lmod", NO_MPI),
    ("site", "unload tcl", NO_MPI),
    ("site", "bystanders lmod", ONE_MPI),
    ("site", "bystanders tcl", ONE_MPI),
    ("site", "odd_places lmod", NO_MPI),
    ("site", "odd_places tcl", NO_MPI),
];

pub fn cases(suite: &mut Suite) {
    for &(script, words, on) in CASES {
        let name = format!("{script}/{}", words.replace(' ', "/"));
        if on.is_empty() {
            suite.once(&name, move || run(script, words, None));
        } else {
            suite.custom(&name, on, move |mpi| run(script, words, Some(mpi)));
        }
    }
}

/// `tests/command/common.sh` describes the variables.
fn run(script: &str, words: &str, mpi: Option<&Mpi>) -> Result<()> {
    let mut command = Command::new(paths::root().join(format!("tests/command/{script}.sh")));
    command
        .args(words.split(' '))
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .env("BUILT", paths::built())
        .env("INSTALLED", paths::installed(""));
    if let Some(mpi) = mpi {
        command
            .envs(mpi.environment())
            .env("MPI", mpi.name)
            .env("LAUNCH", mpi.launcher(2).join(" "))
            .env("RING", Source::new("ring.c").build(mpi)?)
            .env("LD_LIBRARY_PATH", paths::sim());
    }
    let outcome = crate::run(&mut command, 120)?;
    ensure!(outcome.succeeded(), "{outcome}");
    Ok(())
}
