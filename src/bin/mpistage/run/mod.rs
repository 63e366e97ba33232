//! `mpistage run`: replaces itself with a program that has the library preloaded.

mod applications;
mod launcher;
pub mod preload;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::ValueHint;

use crate::{complain, library, program};

/// The exit codes of `env(1)`, which programs do not use for themselves.
const CANNOT_PRELOAD: u8 = 125;
const CANNOT_EXECUTE: u8 = 126;
const NOT_FOUND: u8 = 127;

/// Variables to set for the program.
pub type Variables = BTreeMap<&'static str, OsString>;

/// Start a program with the library preloaded
///
/// It works on either side of the launcher: `mpirun -n 2 mpistage run ./app` or `mpistage run
/// mpirun -n 2 ./app`. Libraries that are already in LD_PRELOAD stay there, in front. Variables
/// that turn on the GPU-aware paths of well-known applications are set, unless you have set them.
///
/// The exit status is the program's, or 125 if the library cannot be preloaded, 126 if the program
/// cannot be started and 127 if it is not found.
#[derive(clap::Args)]
pub struct Arguments {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM",
          value_hint = ValueHint::CommandWithArguments)]
    words: Vec<OsString>,
}

pub fn main(arguments: Arguments) -> ExitCode {
    let name = arguments.words[0].clone();
    let (message, code) = match command(arguments.words).map(|mut command| command.exec()) {
        Err(error) => (format!("{error:#}"), CANNOT_PRELOAD),
        Ok(error) => {
            let absent = error.kind() == ErrorKind::NotFound;
            let message = format!(
                "cannot run {name:?}: {}",
                program::why_not_started(&name, &error)
            );
            (message, if absent { NOT_FOUND } else { CANNOT_EXECUTE })
        }
    };
    complain(message);
    code.into()
}

/// The command line `words`, with the library preloaded into every process that it starts.
fn command(mut words: Vec<OsString>) -> Result<Command> {
    let library = library::path()?;
    let mut variables = preload::variables(&library)?;
    let first = program::find(&words[0]).ok();
    match first.as_deref().and_then(program::obstacle) {
        // It may still start programs that take the library.
        Some(obstacle) => complain(format_args!(
            "{:?} runs without mpistage: {obstacle}",
            words[0]
        )),
        None => variables.extend(applications::variables(&words)),
    }
    launcher::forward(&library, &mut words, &mut variables);
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).envs(variables);
    Ok(command)
}
