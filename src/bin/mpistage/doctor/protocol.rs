//! What the ranks of a probe tell doctor: lines in their standard output, which every launcher
//! brings home.

use std::io::Write;

use mpistage::route::{Class, DeviceKind, Extent, Files, Key};
use serde::{Deserialize, Serialize};

const MARK: &str = "@mpistage-doctor ";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    /// This rank has what it needs, and calls `MPI_Init`.
    Starting,
    Step(String),
    Rank(Box<Rank>),
    Timed(Extent, Timing),
    Passed(Extent),
    Fault(String),
    /// The probe cannot be made, through no fault of the MPI.
    Unable(String),
    NoGpu(String),
    NoMpi(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rank {
    pub rank: i32,
    pub ranks: i32,
    pub host: String,
    /// Those that it takes part in.
    pub extents: Vec<Extent>,
    pub key: Key,
    pub files: Files,
    pub claims_cuda: bool,
    pub gpus: usize,
    pub cores_per_rank: usize,
    /// In bytes; `None` is unlimited.
    pub locked_memory: Option<u64>,
}

/// Calls that take one route together.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Subject {
    pub class: Class,
    pub memory: DeviceKind,
    pub derived: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Timing {
    pub subject: Subject,
    pub pattern: String,
    pub bytes: u64,
    pub microseconds: f64,
}

impl Event {
    /// In one write, and on a line of its own whatever the MPI has printed.
    pub fn send(&self) {
        let line = format!("\n{MARK}{}\n", serde_json::json!(self));
        let _ = std::io::stdout().write_all(line.as_bytes());
    }

    /// Launchers may put a rank's number before each line, and a tag after it.
    pub fn parse(line: &str) -> Option<Self> {
        let text = line.split_once(MARK)?.1;
        let mut values = serde_json::Deserializer::from_str(text).into_iter();
        values.next()?.ok()
    }
}
