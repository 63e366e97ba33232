//! Doctor's result, as a table or as JSON.

use std::fmt;
use std::path::PathBuf;

use mpistage::report::size;
use mpistage::route::{Class, DeviceKind, Extent, Key, Proof};
use serde::Serialize;

use super::judge::{Comparison, Finding, State};

pub const FORMAT_VERSION: u32 = 1;

#[derive(Serialize)]
pub struct Report {
    /// The version of this format.
    pub mpistage_doctor: u32,
    #[serde(flatten)]
    pub key: Key,
    pub claims_cuda: bool,
    pub hosts: Vec<String>,
    pub extents: Vec<Extent>,
    pub faults: usize,
    pub findings: Vec<Finding>,
    pub timings: Vec<Comparison>,
    pub native: Vec<Native>,
    pub stored: Vec<PathBuf>,
    pub not_stored: Option<String>,
    pub seconds: f64,
}

#[derive(Serialize)]
pub struct Native {
    pub extent: Extent,
    #[serde(flatten)]
    pub proof: Proof,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(["ok", "note", "untested", "BROKEN"][*self as usize])
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let claim = if self.claims_cuda {
            "claims"
        } else {
            "does not claim"
        };
        writeln!(
            f,
            "MPI:      {} ({}); it {claim} CUDA support",
            self.key.version, self.key.mpi
        )?;
        writeln!(f, "settings: {}", self.key.listed_settings())?;
        writeln!(f, "GPU:      {}, {}", self.key.gpu, self.key.driver)?;
        writeln!(f, "ranks:    on {}", self.hosts.join(", "))?;
        for &extent in &self.extents {
            writeln!(f, "\nProbes {extent}")?;
            for finding in self.findings.iter().filter(|it| it.extent == extent) {
                write_finding(f, finding)?;
            }
            self.write_timings(f, extent)?;
        }
        self.write_conclusion(f)
    }
}

fn write_finding(f: &mut fmt::Formatter, finding: &Finding) -> fmt::Result {
    let Finding {
        state,
        probe,
        title,
        detail,
        remedy,
        ..
    } = finding;
    write!(f, "  {state:<9}{probe:<23}{title}")?;
    if !detail.is_empty() {
        write!(f, "\n  {:32}{detail}", "")?;
    }
    if !remedy.is_empty() {
        write!(f, "\n  {:32}-> mpistage {remedy}", "")?;
    }
    writeln!(f)
}

impl Report {
    fn write_timings(&self, f: &mut fmt::Formatter, extent: Extent) -> fmt::Result {
        let is_shown = |it: &&Comparison| {
            let classes = [Class::PointToPoint, Class::Reduction];
            it.extent == extent
                && it.subject.memory == DeviceKind::Device
                && !it.subject.derived
                && classes.contains(&it.subject.class)
        };
        for (index, timing) in self.timings.iter().filter(is_shown).enumerate() {
            if index == 0 {
                writeln!(
                    f,
                    "\n{:<35}{:>12}{:>12}",
                    "Microseconds per device message", "MPI alone", "mpistage"
                )?;
            }
            let [native, own] = [timing.native_microseconds, timing.mpistage_microseconds]
                .map(|time| time.map_or("-".into(), |time| format!("{time:.1}")));
            let size = size(timing.bytes as usize);
            writeln!(f, "  {:<23}{size:>10}{native:>12}{own:>12}", timing.pattern)?;
        }
        Ok(())
    }

    fn write_conclusion(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let plural = if self.faults == 1 { "" } else { "s" };
        writeln!(
            f,
            "\nFound {} fault{plural} in {:.0} s.",
            self.faults, self.seconds
        )?;
        if self.native.is_empty() {
            writeln!(f, "All device memory takes mpistage's own routes.")?;
        } else {
            writeln!(
                f,
                "Device memory goes straight to the MPI where that is right and faster:"
            )?;
        }
        for Native { extent, proof } in &self.native {
            writeln!(f, "  {extent}: {proof}")?;
        }
        match self.extents[..] {
            [Extent::Node] => writeln!(
                f,
                "This says nothing about the network: run doctor across two nodes for that."
            )?,
            [Extent::Network] => writeln!(
                f,
                "Native routes also need a verdict from two ranks on one node."
            )?,
            _ => {}
        }
        for path in &self.stored {
            writeln!(f, "The verdict is in {}", path.display())?;
        }
        match &self.not_stored {
            Some(cause) => writeln!(f, "No verdict is stored: {cause}"),
            None => Ok(()),
        }
    }
}
