//! `mpistage doctor`: tests an MPI's own CUDA path, and records where it may be used.

mod catalogue;
mod examination;
mod find;
mod job;
mod judge;
pub mod probe;
mod protocol;
mod report;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, anyhow, bail, ensure};
use clap::ValueHint;
use clap::builder::PossibleValuesParser;
use mpistage::config;
use mpistage::route::{Extent, Verdict, store};

use crate::{complain, print, program, run};
use catalogue::{PROBES, Veto};
use examination::{Examination, Launcher};
use job::{End, GRACE};
use judge::{Comparison, Finding, State};
use protocol::{Event, Rank};
use report::{Native, Report};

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

/// Why there is nothing to examine.
#[derive(Debug, thiserror::Error)]
enum Absent {
    #[error("there is no usable GPU: {0}. Run doctor where the jobs run.")]
    Gpu(String),
    #[error("there is no MPI: {0}")]
    Mpi(String),
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let report = match examine(arguments) {
        Ok(report) => report,
        Err(error) => {
            if arguments.json {
                let json = serde_json::json!({"mpistage_doctor": 1, "error": format!("{error:#}")});
                print(format!("{json}\n"))?;
            }
            let absent = error.downcast::<Absent>()?;
            complain(&absent);
            return Ok(if matches!(absent, Absent::Gpu(_)) {
                NO_GPU
            } else {
                NO_MPI
            }
            .into());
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
    let launcher = launcher(arguments)?;
    let ranks = survey(&launcher, began + time)?;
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
            for verdict in verdicts(&ranks, &findings, &timings, extent) {
                match save(&verdict) {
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
        mpistage_doctor: 1,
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

fn launcher(arguments: &Arguments) -> Result<Launcher> {
    let find = |name| -> Result<PathBuf> {
        let found = program::find(name);
        let found = found.map_err(|e| anyhow!("cannot find {name:?}: {}", run::cause(name, &e)))?;
        Ok(std::path::absolute(found)?)
    };
    let program = arguments.program.as_deref().map(find).transpose()?;
    let mut words = arguments.launcher.clone();
    if words.is_empty() {
        let none = "no mpiexec, mpirun or srun is on PATH. Load its module, or name the launcher.";
        words = find::launcher(program.as_deref()).ok_or(Absent::Mpi(none.into()))?;
    }
    let prefix = find::prefix_of(&find(&words[0].clone())?);
    words.extend([std::env::current_exe()?.into(), "probe".into()]);
    for (option, path) in [("--program", program), ("--prefix", prefix)] {
        words.extend(
            path.into_iter()
                .flat_map(|path| [option.into(), path.into()]),
        );
    }
    Ok(Launcher {
        words,
        patience: Duration::from_secs(arguments.patience.into()),
    })
}

/// The ranks in order, each as it describes itself.
fn survey(launcher: &Launcher, deadline: Instant) -> Result<Vec<Rank>> {
    let transcript = launcher.run(&[probe::SURVEY.into()], deadline)?;
    let (mut ranks, mut output) = (Vec::new(), transcript.output);
    for event in transcript.events {
        match event {
            Event::Rank(rank) => ranks.push(*rank),
            Event::NoGpu(cause) => bail!(Absent::Gpu(cause)),
            Event::NoMpi(cause) => bail!(Absent::Mpi(cause)),
            Event::Fault(cause) | Event::Unable(cause) => output.push_back(cause),
            _ => {}
        }
    }
    ranks.sort_by_key(|rank| rank.rank);
    ensure!(
        ranks.first().is_none_or(|rank| rank.ranks > 1),
        "doctor needs two ranks, and {} sees one. Give the launcher `-n 2`, and check that it \
         belongs to this MPI.",
        ranks[0].key.mpi
    );
    let is_complete = ranks
        .first()
        .is_some_and(|it| it.ranks as usize == ranks.len());
    if transcript.end != End::Success || !is_complete {
        let end = match transcript.end {
            End::Silent | End::OutOfTime => "does not end",
            _ => "fails",
        };
        let output = String::from_iter(output.iter().map(|line| format!("\n  {line}")));
        bail!(
            "a job that only starts MPI {end}. Check the launcher's options, and that every node \
             can run this command by the same path.{output}"
        );
    }
    Ok(ranks)
}

/// One for each key among the ranks that took part.
fn verdicts(
    ranks: &[Rank],
    findings: &[Finding],
    timings: &[Comparison],
    extent: Extent,
) -> Vec<Verdict> {
    let is_fault = |it: &&Finding| it.extent == extent && it.state == State::Broken;
    let faults = Vec::from_iter(findings.iter().filter(is_fault));
    let has = |veto| faults.iter().any(|finding| finding.veto == veto);
    let mut verdicts: Vec<Verdict> = Vec::new();
    for rank in ranks.iter().filter(|rank| rank.extents.contains(&extent)) {
        if verdicts.iter().all(|verdict| verdict.key != rank.key) {
            verdicts.push(Verdict {
                key: rank.key.clone(),
                files: rank.files.clone(),
                extent,
                written: SystemTime::UNIX_EPOCH
                    .elapsed()
                    .map_or(0, |time| time.as_secs()),
                faults: faults.iter().map(|finding| finding.probe.into()).collect(),
                allocated_pinned_fails: has(Veto::AllocatedPinned),
                registered_pinned_fails: has(Veto::RegisteredPinned),
                proofs: judge::proofs(findings, timings, extent),
            });
        }
    }
    verdicts
}

/// In the first place that can be written: a site's is closed to its users.
fn save(verdict: &Verdict) -> Result<PathBuf, String> {
    let mut cause = "there is no home directory".to_owned();
    for place in store::places() {
        match store::save(verdict, &place) {
            Ok(path) => return Ok(path),
            Err(error) => cause = format!("cannot write to {} ({error})", place.display()),
        }
    }
    Err(format!(
        "{cause}. Set MPISTAGE_VERDICTS to a directory that the nodes can read."
    ))
}
