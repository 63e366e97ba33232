//! Failing calls and short resources give right data or an MPI error, never a hang.

use super::doubles::failing_system;
use crate::{DEBIAN, Job, Mpi, Outcome, Route, Suite, Variant};
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

/// The file in a job's folder that lists the library's calls.
pub const LIST: &str = "calls";

/// Calls that no route can do without. When any other fails, the job must still succeed.
const INDISPENSABLE: &[&str] = &[
    "cuCtxGetCurrent",
    "cuCtxPushCurrent",
    "cuDeviceGetUuid",
    "cuDevicePrimaryCtxRetain",
    "cuMemcpyAsync",
    "cuPointerGetAttributes",
    "cuStreamCreateWithPriority",
    "cuStreamIsCapturing",
    "cuStreamQuery",
    "cuStreamSynchronize",
    // Once its ranks have agreed on shared memory, a collective has no other route.
    "fallocate",
    "mmap",
];

#[derive(Clone, Copy, Default)]
pub struct Uses {
    /// By the rank that used it most, rounded down to a power of two.
    pub at_least: u64,
    pub failed: bool,
}

pub fn listing_calls(job: Job) -> Job {
    job.env("CUDA_SIM_CALLER", "libmpistage")
        .env("CUDA_SIM_CALLS", LIST)
}

pub fn calls_made(list: &Path) -> Result<BTreeMap<String, Uses>> {
    let mut calls = BTreeMap::<String, Uses>::new();
    for line in fs::read_to_string(list)?.lines() {
        let words: Vec<_> = line.split(' ').collect();
        let [name, count, outcome] = words.try_into().ok().context("a line has three words")?;
        let uses = calls.entry(name.to_owned()).or_default();
        uses.at_least = uses.at_least.max(count.parse()?);
        uses.failed |= outcome == "failed";
    }
    Ok(calls)
}

fn survive() -> Job {
    Job::new("survive.c").timeout(60)
}

fn watched(variant: Variant) -> Job {
    listing_calls(survive().variant(variant))
        .preload_after(failing_system())
        .env("SYSTEM_CALLS", LIST)
}

fn no_harm(outcome: &Outcome) -> Result<()> {
    ensure!(!outcome.timed_out(), "the job hung");
    for sign in [
        "FAIL",
        "simulated CUDA driver",
        "panicked",
        "Segmentation fault",
    ] {
        ensure!(!outcome.says(sign), "the output has '{sign}'");
    }
    Ok(())
}

fn right_data_or_error(outcome: &Outcome) -> Result<()> {
    no_harm(outcome)?;
    let explained = outcome.says("got MPI error") && !outcome.log().is_empty();
    let passed = outcome.succeeded() && outcome.stdout.matches("PASS rank").count() == 2;
    ensure!(
        passed || explained,
        "neither right data nor an MPI error with its cause"
    );
    Ok(())
}

#[derive(Clone, Copy, Debug)]
enum When {
    Always,
    FirstOnly,
    LaterOnly,
    FromLaterOn,
}

impl When {
    fn rule(self, name: &str, uses: Uses) -> String {
        let later = (uses.at_least / 4).max(2);
        match self {
            When::Always => name.to_owned(),
            When::FirstOnly => format!("{name}@=1"),
            When::LaterOnly => format!("{name}@={later}"),
            When::FromLaterOn => format!("{name}@{later}"),
        }
    }
}

/// Fails in turn each driver call and system call that a healthy run makes. `FAULT=cuMem` picks
/// the names that start so.
fn sweep(mpi: &Mpi, variant: Variant, when: When, args: &[&str]) -> Result<()> {
    let calls = calls_made(&watched(variant).run(mpi)?.dir.path().join(LIST))?;
    for expected in ["cuMemHostRegister", "mmap"] {
        ensure!(
            calls.contains_key(expected),
            "the list of calls lacks {expected}"
        );
    }
    let chosen = |name: &&String| {
        env::var("FAULT")
            .ok()
            .is_none_or(|only| name.starts_with(&only))
    };
    let (mut struck, mut tried, mut problems) = (0, 0, Vec::new());
    for name in calls.keys().filter(chosen) {
        let rule = when.rule(name, calls[name]);
        let variable = if name.starts_with("cu") {
            "CUDA_SIM_FAIL"
        } else {
            "SYSTEM_FAIL"
        };
        let job = watched(variant).args(args).env(variable, &rule);
        let job = match INDISPENSABLE.contains(&name.as_str()) {
            true => job.any_end().check(right_data_or_error),
            false => job.may_log(),
        };
        tried += 1;
        match job.run(mpi) {
            Ok(outcome) => {
                let made = calls_made(&outcome.dir.path().join(LIST))?;
                struck += usize::from(made.values().any(|uses| uses.failed));
            }
            Err(error) => problems.push(format!("{rule}: {error:#}")),
        }
    }
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    // Some calls have no later use, and timing decides how often others are made.
    ensure!(
        2 * struck > tried,
        "only {struck} of {tried} failures struck"
    );
    Ok(())
}

fn add_sweep(suite: &mut Suite, on: crate::On, variant: Variant, when: When, one_rank: bool) {
    let (ranks, args): (_, &[&str]) = if one_rank {
        ("one-rank", &["only-on=1"])
    } else {
        ("all-ranks", &[])
    };
    let name = format!("calls/{when:?}/{ranks}/{variant:?}").to_lowercase();
    suite.custom(&name, on, move |mpi| sweep(mpi, variant, when, args));
}

fn shortages(suite: &mut Suite) {
    let short = || survive().may_log().sim_only();
    let both_ways = |suite: &mut Suite, name: &str, job: Job| {
        suite.variants(name, &["openmpi4"], &[Variant::Auto], job.clone());
        suite.variants(name, &["mpich4"], &[Variant::Mps], job);
    };
    // A card does not always count against the limit, so the driver is told too.
    let locked = short()
        .wrapper(["prlimit", "--memlock=65536"])
        .env("CUDA_SIM_PINNED", "64K");
    both_ways(suite, "locked-memory", locked.logs("ulimit -l"));
    for spare in [0, 1, 2, 4] {
        both_ways(
            suite,
            &format!("descriptors-{spare}"),
            short().args([format!("descriptors={spare}")]),
        );
    }
    for limit in ["0", "2M"] {
        let job = short()
            .env("MPISTAGE_PINNED_LIMIT", limit)
            .env("MPISTAGE_DEVICE_LIMIT", limit);
        both_ways(suite, &format!("pools-{limit}"), job);
    }
    for free in [0, 3 << 20] {
        both_ways(
            suite,
            &format!("gpu-free-{free}"),
            short().args([format!("gpu-free={free}")]),
        );
    }
    let oldest = short().env("CUDA_SIM_VERSION", 11040).takes(Route::Express);
    both_ways(suite, "driver-11.4", oldest);
}

fn nothing_left(outcome: &Outcome) -> Result<()> {
    no_harm(outcome)?;
    ensure!(outcome.left_behind == 0, "a process outlived the job");
    let used: Vec<_> = outcome
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("uses "))
        .collect();
    ensure!(!used.is_empty(), "the ranks listed nothing");
    for name in used.into_iter().map(Path::new) {
        let temporary = name.starts_with("/dev/shm")
            || name.starts_with("/tmp")
            || name.starts_with(outcome.dir.path());
        ensure!(!temporary || !name.exists(), "{} is left", name.display());
    }
    Ok(())
}

fn interruptions(suite: &mut Suite) {
    let interrupted = |how: &str| Job::new("interrupted.c").args([how]).timeout(60).may_log();
    suite.variants(
        "reset",
        DEBIAN,
        &[Variant::Auto, Variant::Mps, Variant::Stage],
        interrupted("reset"),
    );
    for (how, variant) in [
        ("kill-sender", Variant::Mps),
        ("kill-receiver", Variant::Auto),
    ] {
        let job = interrupted(how)
            .fails()
            .says("is killed")
            .check(nothing_left);
        suite.variants(how, DEBIAN, &[variant], job);
    }
}

pub fn cases(suite: &mut Suite) {
    add_sweep(suite, &["mpich4"], Variant::Mps, When::Always, false);
    suite.long(|suite| {
        for variant in [Variant::Auto, Variant::Mps, Variant::Stage] {
            for when in [
                When::Always,
                When::FirstOnly,
                When::LaterOnly,
                When::FromLaterOn,
            ] {
                add_sweep(suite, DEBIAN, variant, when, false);
                add_sweep(suite, DEBIAN, variant, when, true);
            }
        }
    });
    shortages(suite);
    interruptions(suite);
}
