//! `mpistage doctor`: tests an MPI's own CUDA path, and records where it may be used.

mod catalogue;
mod examination;
mod find;
mod job;
mod judge;
mod launcher;
pub mod probe;
mod protocol;
mod record;
mod report;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::ValueHint;
use clap::builder::PossibleValuesParser;
use mpistage::config;

use crate::{complain, print};
use catalogue::PROBES;
use examination::Examination;
use job::GRACE;
use judge::State;
use launcher::{Absent, Launcher};
use report::{FORMAT_VERSION, Native, Report};

const FAULTS: u8 = 3;
const NO_GPU: u8 = 4;
const NO_MPI: u8 = 5;
const INCOMPLETE: u8 = 6;

/// Test the MPI's own CUDA path, and record where jobs may use it
///
/// Give it the launcher and options that your jobs use, without a program: `mpistage doctor --
/// mpirun -n 2`. With two ranks on each of two nodes it tests the network as well.
///
/// The exit status is 0 if no fault was found, 3 if some were, 4 with no GPU, 5 with no MPI, 6 if
/// some probes could not be made, and 1 if doctor could not do its work.
#[derive(clap::Args)]
pub struct Arguments {
    /// Test the MPI of this program, Python script or library, instead of the launcher's
    #[arg(long, value_hint = ValueHint::ExecutablePath)]
    program: Option<OsString>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    /// Run these probes alone, and store no verdict
    #[arg(long, value_name = "PROBES", value_delimiter = ',', ignore_case = true, hide_possible_values = true,
          value_parser = PossibleValuesParser::new(PROBES.iter().map(|probe| probe.name)))]
    only: Vec<String>,
    /// How many probes run side by side [default: up to 4, as there are cores]
    #[arg(long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// A probe that makes no progress for this long hangs
    #[arg(long, value_name = "SECONDS", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    patience: u16,
    /// End within this time; what is then untested does not go native
    #[arg(long, value_name = "SECONDS", default_value_t = 120, value_parser = clap::value_parser!(u16).range(10..))]
    limit: u16,
    /// The launcher and its options [default: mpiexec -n 2]
    #[arg(trailing_var_arg = true, value_name = "LAUNCHER", value_hint = ValueHint::CommandWithArguments)]
    launcher: Vec<OsString>,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let report = match examine(arguments) {
        Ok(report) => report,
        Err(error) => {
            if arguments.json {
                let json = serde_json::json!({"mpistage_doctor": FORMAT_VERSION, "error": format!("{error:#}")});
                print(format!("{json}\n"))?;
            }
            let absent = error.downcast::<Absent>()?;
            complain(&absent);
            return Ok(match absent {
                Absent::Gpu(_) => NO_GPU.into(),
                Absent::Mpi(_) => NO_MPI.into(),
            });
        }
    };
    if arguments.json {
        print(serde_json::to_string_pretty(&report)? + "\n")?;
    } else {
        print(report.to_string())?;
    }
    let worst = report.findings.iter().map(|finding| finding.state).max();
    Ok(match worst {
        Some(State::Broken) => FAULTS.into(),
        Some(State::Untested) => INCOMPLETE.into(),
        _ => ExitCode::SUCCESS,
    })
}

fn examine(arguments: &Arguments) -> Result<Report> {
    config::configuration()
        .check()
        .map_err(anyhow::Error::msg)?;
    let began = Instant::now();
    let time = Duration::from_secs(arguments.limit.into()) - GRACE - Duration::from_secs(1);
    let patience = Duration::from_secs(arguments.patience.into());
    let launcher = Launcher::new(
        arguments.launcher.clone(),
        arguments.program.as_deref(),
        patience,
    )?;
    let ranks = launcher.survey(began + time)?;
    if arguments.program.is_none() {
        complain(format_args!(
            "testing {}; --program names another MPI",
            ranks[0].key.mpi
        ));
    }

    let is_whole = arguments.only.is_empty();
    let is_named = |name| {
        arguments
            .only
            .iter()
            .any(|it| it.eq_ignore_ascii_case(name))
    };
    let probes = Vec::from_iter(PROBES.iter().filter(|it| is_whole || is_named(it.name)));
    let mut examination = Examination::new(&launcher, &ranks, arguments.jobs.map(usize::from));
    examination.probe(&probes, began + if is_whole { time * 4 / 5 } else { time })?;
    let timings = if is_whole {
        examination.time(began + time)?
    } else {
        Vec::new()
    };

    let Examination {
        extents, findings, ..
    } = examination;
    let (mut native, mut stored, mut not_stored) = (Vec::new(), Vec::new(), None);
    if is_whole {
        for &extent in &extents {
            let mut proofs = judge::proofs(&findings, &timings, extent);
            proofs.retain(|proof| !proof.faster.is_empty());
            native.extend(proofs.into_iter().map(|proof| Native { extent, proof }));
            for verdict in record::verdicts(&ranks, &findings, &timings, extent) {
                match record::save(&verdict) {
                    Ok(path) => stored.push(path),
                    Err(cause) => not_stored = Some(cause),
                }
            }
        }
    } else {
        not_stored = Some("only some probes were asked for".into());
    }
    let mut hosts = Vec::from_iter(ranks.iter().map(|rank| rank.host.clone()));
    hosts.sort();
    hosts.dedup();
    Ok(Report {
        mpistage_doctor: FORMAT_VERSION,
        key: ranks[0].key.clone(),
        claims_cuda: ranks[0].claims_cuda,
        faults: findings
            .iter()
            .filter(|it| it.state == State::Broken)
            .count(),
        seconds: began.elapsed().as_secs_f64(),
        hosts,
        extents,
        findings,
        timings,
        native,
        stored,
        not_stored,
    })
}
