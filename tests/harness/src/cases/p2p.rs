//! Point-to-point communication.

use crate::{ALL, DEBIAN, Job, Route, Suite, Variant};

pub fn cases(suite: &mut Suite) {
    let ring = Job::new("ring.c");
    suite.add(
        "crashes-without-the-library",
        ALL,
        ring.clone().variant(Variant::Without).sim_only().fails(),
    );
    suite.add("no-launcher", ALL, ring.singleton());

    let job = |file: &str| Job::new(file).takes(Route::Express);
    for name in ["send", "completion", "errors", "threads", "cuda"] {
        suite.everywhere(name, job(&format!("{name}.c")));
    }
    suite.everywhere("matching", job("matching.c").ranks(3));

    let late = |ending: &str| Job::new("late.c").args([ending]);
    suite.add("late-cuda", ALL, late("wait").takes(Route::Express));
    suite.add("late-cuda-freed", DEBIAN, late("free"));

    let turns = |expected: bool| {
        let logged = job("turns.c")
            .ranks(3)
            .env("MPISTAGE_LOG", "info")
            .may_log();
        logged.check(move |outcome| {
            let tried = outcome
                .log()
                .iter()
                .any(|line| line.contains("taking turns"));
            anyhow::ensure!(tried == expected, "turns tried: {tried}");
            Ok(())
        })
    };
    suite.add("turns", DEBIAN, turns(true).sim_only());
    suite.add(
        "no-turns-under-mps",
        &["mpich4"],
        turns(false).variant(Variant::Mps).sim_only(),
    );
    suite.add(
        "turns-off",
        &["mpich4"],
        turns(false).env("MPISTAGE_TAKE_TURNS", "off"),
    );
    suite.add("turns-on-any-card", &["openmpi4"], job("turns.c").ranks(3));

    let random =
        |first_seed: usize, programs: usize| job("random.c").ranks(4).args([first_seed, programs]);
    suite.everywhere("random", random(0, 45));
    let tight = random(1000, 45)
        .env("MPISTAGE_PINNED_LIMIT", "1M")
        .env("MPISTAGE_DEVICE_LIMIT", "2M")
        .may_log();
    suite.add(
        "random-with-full-pools",
        DEBIAN,
        tight.variant(Variant::Mps),
    );
    suite.long(|suite| {
        suite.variants(
            "many-random",
            ALL,
            &[Variant::Auto, Variant::Mps],
            random(10_000, 1500).timeout(1800),
        )
    });
}
