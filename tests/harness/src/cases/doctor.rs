//! `mpistage doctor` on healthy, broken and missing MPIs. The group `verdicts` has what it stores.

use super::doubles::over_broken_mpi;
use crate::{ALL, DEBIAN, Job, Mpi, Outcome, Source, Suite, Variant, paths};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use std::fs;

/// Each fault of the double, the probe that must find it, and how its finding begins.
const FAULTS: &[(&str, &str, &str)] = &[
    ("early-receive", "early-receive", "wrong data: 292 B"),
    ("early-send", "early-send", "wrong data: 292 B"),
    ("ipc", "ipc", "crashes: 1 MiB"),
    ("hang", "windows", "hangs: 64 messages"),
    ("pinned-abort", "pinned", "crashes: 48 KiB"),
    ("pinned-refuse", "registered", "an error"),
];

/// A loaded test machine must not turn a slow probe into a finding.
pub const PATIENT: &str = "--patience 100 --limit 900";

fn command(options: &str, launcher: &[String]) -> Job {
    Job::command([paths::command().display()])
        .args(["doctor"])
        .args(options.split_whitespace())
        .args(["--"])
        .args(launcher)
        .singleton()
        .variant(Variant::Without)
        .timeout(1000)
        .any_end()
        .check(|outcome| {
            ensure!(outcome.left_behind == 0, "a process outlived doctor");
            Ok(())
        })
}

pub fn doctor(mpi: &Mpi, options: &str) -> Job {
    command(options, &mpi.launcher(2))
}

pub fn exits_with(job: Job, code: i32) -> Job {
    job.check(move |outcome| {
        let found = outcome.status.and_then(|status| status.code());
        ensure!(found == Some(code), "the exit status should be {code}");
        Ok(())
    })
}

pub fn report(outcome: &Outcome) -> Result<Value> {
    serde_json::from_str(&outcome.stdout).context("the output is not JSON")
}

/// `probe/extent: state: detail` for each finding but the machine's own.
fn findings(report: &Value) -> Vec<String> {
    let line = |finding: &Value| {
        let [probe, extent, state, detail] = ["probe", "extent", "state", "detail"]
            .map(|field| finding[field].as_str().unwrap_or_default());
        format!("{probe}/{extent}: {state}: {detail}")
    };
    let all = report["findings"].as_array().into_iter().flatten();
    all.filter(|finding| finding["probe"] != "locked-memory")
        .map(line)
        .collect()
}

/// The JSON report must have a finding that begins with each of these.
fn finds(job: Job, wanted: impl IntoIterator<Item = impl ToString>) -> Job {
    let wanted = Vec::from_iter(wanted.into_iter().map(|start| start.to_string()));
    job.check(move |outcome| {
        let found = findings(&report(outcome)?);
        for start in &wanted {
            let is_there = found.iter().any(|line| line.starts_with(start));
            ensure!(is_there, "no '{start}' in {found:#?}");
        }
        Ok(())
    })
}

fn stored_verdict(report: &Value) -> Result<Value> {
    let path = report["stored"][0].as_str().context("nothing is stored")?;
    Ok(serde_json::from_slice::<Value>(&fs::read(path)?)?["verdict"].take())
}

/// Nothing is preloaded, and only the standard ABI needs a program: its launcher is MPICH's.
fn finds_the_mpi(mpi: &Mpi) -> Result<()> {
    let mut options = format!("{PATIENT} --json --only pinned");
    if mpi.name == "abi" {
        options += &format!(" --program {}", Source::new("ring.c").build(mpi)?.display());
    }
    let job = finds(doctor(mpi, &options), ["pinned/node: ok"]);
    let report = report(&exits_with(job, 0).run(mpi)?)?;
    ensure!(
        report["mpi"] == json!(mpi.library().canonicalize()?) && report["stored"] == json!([]),
        "{report:#}"
    );
    Ok(())
}

/// With the library preloaded, as a site's module does it. That keeps it in front of the double.
fn examination(mpi: &Mpi, options: &str, faults: &str) -> Job {
    over_broken_mpi(doctor(mpi, &format!("--json {options}")), faults).variant(Variant::Auto)
}

fn passes_a_healthy_mpi(mpi: &Mpi) -> Result<()> {
    let job = examination(mpi, PATIENT, "");
    let job = finds(job, ["leak/node: ok", "stream/node: note"]);
    let outcome = exits_with(job, 0).run(mpi)?;
    let report = report(&outcome)?;
    let mut remarks = findings(&report);
    remarks.retain(|line| !line.ends_with(": ok: "));
    ensure!(remarks.len() == 1, "{remarks:#?}");

    let verdict = stored_verdict(&report)?;
    let proofs = verdict["proofs"]
        .as_array()
        .context("there are no proofs")?;
    let timings = report["timings"].as_array().context("nothing is timed")?;
    // Five classes in four kinds of memory, and three uses of datatypes.
    ensure!(proofs.len() == 23, "{verdict:#}");
    for proof in proofs {
        let is_about =
            |it: &&Value| ["class", "memory", "derived"].map(|f| it[f] == proof[f]) == [true; 3];
        let has_both =
            |it: &Value| it["native_microseconds"].is_f64() && it["mpistage_microseconds"].is_f64();
        ensure!(
            timings.iter().filter(is_about).any(has_both),
            "{proof} is not timed"
        );
    }

    // A job with a verdict is not told to run doctor.
    let ring = over_broken_mpi(Job::new("ring.c"), "").env("HOME", outcome.dir.path().display());
    ring.run(mpi).map(drop)
}

/// All at once, to save launches. The double refuses pinned memory or aborts on it, not both.
fn names_each_fault(mpi: &Mpi) -> Result<()> {
    let left_out = ["pinned-abort", "pinned-refuse"][usize::from(mpi.name == "openmpi4")];
    let faults = || FAULTS.iter().filter(|fault| fault.0 != left_out);
    let probes = Vec::from_iter(faults().map(|fault| fault.1)).join(",");
    let job = doctor(mpi, &format!("--json --jobs 2 --only device,pack,{probes}"));
    let job = over_broken_mpi(job, &Vec::from_iter(faults().map(|it| it.0)).join(","));
    let job = finds(job, ["device/node: ok", "pack/node: ok"]);
    let broken = faults().map(|(_, probe, detail)| format!("{probe}/node: broken: {detail}"));
    exits_with(finds(job, broken), 3).run(mpi).map(drop)
}

/// The whole examination, and then a job that the fault would ruin.
fn routes_around(mpi: &Mpi, (fault, probe, detail): (&str, &str, &str)) -> Result<()> {
    let job = examination(mpi, "--limit 900", fault);
    let job = finds(job, [format!("{probe}/node: broken: {detail}")]);
    let outcome = exits_with(job, 3).run(mpi)?;
    let verdict = stored_verdict(&report(&outcome)?)?;
    let is_pinned = fault.starts_with("pinned");
    ensure!(
        verdict["allocated_pinned_fails"] == is_pinned
            && (verdict["proofs"] == json!([])) != is_pinned,
        "{verdict:#}"
    );
    let part = match fault {
        "hang" => "hang",
        "ipc" => "no_ipc",
        _ if is_pinned => "registration",
        _ => "early_return",
    };
    over_broken_mpi(Job::new("failures.c").args([part]), fault)
        .env("HOME", outcome.dir.path().display())
        .may_log()
        .run(mpi)
        .map(drop)
}

/// MPICH can be told to treat the ranks of one machine as two nodes.
fn two_nodes(mpi: &Mpi) -> Result<()> {
    let job = command("--json --only device,ipc", &mpi.launcher(4));
    let job = over_broken_mpi(job, "ipc").env("MPIR_CVAR_NUM_CLIQUES", 2);
    let wanted = [
        "device/node: ok",
        "device/network: ok",
        "ipc/node: broken",
        "ipc/network: untested",
    ];
    exits_with(finds(job, wanted), 3).run(mpi).map(drop)
}

/// Memory that fails on the network alone may still go native within a node, so it is probed there.
fn probes_each_extent_with_its_own_memory(mpi: &Mpi) -> Result<()> {
    let job = command("--json --only managed,collectives", &mpi.launcher(4));
    let job = over_broken_mpi(job, "managed").env("MPIR_CVAR_NUM_CLIQUES", 2);
    let wanted = [
        "managed/node: ok",
        "managed/network: broken",
        "collectives/node: broken: crashes: MPI_Bcast, 16 B in managed memory",
    ];
    exits_with(finds(job, wanted), 3).run(mpi).map(drop)
}

fn add(suite: &mut Suite, name: &str, code: i32, job: fn(&Mpi) -> Job) {
    suite.custom(name, &["mpich4"], move |mpi| {
        exits_with(job(mpi), code).run(mpi).map(drop)
    });
}

pub fn cases(suite: &mut Suite) {
    suite.custom("finds-the-mpi", ALL, finds_the_mpi);
    suite.custom("healthy", &["openmpi4"], passes_a_healthy_mpi);
    suite.custom("broken", DEBIAN, names_each_fault);
    suite.custom("two-nodes", &["mpich4"], two_nodes);
    suite.custom(
        "memory-by-extent",
        &["mpich4"],
        probes_each_extent_with_its_own_memory,
    );
    suite.long(|suite| {
        suite.custom("healthy", &ALL[1..], passes_a_healthy_mpi);
        for &fault in FAULTS {
            let name = format!("routes-around/{}", fault.0);
            suite.custom(&name, DEBIAN, move |mpi| routes_around(mpi, fault));
        }
    });

    add(suite, "table", 3, |mpi| {
        over_broken_mpi(doctor(mpi, "--only early-send"), "early-send")
            .says("BROKEN   early-send")
            .says("-> mpistage gives the MPI no device memory")
            .says("Found 1 fault in")
    });
    add(suite, "dynamic-window", 3, |mpi| {
        let job = over_broken_mpi(doctor(mpi, "--json --only device-window"), "attach");
        finds(job, ["device-window/node: broken: crashes: MPI_Win_attach"])
    });
    add(suite, "out-of-time", 6, |mpi| {
        let job = doctor(mpi, "--json --only windows --patience 100 --limit 10");
        let untested = ["windows/node: untested: there was no time left"];
        finds(over_broken_mpi(job, "hang"), untested)
    });
    add(suite, "killed", 137, |mpi| {
        let job = doctor(mpi, "--only windows --patience 100");
        over_broken_mpi(job, "hang").wrapper(["timeout", "--foreground", "-sKILL", "4"])
    });
    add(suite, "no-gpu", 4, |mpi| {
        let job = doctor(mpi, "--json").env("CUDA_VISIBLE_DEVICES", "");
        job.says(r#"{"error":"there is no usable GPU"#)
    });
    add(suite, "no-launcher", 5, |_| {
        command("", &[])
            .env("PATH", "/nowhere")
            .says("there is no MPI: no mpiexec")
    });
    add(suite, "program-without-mpi", 5, |mpi| {
        doctor(mpi, "--program /bin/true").says("true is linked to none")
    });
    add(suite, "one-rank", 1, |mpi| {
        command("", &mpi.launcher(1)).says("doctor needs two ranks")
    });
    add(suite, "failing-launcher", 1, |_| {
        command("", &["false".into()]).says("a job that only starts MPI fails")
    });
}
