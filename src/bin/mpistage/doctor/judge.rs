//! From what the jobs said to findings, and from findings and timings to proofs.

use mpistage::route::{DeviceKind, Extent, LARGEST_NATIVE, Proof};
use serde::Serialize;

use super::catalogue::{self, Veto};
use super::job::{End, Transcript};
use super::probe::timing::SIZES;
use super::protocol::{Event, Subject, Timing};

/// The library's route may be this much slower in one pattern of calls, if it wins in another.
const TOLERANCE: f64 = 1.1;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Ok,
    /// No fault of the MPI's, but worth knowing.
    Note,
    Untested,
    Broken,
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub probe: &'static str,
    pub title: &'static str,
    pub extent: Extent,
    pub state: State,
    pub detail: String,
    pub remedy: String,
    /// What the failing job printed.
    pub output: Vec<String>,
    #[serde(skip)]
    pub veto: Veto,
}

impl Finding {
    pub fn new(probe: &'static str, title: &'static str, veto: Veto, extent: Extent) -> Self {
        Self {
            probe,
            title,
            extent,
            veto,
            state: State::Ok,
            detail: String::new(),
            remedy: String::new(),
            output: Vec::new(),
        }
    }

    pub fn with(self, state: State, detail: impl Into<String>) -> Self {
        let remedy = match (state, self.veto) {
            (State::Ok, _) => String::new(),
            (State::Untested, Veto::Nothing | Veto::AllocatedPinned | Veto::RegisteredPinned) => {
                String::new()
            }
            (_, veto) => veto.remedy(),
        };
        let detail = detail.into();
        Self {
            state,
            detail,
            remedy,
            ..self
        }
    }

    /// A job tests its `extents` in turn, and stops at the first fault.
    pub fn after(self, transcript: &Transcript, extents: &[Extent]) -> Self {
        let (mut step, mut passed, mut told) = ("MPI_Init", Vec::new(), None);
        for event in &transcript.events {
            match event {
                Event::Step(what) => step = what,
                Event::Passed(extent) => passed.push(*extent),
                Event::Fault(what) => told = told.or(Some((State::Broken, what))),
                Event::Unable(why) | Event::NoGpu(why) | Event::NoMpi(why) => {
                    told = told.or(Some((State::Untested, why)))
                }
                _ => {}
            }
        }
        // A job that fails after its last extent casts doubt on them all.
        let stopped_at = extents.iter().find(|extent| !passed.contains(extent));
        let (state, detail) = match (stopped_at, transcript.end, told) {
            (None, End::Success, _) => return self,
            (Some(&extent), ..) if self.extent < extent => return self,
            (Some(&extent), ..) if self.extent > extent => {
                (State::Untested, "the job had ended within the node".into())
            }
            (_, _, Some((state, why))) => (state, why.clone()),
            (_, End::OutOfTime, _) => (State::Untested, "there was no time left".into()),
            _ if !transcript.has_started() => (State::Untested, "the job did not start".into()),
            (_, End::Silent, _) => (State::Broken, format!("hangs: {step}")),
            _ => (State::Broken, format!("crashes: {step}")),
        };
        let mut finding = self.with(state, detail);
        finding.output.extend(transcript.output.iter().cloned());
        if state == State::Broken && finding.detail.ends_with("MPI_Init") {
            finding.remedy = "cannot prevent it: start CUDA first, or turn the MPI's CUDA support \
                              off and leave device memory to mpistage"
                .into();
        } else if state == State::Broken && finding.veto == Veto::Nothing {
            // The standard does not ask for it, so only a failure of another sort is a fault.
            if finding.detail.starts_with("wrong data") {
                finding = finding.with(State::Note, "the MPI does not wait for it");
            } else {
                finding.veto = Veto::Everything;
                finding.remedy = finding.veto.remedy();
            }
        }
        finding
    }

    /// What is not proved right is not right.
    pub fn vetoes(&self, subject: Subject) -> bool {
        self.state != State::Ok && self.veto.touches(subject)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Comparison {
    pub extent: Extent,
    #[serde(flatten)]
    pub subject: Subject,
    pub pattern: String,
    pub bytes: u64,
    pub native_microseconds: Option<f64>,
    pub mpistage_microseconds: Option<f64>,
}

pub fn compare(native: &[(Extent, Timing)], own: &[(Extent, Timing)]) -> Vec<Comparison> {
    let find = |timings: &[(Extent, Timing)], wanted: &(Extent, Timing)| {
        let cell =
            |(extent, it): &(Extent, Timing)| (*extent, it.subject, it.pattern.clone(), it.bytes);
        let (_, found) = timings.iter().find(|timing| cell(timing) == cell(wanted))?;
        Some(found.microseconds)
    };
    let only_own = own.iter().filter(|timing| find(native, timing).is_none());
    let comparison = |timing: &(Extent, Timing)| Comparison {
        extent: timing.0,
        subject: timing.1.subject,
        pattern: timing.1.pattern.clone(),
        bytes: timing.1.bytes,
        native_microseconds: find(native, timing),
        mpistage_microseconds: find(own, timing),
    };
    native.iter().chain(only_own).map(comparison).collect()
}

/// Whatever crosses the network may also meet a rank of its own node.
fn bearing_on(findings: &[Finding], extent: Extent) -> impl Iterator<Item = &Finding> {
    findings
        .iter()
        .filter(move |finding| finding.extent <= extent)
}

pub fn is_right(findings: &[Finding], extent: Extent, subject: Subject) -> bool {
    !bearing_on(findings, extent).any(|finding| finding.vetoes(subject))
}

/// The kinds of memory that have not failed their own probe. Later probes must try each of them.
pub fn right_kinds(findings: &[Finding], extent: Extent) -> impl Iterator<Item = DeviceKind> {
    DeviceKind::ALL.into_iter().filter(move |&kind| {
        !bearing_on(findings, extent)
            .any(|it| it.state != State::Ok && it.veto == Veto::Memory(kind))
    })
}

pub fn proofs(findings: &[Finding], timings: &[Comparison], extent: Extent) -> Vec<Proof> {
    let proof = |subject: Subject| {
        let is_about = |it: &&Comparison| it.extent == extent && it.subject == subject;
        Proof {
            class: subject.class,
            memory: subject.memory,
            derived: subject.derived,
            faster: faster_ranges(&Vec::from_iter(timings.iter().filter(is_about))),
        }
    };
    let right = catalogue::subjects().filter(|&subject| is_right(findings, extent, subject));
    right.map(proof).collect()
}

/// Each timed size speaks for those that are nearest to it by ratio.
fn faster_ranges(timings: &[&Comparison]) -> Vec<(u64, u64)> {
    let border = |index: usize| match index {
        0 => 0,
        _ if index == SIZES.len() => LARGEST_NATIVE + 1,
        _ => 1 << (SIZES[index - 1] * SIZES[index]).ilog2().div_ceil(2),
    };
    let mut ranges: Vec<(u64, u64)> = Vec::new();
    let mut wins = false;
    for (index, bytes) in SIZES.into_iter().enumerate() {
        let at_size = timings
            .iter()
            .copied()
            .filter(|it| it.bytes == bytes as u64);
        wins = native_wins(&Vec::from_iter(at_size), wins);
        let (first, last) = (border(index), border(index + 1) - 1);
        match ranges.last_mut() {
            _ if !wins => {}
            Some(range) if range.1 + 1 == first => range.1 = last,
            _ => ranges.push((first, last)),
        }
    }
    ranges
}

/// A route that crawls is not timed at larger sizes. Where only the library's is missing, the
/// answer for the size before stands.
fn native_wins(patterns: &[&Comparison], won_before: bool) -> bool {
    let gain = |it: &&Comparison| match (it.native_microseconds, it.mpistage_microseconds) {
        (Some(native), Some(own)) => own / native,
        (Some(_), None) if won_before => f64::INFINITY,
        _ => 0.0,
    };
    let wins_all = !patterns.is_empty() && patterns.iter().map(gain).all(|gain| gain >= 1.0);
    // With derived types the loss on an unlucky layout can be a thousandfold.
    let is_needed = |it: &&Comparison| !it.subject.derived && gain(it) > TOLERANCE;
    wins_all || patterns.iter().any(is_needed)
}

#[cfg(test)]
mod tests;
