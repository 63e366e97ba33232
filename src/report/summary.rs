//! The summary at exit: one rank's, or a job's after a merge.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Write};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::output::{self, Pattern};
use super::{Pool, Route, counters};
use crate::config::{Settings, SummaryFormat};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    pub messages: u64,
    pub bytes: u64,
    /// The time for which each message was under way, summed.
    pub seconds: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// First, so that a summary can be found in the midst of a job's output.
    #[serde(rename = "mpistage_summary")]
    pub format_version: u32,
    /// Absent after a merge.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub world_size: Option<u32>,
    /// How many ranks are summed here.
    pub ranks: u64,
    pub routes: BTreeMap<String, Traffic>,
    pub fallbacks: BTreeMap<String, u64>,
    /// The most that any one rank held.
    pub peak_bytes: BTreeMap<String, u64>,
}

impl Summary {
    pub const FORMAT_VERSION: u32 = 1;
    /// How the JSON form starts.
    pub const MARK: &str = "{\"mpistage_summary\"";

    pub fn of_this_process() -> Self {
        Self {
            format_version: Self::FORMAT_VERSION,
            host: Some(output::host().to_owned()),
            rank: output::rank(),
            world_size: super::WORLD_SIZE.get().copied(),
            ranks: 1,
            routes: Route::ALL.map(|r| (r.name().into(), r.traffic())).into(),
            fallbacks: counters::fallbacks(),
            peak_bytes: Pool::ALL.map(|p| (p.name().into(), p.peak_bytes())).into(),
        }
    }

    /// Adds other ranks to these.
    pub fn add(&mut self, other: &Self) {
        let sum = |total: &mut u64, more| *total = total.saturating_add(more);
        self.world_size = self.world_size.or(other.world_size);
        sum(&mut self.ranks, other.ranks);
        for (name, traffic) in &other.routes {
            let total = self.routes.entry(name.clone()).or_default();
            sum(&mut total.messages, traffic.messages);
            sum(&mut total.bytes, traffic.bytes);
            total.seconds += traffic.seconds;
        }
        for (cause, &count) in &other.fallbacks {
            sum(self.fallbacks.entry(cause.clone()).or_default(), count);
        }
        for (name, &bytes) in &other.peak_bytes {
            let peak = self.peak_bytes.entry(name.clone()).or_default();
            *peak = bytes.max(*peak);
        }
    }

    /// One line.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("every key is a string")
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let row = |a: &str, b: &str, c: &str, d: &str| format!("{a:<16}{b:>12}{c:>12}{d:>12}");
        writeln!(f, "{}", row("route", "messages", "bytes", "seconds"))?;
        for name in Route::ALL.map(Route::name) {
            let traffic = self.routes.get(name).copied().unwrap_or_default();
            let messages = traffic.messages.to_string();
            let bytes = ByteSize(traffic.bytes).to_string();
            let seconds = format!("{:.6}", traffic.seconds);
            writeln!(f, "{}", row(name, &messages, &bytes, &seconds))?;
        }
        let peaks = Pool::ALL.map(Pool::name).map(|name| {
            let bytes = self.peak_bytes.get(name).copied().unwrap_or_default();
            format!("{name} {}", ByteSize(bytes))
        });
        writeln!(f, "peak per rank: {}", peaks.join(", "))?;
        if self.fallbacks.is_empty() {
            writeln!(f, "fallbacks: none")?;
        }
        for (cause, count) in &self.fallbacks {
            writeln!(f, "fallback: {count} x {cause}")?;
        }
        Ok(())
    }
}

/// How and where the user wants the summary.
pub(super) struct Request {
    json: bool,
    file: Option<Pattern>,
}

impl Request {
    pub fn of(settings: &Settings) -> Option<Self> {
        let file = settings.summary_file.as_deref();
        let json = match settings.summary {
            SummaryFormat::Off => return None,
            SummaryFormat::Text => false,
            SummaryFormat::Json => true,
            SummaryFormat::Auto => file?
                .extension()
                .is_some_and(|ending| ending.eq_ignore_ascii_case("json")),
        };
        let file = file.map(Pattern::new);
        Some(Self { json, file })
    }

    /// Writes it in one piece, so that ranks that share a file or a terminal do not mix.
    pub fn write(&self, summary: &Summary) {
        let text: String = if self.json {
            summary.to_json() + "\n"
        } else {
            let prefix = output::prefix();
            let table = summary.to_string();
            table.lines().map(|l| format!("{prefix} {l}\n")).collect()
        };
        if let Some(pattern) = &self.file {
            let path = pattern.path();
            let written = output::open(&path, !pattern.is_per_process())
                .and_then(|mut file| file.write_all(text.as_bytes()));
            let Err(error) = written else { return };
            log::warn!(
                "cannot write {}: {error}; the summary goes to standard error. Check MPISTAGE_SUMMARY_FILE.",
                path.display()
            );
        }
        let _ = io::stderr().write_all(text.as_bytes());
    }
}
