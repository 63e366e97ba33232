//! `mpistage info`: what a program would get, without running it.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueHint;
use mpistage::abi::{self, Abi};
use mpistage::config::{self, Mode};
use mpistage::route::Key;
use mpistage::route::store::{self, Status};

use crate::program::{self, MpiUse};
use crate::{driver, library, print, run};

/// Say which MPI, driver, verdict and routes a program would get
///
/// Run it where the job runs, with the job's modules loaded. The program is not started. For Python
/// the MPI is that of mpi4py. The exit status is 1 if the library could not do its work.
#[derive(clap::Args)]
pub struct Arguments {
    /// A program, a Python script or an MPI library; without one, the installation is described
    #[arg(value_hint = ValueHint::ExecutablePath)]
    program: Option<OsString>,
}

#[derive(Default)]
struct Rows {
    text: String,
    has_problem: bool,
}

impl Rows {
    fn add(&mut self, name: &str, value: impl std::fmt::Display) {
        let _ = writeln!(self.text, "{:<10}{value}", format!("{name}:"));
    }

    fn problem(&mut self, problem: impl std::fmt::Display) {
        self.add("problem", format_args!("{problem:#}"));
        self.has_problem = true;
    }
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let program = arguments
        .program
        .as_deref()
        .map(program::require)
        .transpose()?;
    if let Some(program) = &program {
        ensure!(program.is_file(), "{program:?} is not a file");
    }

    let mut rows = Rows::default();
    rows.add("mpistage", env!("CARGO_PKG_VERSION"));
    match library::path().and_then(|path| run::preload::entry(&path).map(drop).map(|()| path)) {
        Ok(path) => rows.add("library", path.display()),
        Err(error) => rows.problem(error),
    }
    rows.add("mode", config::get().mode);
    if let Err(error) = config::configuration().check() {
        rows.problem(error);
    }
    let has_mpi = program.as_ref().is_some_and(|program| {
        rows.add("program", program.display());
        describe_mpi(program, &mut rows)
            .map_err(|e| rows.problem(e))
            .unwrap_or(false)
    });
    let has_gpu = match driver::describe() {
        Ok(driver) => {
            rows.add("driver", format_args!("CUDA {}", driver.version));
            driver.gpus.iter().for_each(|gpu| rows.add("GPU", gpu));
            !driver.gpus.is_empty()
        }
        Err(error) => {
            rows.add("driver", format_args!("none on this node ({error:#})"));
            false
        }
    };
    let status = verdict(has_mpi && has_gpu);
    match &status {
        Some(status) => rows.add("verdict", status),
        None => rows.add(
            "verdict",
            "unknown; it depends on the program's MPI and on the node's GPU",
        ),
    }
    if !rows.has_problem {
        routes(&mut rows, status);
    }
    print(rows.text)?;
    Ok(u8::from(rows.has_problem).into())
}

/// Loads the program's MPI into this process, and says whether there was one.
fn describe_mpi(program: &Path, rows: &mut Rows) -> Result<bool> {
    if let Some(obstacle) = program::obstacle(program) {
        bail!("the library would not be loaded: {obstacle}");
    }
    let path = match program::mpi_of(program)? {
        MpiUse::Shared(path) => path,
        MpiUse::BuiltIn => bail!("its MPI is linked statically; link it with a shared libmpi"),
        MpiUse::NotSeen => {
            rows.add(
                "MPI",
                "none is linked; if it opens or starts one, give info that library or program",
            );
            return Ok(false);
        }
    };
    program::load_mpi(&path)?;
    let name = abi::library_name().unwrap_or_default();
    rows.add("MPI", format_args!("{name} ({})", path.display()));
    let mpi =
        abi::mpi().context("the MPI's ABI is unknown, so every call would go straight to it")?;
    rows.add(
        "ABI",
        match mpi.abi {
            Abi::OpenMpi => "Open MPI",
            Abi::Mpich => "MPICH",
            Abi::Standard => "MPI standard",
        },
    );
    Ok(true)
}

fn verdict(has_mpi_and_gpu: bool) -> Option<Status> {
    let key = has_mpi_and_gpu.then(|| Key::of_this_process(0))??;
    Some(Status::of(&key, &store::places()))
}

fn routes(rows: &mut Rows, status: Option<Status>) {
    let express = match config::get().device_limit {
        0 => "express, through host memory",
        _ => "express, through device or host memory",
    };
    let (near, far) = match config::get().mode {
        Mode::Auto => (express, "staged"),
        Mode::Stage => ("staged", "staged"),
        Mode::Native | Mode::Off => ("native", "native"),
    };
    rows.add(
        "routes",
        format_args!("device buffers within a node: {near}"),
    );
    rows.add(
        "routes",
        format_args!("device buffers between nodes: {far}"),
    );
    if let (Mode::Auto, Some(Status::Valid(holding))) = (config::get().mode, status) {
        for (extent, proof) in holding.native() {
            rows.add("routes", format_args!("but native {extent}: {proof}"));
        }
    }
}
