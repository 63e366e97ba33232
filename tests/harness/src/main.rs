//! The command line of the harness.

use anyhow::Result;
use clap::Parser;
use libtest_mimic::Arguments;
use mpistage_harness::{Mpi, Suite, cases, pack};
use std::path::PathBuf;
use std::process::ExitCode;

/// Runs mpistage's MPI tests.
#[derive(Parser)]
struct Options {
    /// Run only the cases whose name contains every one of these words
    words: Vec<String>,
    /// Leave out the cases whose name contains this
    #[arg(long)]
    skip: Vec<String>,
    /// Name the cases and run none
    #[arg(long)]
    list: bool,
    /// Run the long cases in place of the usual ones
    #[arg(long)]
    long: bool,
    /// How many jobs run side by side
    #[arg(short, long, default_value_t = 1)]
    jobs: usize,
    /// Write a test pack to this folder
    #[arg(long, value_name = "FOLDER")]
    pack: Option<PathBuf>,
    /// In a pack: a command that starts an Open MPI job, such as 'mpirun -n {ranks}'
    #[arg(long, value_name = "LAUNCHER")]
    openmpi: Vec<String>,
    /// In a pack: the same for an MPI with MPICH's ABI, whose libmpi.so.12 the ranks must find
    #[arg(long, value_name = "LAUNCHER")]
    mpich: Vec<String>,
    /// In a pack: the folder in which doctor stored its verdicts on these launchers
    #[arg(long, value_name = "FOLDER")]
    verdicts: Option<PathBuf>,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let mut suite = Suite::default();
    cases::register(&mut suite);
    if let Some(folder) = &options.pack {
        pack::write(&suite, folder)?;
        return Ok(ExitCode::SUCCESS);
    }

    let mut given = Vec::new();
    for (label, build, launchers) in [
        ("openmpi", pack::OPEN_MPI, &options.openmpi),
        ("mpich", pack::MPICH, &options.mpich),
    ] {
        for (index, launcher) in launchers.iter().enumerate() {
            given.push((
                format!("{label}#{}", index + 1),
                Mpi::given(build, launcher, options.verdicts.as_deref())?,
            ));
        }
    }
    anyhow::ensure!(
        options.verdicts.is_none() || !given.is_empty(),
        "--verdicts needs --openmpi or --mpich"
    );
    let mut trials = if given.is_empty() {
        suite.trials(options.long)
    } else {
        suite.pack_trials(options.long, &given)
    };
    trials.retain(|trial| options.words.iter().all(|word| trial.name().contains(word)));
    anyhow::ensure!(
        !trials.is_empty(),
        "no case has all of {:?} in its name",
        options.words
    );

    let arguments = Arguments {
        list: options.list,
        skip: options.skip,
        test_threads: Some(options.jobs),
        ..Arguments::default()
    };
    Ok(libtest_mimic::run(&arguments, trials).exit_code())
}
