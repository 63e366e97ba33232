//! What doctor found out, and its stored form.

use super::{Class, Files, Key};
use crate::cuda::Kind;
use crate::report;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::fmt;

const FORMAT_VERSION: u64 = 1;

/// No probe sends more, and MPIs take other paths past the range of an `int`.
pub const LARGEST_NATIVE: u64 = i32::MAX as u64;

/// Where the ranks were that doctor tested.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Extent {
    Node,
    Network,
}

impl Extent {
    /// Its name in files and options.
    pub fn word(self) -> &'static str {
        ["node", "network"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum DeviceKind {
    Device,
    Pool,
    Vmm,
    Managed,
}

impl DeviceKind {
    pub const ALL: [Self; 4] = [Self::Device, Self::Pool, Self::Vmm, Self::Managed];

    #[inline]
    pub(super) fn of(kind: Kind) -> Option<Self> {
        match kind {
            Kind::Host | Kind::Pinned => None,
            Kind::Device => Some(Self::Device),
            Kind::Pool => Some(Self::Pool),
            Kind::Vmm => Some(Self::Vmm),
            Kind::Managed => Some(Self::Managed),
        }
    }
}

/// Calls that the MPI gets right at every size. Size is no part of being right: a receive's is only
/// an upper bound, and the other side of a message chooses its own route.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proof {
    pub class: Class,
    pub memory: DeviceKind,
    pub derived: bool,
    /// The sizes at which it is also faster: the first and the last of each range, in bytes.
    pub faster: Vec<(u64, u64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub key: Key,
    pub files: Files,
    pub extent: Extent,
    /// Seconds since 1970.
    pub written: u64,
    /// The probes that failed.
    pub faults: Vec<String>,
    /// The MPI fails on memory from `cuMemHostAlloc`.
    pub allocated_pinned_fails: bool,
    /// The MPI fails on memory given to `cuMemHostRegister`.
    pub registered_pinned_fails: bool,
    pub proofs: Vec<Proof>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is damaged")]
    Damaged,
    #[error("it has format {0}, from a newer release")]
    Newer(u64),
}

impl Verdict {
    pub fn to_text(&self) -> String {
        let verdict = json!(self);
        let checksum = checksum(&verdict);
        let file =
            json!({"mpistage_verdict": FORMAT_VERSION, "checksum": checksum, "verdict": verdict});
        format!("{file:#}\n")
    }

    pub fn parse(text: &[u8]) -> Result<Self, Unreadable> {
        let file: Value = serde_json::from_slice(text).or(Err(Unreadable::Damaged))?;
        match file["mpistage_verdict"].as_u64() {
            Some(FORMAT_VERSION) if file["checksum"] == checksum(&file["verdict"]) => {
                Self::deserialize(&file["verdict"]).or(Err(Unreadable::Damaged))
            }
            Some(format) if format > FORMAT_VERSION => Err(Unreadable::Newer(format)),
            _ => Err(Unreadable::Damaged),
        }
    }

    pub(super) fn proves(&self, other: &Proof) -> bool {
        let subject = |proof: &Proof| (proof.class, proof.memory, proof.derived);
        self.proofs.iter().any(|own| subject(own) == subject(other))
    }
}

/// Of the content, so that white space and line endings do not matter.
fn checksum(verdict: &Value) -> String {
    let hash = xxhash_rust::xxh3::xxh3_64(verdict.to_string().as_bytes());
    format!("{hash:016x}")
}

impl fmt::Display for Extent {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(["within a node", "between nodes"][*self as usize])
    }
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(["device", "pool", "VMM", "managed"][*self as usize])
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::PointToPoint => "point-to-point",
            Self::Collective => "collectives",
            Self::Reduction => "reductions",
            Self::OneSided => "one-sided calls",
            Self::Window => "windows",
            Self::File => "files",
            Self::Unprobed => "other calls",
            Self::Pack => "packing",
        })
    }
}

impl fmt::Display for Proof {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let types = if self.derived { ", derived types" } else { "" };
        let size = |bytes| report::size(bytes as usize);
        let range = |&(first, last): &(u64, u64)| match (first, last >= LARGEST_NATIVE) {
            (0, true) => "all sizes".to_owned(),
            (0, false) => format!("below {}", size(last + 1)),
            (_, true) => format!("from {}", size(first)),
            (_, false) => format!("{} to {}", size(first), size(last + 1)),
        };
        let sizes = Vec::from_iter(self.faster.iter().map(range)).join(", ");
        write!(f, "{}, {} memory{types}: {sizes}", self.class, self.memory)
    }
}
