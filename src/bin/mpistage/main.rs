//! The `mpistage` command.

mod doctor;
mod driver;
mod info;
mod library;
mod merge;
mod program;
mod run;
mod settings;

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand, ValueHint};

/// Makes any MPI take CUDA device pointers
///
/// Start a program under it with `mpirun -n 2 mpistage run ./app`. Settings come from the site's
/// file, the user's file and MPISTAGE_ variables, in that order: `mpistage config` lists them.
#[derive(Parser)]
#[command(name = "mpistage", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Run(run::Arguments),
    Info(info::Arguments),
    Doctor(doctor::Arguments),
    #[command(hide = true)]
    Probe(doctor::probe::Arguments),
    Config(settings::Arguments),
    Merge(merge::Arguments),
    /// Print the path of libmpistage.so, for LD_PRELOAD
    Library,
    /// Print a completion script for a shell
    Completions {
        shell: clap_complete::Shell,
    },
    /// Write the manual pages into a directory
    Man {
        #[arg(value_hint = ValueHint::DirPath)]
        directory: PathBuf,
    },
}

fn main() -> ExitCode {
    let done = |()| ExitCode::SUCCESS;
    let result = match Arguments::parse().command {
        Command::Run(arguments) => Ok(run::main(arguments)),
        Command::Info(arguments) => info::main(&arguments),
        Command::Doctor(arguments) => doctor::main(&arguments),
        Command::Probe(arguments) => Ok(doctor::probe::main(&arguments)),
        Command::Config(arguments) => settings::main(&arguments),
        Command::Merge(arguments) => merge::main(&arguments).map(done),
        Command::Library => library::path()
            .and_then(|path| print([path.as_os_str().as_bytes(), b"\n"].concat()))
            .map(done),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "mpistage", &mut script);
            print(script).map(done)
        }
        Command::Man { directory } => write_manual(&directory).map(done),
    };
    result.unwrap_or_else(|error| {
        complain(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

fn write_manual(directory: &Path) -> Result<()> {
    std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(Arguments::command(), directory))
        .with_context(|| format!("cannot write to {}", directory.display()))
}

/// Writes a result to standard output. A reader that has left, such as `head`, is no fault.
fn print(text: impl AsRef<[u8]>) -> Result<()> {
    match io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// One line in one write, since every rank of a job may have the same complaint.
fn complain(message: impl std::fmt::Display) {
    let _ = io::stderr().write_all(format!("mpistage: {message}\n").as_bytes());
}
