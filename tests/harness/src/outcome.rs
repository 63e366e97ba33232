//! What a job did.

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use std::process::ExitStatus;
use std::{fmt, fs};
use tempfile::TempDir;

const SHOWN_LINES: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Native,
    Staged,
    ExpressHost,
    ExpressDevice,
    /// Through either arena.
    Express,
}

impl Route {
    fn keys(self) -> &'static [&'static str] {
        match self {
            Route::Native => &["native"],
            Route::Staged => &["staged"],
            Route::ExpressHost => &["express_host"],
            Route::ExpressDevice => &["express_device"],
            Route::Express => &["express_host", "express_device"],
        }
    }
}

pub struct Outcome {
    pub command: String,
    /// `None` after a timeout.
    pub status: Option<ExitStatus>,
    pub stdout: String,
    pub stderr: String,
    /// Processes that outlived the command and had to be killed.
    pub left_behind: usize,
    /// A job's working directory, home and `TMPDIR`.
    pub dir: TempDir,
}

impl Outcome {
    pub fn succeeded(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }

    pub fn timed_out(&self) -> bool {
        self.status.is_none()
    }

    /// An error, with the output, unless the command exited with 0.
    pub fn success(self) -> Result<Outcome> {
        ensure!(self.succeeded(), "{self}");
        Ok(self)
    }

    /// Whether `text` is in the standard output or the standard error.
    pub fn says(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    /// The lines that the library logged.
    pub fn log(&self) -> Vec<&str> {
        self.stderr
            .lines()
            .filter(|line| line.contains("mpistage ["))
            .collect()
    }

    /// The JSON summary of each rank that wrote one.
    pub fn summaries(&self) -> Result<Vec<Value>> {
        let mut summaries: Vec<Value> = Vec::new();
        for entry in fs::read_dir(self.dir.path())? {
            let entry = entry?;
            if entry.file_name().to_string_lossy().starts_with("summary-") {
                summaries.push(serde_json::from_slice(&fs::read(entry.path())?)?);
            }
        }
        ensure!(!summaries.is_empty(), "no rank wrote a summary");
        summaries.sort_by_key(|summary| summary["rank"].as_i64());
        Ok(summaries)
    }

    /// One number of each rank's summary, named by a JSON pointer.
    pub fn figures(&self, pointer: &str) -> Result<Vec<u64>> {
        let figure = |summary: &Value| {
            let number = summary.pointer(pointer).and_then(Value::as_u64);
            number.with_context(|| format!("no {pointer} in {summary}"))
        };
        self.summaries()?.iter().map(figure).collect()
    }

    /// How many messages took this route, over all ranks.
    pub fn messages(&self, route: Route) -> Result<u64> {
        let total = |key| {
            Ok(self
                .figures(&format!("/routes/{key}/messages"))?
                .iter()
                .sum::<u64>())
        };
        route.keys().iter().map(total).sum()
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}", self.command)?;
        match self.status {
            Some(status) => writeln!(f, "ended with {status}")?,
            None => writeln!(f, "timed out")?,
        }
        for (name, text) in [("stdout", &self.stdout), ("stderr", &self.stderr)] {
            let lines: Vec<_> = text.lines().collect();
            for (index, line) in lines.iter().enumerate() {
                if index < SHOWN_LINES / 2 || lines.len() - index <= SHOWN_LINES / 2 {
                    writeln!(f, "{name}:{}: {line}", index + 1)?;
                }
            }
        }
        Ok(())
    }
}
