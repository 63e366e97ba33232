//! The doubles in `tests/doubles`, and proof that each is broken in its own way and no other.

use crate::{DEBIAN, Job, Source, Suite, Variant, paths};

pub fn broken_mpi() -> Source {
    Source::shared("tests/doubles/broken_mpi.c")
}

pub fn verbs() -> Source {
    let versions = paths::root().join("tests/doubles/libibverbs.map");
    Source::shared("tests/doubles/libibverbs.c").flags([
        "-Wl,-soname,libibverbs.so.1".to_owned(),
        format!("-Wl,--version-script={}", versions.display()),
    ])
}

pub fn failing_system() -> Source {
    Source::shared("tests/doubles/failing_system.c")
}

/// The job over an MPI that claims CUDA support and has these faults.
pub fn over_broken_mpi(job: Job, faults: &str) -> Job {
    job.preload_after(broken_mpi())
        .env("BROKEN_MPI", faults)
        .sim_only()
}

pub fn cases(suite: &mut Suite) {
    let alone = |part: &str, faults| {
        over_broken_mpi(Job::new("failures.c").args([part]), faults).variant(Variant::Without)
    };
    // The group `failures` shows that these go wrong once the fault is on.
    suite.custom("healthy", DEBIAN, move |mpi| {
        ["early_return", "hang", "registration", "scatter"]
            .into_iter()
            .try_for_each(|part| alone(part, "").run(mpi).map(drop))
    });
    let early_send = alone("early_return", "early-send")
        .fails()
        .says("FAIL rank 1")
        .says("wrong bytes");
    suite.add("early-send", &["openmpi4"], early_send);

    for (setting, pinned) in [
        ("pinned", "pinned: EFAULT"),
        ("healthy", "pinned: registered"),
    ] {
        let job = Job::new("tests/doubles/check_verbs.c")
            .singleton()
            .variant(Variant::Without)
            .preload_after(verbs())
            .env("BROKEN_VERBS", setting)
            .no_pass_lines();
        suite.add(
            &format!("verbs-{setting}"),
            &["mpich4"],
            job.says("host: registered").says(pinned),
        );
    }
}
