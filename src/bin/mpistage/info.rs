//! `mpistage info`: what a program would get.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;

use crate::program;

/// Say which MPI a program would get
#[derive(clap::Args)]
pub struct Arguments {
    program: OsString,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let mpi = program::mpi_of(&program::find(&arguments.program)?)?;
    crate::print(format!("{mpi:?}\n"))
}
