//! What the modes and the limits do to a running job.

use crate::{ALL, DEBIAN, Job, Route, Suite};
use anyhow::ensure;

const ONE: &[&str] = &["openmpi4"];

pub fn cases(suite: &mut Suite) {
    unreadable(suite);
    modes(suite);
    limits(suite);
}

fn unreadable(suite: &mut Suite) {
    let wrong = Job::new("ring.c").env("MPISTAGE_MODE", "fast");
    let stops = wrong.fails().check(|outcome| {
        let complete = |line: &&str| {
            ["MPISTAGE_MODE", "fast", "auto", "stage"]
                .iter()
                .all(|word| line.contains(word))
        };
        let lines = outcome.log();
        ensure!(
            (1..=2).contains(&lines.len()) && lines.iter().all(complete),
            "a rank should log one complete line"
        );
        Ok(())
    });
    suite.add("unreadable-stops-the-job", DEBIAN, stops);
}

fn modes(suite: &mut Suite) {
    let query = |mode, answer| {
        Job::new("queries.c")
            .env("MPISTAGE_MODE", mode)
            .args([answer])
    };
    suite.add("query-in-auto", ALL, query("auto", "yes"));
    suite.add("query-in-stage", DEBIAN, query("stage", "yes"));
    // None of these MPIs takes device memory, as the harness starts them.
    suite.add("query-in-native", DEBIAN, query("native", "no").sim_only());
    suite.add("query-in-off", ALL, query("off", "no").sim_only());

    for mode in ["native", "off"] {
        let ring = Job::new("ring.c").env("MPISTAGE_MODE", mode).sim_only();
        suite.add(
            &format!("{mode}-passes-the-pointer-on"),
            ONE,
            ring.fails().says("Segmentation fault"),
        );
    }
    let as_typed = Job::new("ring.c")
        .env("MPISTAGE_MODE", " Stage ")
        .takes(Route::Staged)
        .check(|outcome| {
            ensure!(
                outcome.messages(Route::Express)? == 0,
                "a message went express"
            );
            Ok(())
        });
    suite.add("case-and-spaces", ONE, as_typed);
    // With the library switched off, its large-count functions must still work on an MPI without them.
    let large_counts = Job::new("send.c")
        .env("MPISTAGE_MODE", "off")
        .env("TEST_HOST_ONLY", 1);
    suite.add("off-on-host-memory", DEBIAN, large_counts);
}

fn limits(suite: &mut Suite) {
    let job = Job::new("send.c")
        .env("MPISTAGE_PINNED_LIMIT", "4 MiB")
        .env("MPISTAGE_DEVICE_LIMIT", 0)
        .may_log();
    let job = job.check(|outcome| {
        for (pool, limit) in [
            ("pinned", 4 << 20),
            ("host_arena", 4 << 20),
            ("device_arena", 0),
        ] {
            let peaks = outcome.figures(&format!("/peak_bytes/{pool}"))?;
            ensure!(
                peaks.iter().all(|&peak| peak <= limit),
                "{pool} reached {peaks:?}"
            );
        }
        Ok(())
    });
    suite.add("limits-hold", ONE, job);
}
