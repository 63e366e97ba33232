//! The order of the jobs, and the time that each may take.

use std::ffi::OsString;
use std::sync::Mutex;
use std::time::Instant;

use anyhow::Result;
use clap::ValueEnum;
use mpistage::route::{Class, DeviceKind, Extent};

use super::catalogue::{self, GATE, IPC, Probe, Round, Veto};
use super::job::Transcript;
use super::judge::{self, Comparison, Finding, State};
use super::launcher::Launcher;
use super::probe::{NATIVE_TIMING, OWN_TIMING};
use super::protocol::{Event, Rank, Subject, Timing};
use crate::complain;

/// More jobs only wait for each other on the card.
const MOST_SIDE_BY_SIDE: usize = 4;
/// Networks register a few large buffers at a time.
const ENOUGH_LOCKED_MEMORY: u64 = 1 << 30;

pub struct Examination<'a> {
    launcher: &'a Launcher,
    ranks: &'a [Rank],
    pub extents: Vec<Extent>,
    side_by_side: usize,
    pub findings: Vec<Finding>,
}

impl<'a> Examination<'a> {
    pub fn new(launcher: &'a Launcher, ranks: &'a [Rank], jobs: Option<usize>) -> Self {
        let cores = ranks.iter().map(|rank| rank.cores_per_rank).min();
        Self {
            extents: ranks[0].extents.clone(),
            side_by_side: jobs.unwrap_or(cores.unwrap_or(1).clamp(1, MOST_SIDE_BY_SIDE)),
            findings: Vec::new(),
            launcher,
            ranks,
        }
    }

    /// Whether the MPI has been seen to fail on the simplest device message.
    pub fn lacks_cuda(&self) -> bool {
        let first = self.findings.iter().find(|finding| finding.probe == GATE);
        first.is_some_and(|gate| matches!(gate.state, State::Broken | State::Note))
    }

    pub fn probe(&mut self, probes: &[&'static Probe], deadline: Instant) -> Result<()> {
        for round in [
            Round::First,
            Round::Transfers,
            Round::Families,
            Round::Alone,
        ] {
            if self.lacks_cuda() {
                break;
            }
            let probes = Vec::from_iter(probes.iter().copied().filter(|it| it.round == round));
            let mut found = self.run_round(&probes, deadline)?;
            // A probe may have several jobs, of which the worst counts.
            let place = |it: &Finding| probes.iter().position(|probe| probe.name == it.probe);
            found.sort_by_key(|it| (place(it), it.extent, std::cmp::Reverse(it.state)));
            found.dedup_by_key(|it| (it.probe, it.extent));
            self.findings.extend(found);
        }
        self.check_locked_memory();
        Ok(())
    }

    /// Options such as `--node-kind=pool`. Each extent has its own, since memory that fails on the
    /// network may be right within a node.
    fn options(&self, name: &str, values: impl Fn(Extent) -> Vec<String>) -> Vec<OsString> {
        let of = |&extent: &Extent| {
            let option = move |value| format!("--{}-{name}={value}", extent.word()).into();
            values(extent).into_iter().map(option)
        };
        self.extents.iter().flat_map(of).collect()
    }

    fn run_round(&self, probes: &[&'static Probe], deadline: Instant) -> Result<Vec<Finding>> {
        let kinds = self.options("kind", |extent| {
            let kinds = judge::right_kinds(&self.findings, extent);
            let values = kinds.filter_map(|kind| kind.to_possible_value());
            values.map(|value| value.get_name().into()).collect()
        });
        let mut jobs = Vec::new();
        for &probe in probes {
            let words = [&[probe.name.into()], &kinds[..]].concat();
            let others = if probe.name == IPC {
                self.ranks[1].gpus - 1
            } else {
                0
            };
            let on_gpu = |gpu| [&words[..], &[format!("--gpu={gpu}").into()]].concat();
            jobs.extend((0..others).map(|gpu| (probe, on_gpu(gpu))));
            jobs.push((probe, words));
        }

        let (queue, found) = (Mutex::new(jobs.iter()), Mutex::new(Vec::new()));
        let crowded_out = Mutex::new(Vec::new());
        let work = || -> Result<()> {
            while let Some(job) = { queue.lock().unwrap().next() } {
                let transcript = self.launcher.run(&job.1, deadline)?;
                // A card in exclusive mode, or a batch system, may admit one job at a time.
                if self.side_by_side > 1 && !transcript.has_started() {
                    crowded_out.lock().unwrap().push(job);
                } else {
                    found.lock().unwrap().extend(self.judge(job.0, &transcript));
                }
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let workers = Vec::from_iter((0..self.side_by_side).map(|_| scope.spawn(work)));
            workers
                .into_iter()
                .try_for_each(|it| it.join().expect("a worker does not panic"))
        })?;
        let mut found = found.into_inner()?;
        for (probe, words) in crowded_out.into_inner().unwrap() {
            found.extend(self.judge(probe, &self.launcher.run(words, deadline)?));
        }
        Ok(found)
    }

    fn judge(&self, probe: &Probe, transcript: &Transcript) -> Vec<Finding> {
        let mut found = self.findings_of(probe.name, probe.title, probe.veto, transcript);
        let is_honest = probe.name == GATE && !self.ranks[0].claims_cuda;
        for finding in &mut found {
            if is_honest && finding.state == State::Broken {
                let detail = "the MPI is not CUDA-aware, and does not claim to be";
                *finding = finding.clone().with(State::Note, detail);
            }
        }
        let worst = found.iter().map(|finding| finding.state).max();
        complain(format_args!(
            "{}: {}",
            probe.title,
            worst.unwrap_or(State::Ok)
        ));
        found
    }

    fn findings_of(
        &self,
        name: &'static str,
        title: &'static str,
        veto: Veto,
        transcript: &Transcript,
    ) -> Vec<Finding> {
        let finding =
            |&extent| Finding::new(name, title, veto, extent).after(transcript, &self.extents);
        self.extents.iter().map(finding).collect()
    }

    fn check_locked_memory(&mut self) {
        let least = self
            .ranks
            .iter()
            .filter_map(|rank| rank.locked_memory)
            .min();
        let extent = *self.extents.last().expect("there are two ranks");
        let mut finding = Finding::new(
            "locked-memory",
            "locked-memory limit",
            Veto::Nothing,
            extent,
        );
        if let Some(limit) = least.filter(|&limit| limit < ENOUGH_LOCKED_MEMORY) {
            let limit = bytesize::ByteSize(limit);
            let detail = format!("ulimit -l is {limit} in the ranks; RDMA networks need more");
            finding = finding.with(State::Note, detail);
            finding.remedy = "uses pageable memory where it cannot pin".into();
        }
        self.findings.push(finding);
    }

    /// Times what could go native, and plain messages in any case, one job at a time.
    pub fn time(&mut self, deadline: Instant) -> Result<Vec<Comparison>> {
        let is_shown = |it: Subject| {
            it.class == Class::PointToPoint && it.memory == DeviceKind::Device && !it.derived
        };
        let mut words = self.options("subject", |extent| {
            let is_timed = |it| is_shown(it) || judge::is_right(&self.findings, extent, it);
            let subjects = catalogue::subjects().enumerate();
            let timed = subjects.filter(|&(_, it)| is_timed(it));
            timed.map(|(place, _)| place.to_string()).collect()
        });
        let has_broken = |names: &[&str]| {
            let is_broken = |it: &Finding| it.state == State::Broken && names.contains(&it.probe);
            self.findings.iter().any(is_broken)
        };
        if has_broken(&["registered"]) {
            words.push("--unpinned".into());
        }
        let mut native = Vec::new();
        if !self.lacks_cuda() && !has_broken(&["sizes", "windows", IPC]) {
            let half_way = Instant::now() + deadline.saturating_duration_since(Instant::now()) / 2;
            native = self.timings(NATIVE_TIMING, "timing the MPI alone", &words, half_way)?;
        }
        let own = self.timings(OWN_TIMING, "timing through mpistage", &words, deadline)?;
        Ok(judge::compare(&native, &own))
    }

    fn timings(
        &mut self,
        name: &'static str,
        title: &'static str,
        words: &[OsString],
        deadline: Instant,
    ) -> Result<Vec<(Extent, Timing)>> {
        complain(title);
        let transcript = self
            .launcher
            .run(&[&[name.into()], words].concat(), deadline)?;
        for mut finding in self.findings_of(name, title, Veto::Everything, &transcript) {
            if finding.state == State::Untested {
                finding.veto = Veto::Nothing;
                finding.remedy = "keeps to its own routes where it has no timing".into();
            } else if name == OWN_TIMING {
                finding.veto = Veto::Nothing;
                finding.remedy = "should not fail here: please report it, with --json".into();
            }
            self.findings
                .extend((finding.state != State::Ok).then_some(finding));
        }
        let timing = |event| match event {
            Event::Timed(extent, timing) => Some((extent, timing)),
            _ => None,
        };
        Ok(transcript.events.into_iter().filter_map(timing).collect())
    }
}
