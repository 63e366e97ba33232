//! The five failures: each goes wrong without the library, and right with it under default settings.

use super::doubles::{over_broken_mpi, verbs};
use super::faults::{LIST, calls_made, listing_calls};
use crate::{DEBIAN, Job, Route, Suite, Variant};
use anyhow::ensure;

fn part(name: &str) -> Job {
    Job::new("failures.c").args([name])
}

fn before_and_after(suite: &mut Suite, name: &str, before: Job, symptom: &str, after: Job) {
    let before = before.variant(Variant::Without).fails().says(symptom);
    suite.add(&format!("{name}/without"), DEBIAN, before);
    // Over an MPI that claims CUDA support, the library may suggest its doctor.
    suite.add(&format!("{name}/auto"), DEBIAN, after.may_log());
}

pub fn cases(suite: &mut Suite) {
    let early = over_broken_mpi(part("early_return").ranks(3), "early-receive,early-send");
    before_and_after(
        suite,
        "early-return",
        early.clone(),
        "wrong bytes",
        early.clone(),
    );
    suite.variants("early-return", DEBIAN, &[Variant::Partial], early.may_log());

    let apart = over_broken_mpi(part("no_ipc"), "ipc")
        .env("CUDA_SIM_GPUS", 2)
        .env("CUDA_SIM_PEER_ACCESS", 0);
    before_and_after(
        suite,
        "no-ipc",
        apart.clone(),
        "error 205",
        apart.takes(Route::ExpressHost),
    );

    let window = over_broken_mpi(part("hang"), "hang");
    before_and_after(
        suite,
        "hang",
        window.clone().args([1]),
        "made no progress",
        window,
    );

    let pinned = |fault| over_broken_mpi(part("registration"), fault).preload_after(verbs());
    let aborts = pinned("pinned-abort").check(|outcome| {
        ensure!(!outcome.says("verbs double: leaked"), "the trial leaked");
        Ok(())
    });
    before_and_after(
        suite,
        "registration",
        aborts.clone(),
        "cannot register",
        aborts.clone(),
    );
    // Between nodes every device message is staged.
    suite.variants("registration", DEBIAN, &[Variant::Stage], aborts.may_log());
    let refuses = pinned("pinned-refuse");
    suite.add(
        "registration-refused/without",
        &["openmpi4"],
        refuses
            .clone()
            .variant(Variant::Without)
            .fails()
            .says("refused a buffer"),
    );
    suite.add("registration-refused/auto", DEBIAN, refuses.may_log());

    suite.add(
        "scatter/without",
        DEBIAN,
        part("scatter").variant(Variant::Without).sim_only().fails(),
    );
    let gathered = listing_calls(part("scatter")).check(|outcome| {
        // The program moves 20,000 entries four times.
        let calls = calls_made(&outcome.dir.path().join(LIST))?;
        let starts_work = |name: &str| name.contains("Memcpy") || name.contains("Launch");
        let most = calls
            .iter()
            .filter(|(name, _)| starts_work(name))
            .map(|(_, uses)| uses.at_least)
            .max();
        ensure!(
            matches!(most, Some(1..=64)),
            "one kind of copy ran {most:?} times or more"
        );
        Ok(())
    });
    suite.add("scatter/auto", DEBIAN, gathered.clone());
    suite.add("scatter/no-launcher", DEBIAN, gathered.singleton());
}
