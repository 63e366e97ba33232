//! The kinds of fault in other MPIs' bug trackers, several GPUs, and two jobs side by side.
//!
//! `faults` has the locked-memory limit, and `failures` the copies of scattered entries.

use super::faults::{LIST, calls_made, listing_calls};
use crate::{DEBIAN, Job, Mpi, Route, Suite, Variant};
use anyhow::{Result, ensure};
use std::thread;

fn never_exports_user_memory(job: Job) -> Job {
    listing_calls(job).check(|outcome| {
        let calls = calls_made(&outcome.dir.path().join(LIST))?;
        let exports =
            |name: &&String| name.starts_with("cuIpc") || name.contains("RetainAllocation");
        let found = calls.keys().find(exports);
        ensure!(found.is_none(), "the library called {found:?}");
        Ok(())
    })
}

/// Both jobs inherit the same identifiers from a batch system, as two steps of one script do.
fn side_by_side(mpi: &Mpi) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let run = |which: usize| {
        Job::new("neighbours.c")
            .args([folder.path().display().to_string(), which.to_string()])
            .env("SLURM_JOB_ID", 7)
            .env("SLURM_STEP_ID", 0)
            .takes(Route::Express)
            .run(mpi)
    };
    thread::scope(|scope| {
        let other = scope.spawn(|| run(1));
        run(0)
            .and(other.join().expect("the harness does not panic"))
            .map(drop)
    })
}

pub fn cases(suite: &mut Suite) {
    let all = Job::new("trackers.c");
    suite.variants("all", DEBIAN, &[Variant::Auto], all.clone());
    let four_gpus = never_exports_user_memory(all.clone()).env("CUDA_SIM_GPUS", 4);
    suite.add("four-gpus", &["openmpi4"], four_gpus);
    suite.variants(
        "all",
        &["mpich4"],
        &[Variant::Mps, Variant::Stage],
        all.clone(),
    );
    let unordered = all
        .env("TEST_PART", "busy_blocking_stream")
        .env("MPISTAGE_STREAM_ORDER", "off");
    suite.add("busy-blocking-stream", &["mpich4"], unordered);

    // Each rank passes MPI sixteen pinned buffers.
    let host_traffic =
        listing_calls(Job::new("ring.c").args(["pinned", "1000"])).check(|outcome| {
            let calls = calls_made(&outcome.dir.path().join(LIST))?;
            let total: u64 = calls.values().map(|uses| uses.at_least).sum();
            ensure!(
                (1..32).contains(&total),
                "host messages made at least {total} driver calls"
            );
            Ok(())
        });
    suite.add("host-traffic", &["mpich4"], host_traffic);

    let gpus = Job::new("survive.c").ranks(3).env("CUDA_SIM_GPUS", 3);
    suite.add(
        "gpus/peer-access",
        DEBIAN,
        gpus.clone().takes(Route::ExpressDevice),
    );
    let apart = gpus.clone().env("CUDA_SIM_PEER_ACCESS", 0).may_log();
    suite.add(
        "gpus/no-peer-access",
        DEBIAN,
        apart.clone().takes(Route::ExpressHost),
    );
    suite.add(
        "gpus/one-visible",
        DEBIAN,
        gpus.args(["own-gpu"]).may_log().takes(Route::Express),
    );
    // Two ranks share a GPU, and the third is out of their reach.
    suite.add(
        "gpus/mixed",
        &["openmpi4"],
        apart.env("CUDA_SIM_GPUS", 2).takes(Route::Express),
    );

    suite.custom("side-by-side", DEBIAN, side_by_side);
}
