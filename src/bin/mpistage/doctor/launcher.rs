//! The user's launcher, with this command as its program.

use std::ffi::{OsStr, OsString};
use std::path::{self, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};

use super::find;
use super::job::{self, End, GRACE, Transcript};
use super::probe::SURVEY;
use super::protocol::{Event, Rank};
use crate::program;

/// Why there is nothing to examine.
#[derive(Debug, thiserror::Error)]
pub enum Absent {
    #[error("there is no usable GPU: {0}. Run doctor where the jobs run.")]
    Gpu(String),
    #[error("there is no MPI: {0}")]
    Mpi(String),
}

pub struct Launcher {
    /// Up to and including `mpistage probe` and its options.
    words: Vec<OsString>,
    patience: Duration,
}

impl Launcher {
    /// With no `words`, the launcher is the one that goes with `program` or is on `PATH`.
    pub fn new(
        mut words: Vec<OsString>,
        program: Option<&OsStr>,
        patience: Duration,
    ) -> Result<Self> {
        let absolute =
            |name: &OsStr| -> Result<PathBuf> { Ok(path::absolute(program::require(name)?)?) };
        let program = program.map(absolute).transpose()?;
        if words.is_empty() {
            let none =
                "no mpiexec, mpirun or srun is on PATH. Load its module, or name the launcher.";
            words = find::launcher(program.as_deref()).ok_or(Absent::Mpi(none.into()))?;
        }
        let prefix = find::prefix_of(&absolute(&words[0])?);
        words.extend([std::env::current_exe()?.into(), "probe".into()]);
        for (option, path) in [("--program", program), ("--prefix", prefix)] {
            if let Some(path) = path {
                words.extend([option.into(), path.into()]);
            }
        }
        Ok(Self { words, patience })
    }

    pub fn run(&self, words: &[OsString], deadline: Instant) -> Result<Transcript> {
        let left = deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            let (events, output) = Default::default();
            return Ok(Transcript {
                events,
                output,
                end: End::OutOfTime,
            });
        }
        let seconds = format!("--seconds={}", (left + 2 * GRACE).as_secs());
        let words = [&self.words, words, &[seconds.into()]].concat();
        job::run(&words, self.patience, deadline)
    }

    /// The ranks in order, each as it describes itself.
    pub fn survey(&self, deadline: Instant) -> Result<Vec<Rank>> {
        let transcript = self.run(&[SURVEY.into()], deadline)?;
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
}
