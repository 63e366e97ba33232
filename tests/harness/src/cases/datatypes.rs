//! Derived datatypes.

use crate::{ALL, DEBIAN, Job, Outcome, Route, Suite, Variant};
use anyhow::{Result, ensure};

fn random(rounds: usize, first_seed: usize) -> Job {
    Job::new("datatype_random.c").args([rounds, first_seed])
}

fn part(name: &str) -> Job {
    Job::new("datatype.c").env("TEST_PART", name)
}

pub fn cases(suite: &mut Suite) {
    suite.everywhere("random", random(150, 0).takes(Route::Express));
    suite.everywhere("special", Job::new("datatype.c").takes(Route::Express));
    let both_routes = &[Variant::Auto, Variant::Stage];
    suite.variants("scatter", DEBIAN, both_routes, part("scatter"));
    suite.add(
        "past_the_limit",
        ALL,
        part("past_the_limit").logs("nested more than 256 levels"),
    );

    for name in ["rows", "faces", "scatter"] {
        let counted = part(name)
            .singleton()
            .env("CUDA_SIM_CALLS", "calls")
            .env("CUDA_SIM_CALLER", "libmpistage");
        suite.add(
            &format!("few_copies/{name}"),
            &DEBIAN[..1],
            counted.check(few_copies),
        );
    }

    for (seed, (name, calls)) in [
        ("no_kernels", "cuModuleLoadData"),
        ("no_2d_copies", "cuMemcpy2DAsync"),
        ("plain_copies_only", "cuLaunchKernel,cuMemcpy2DAsync"),
        ("no_pinning", "cuMemHostRegister"),
    ]
    .into_iter()
    .enumerate()
    {
        let failing = |job: Job| {
            job.env("CUDA_SIM_FAIL", calls)
                .env("CUDA_SIM_CALLER", "libmpistage")
                .env("CUDA_SIM_DELAY_US", 0)
                .logs("CUDA_ERROR")
        };
        let on = &DEBIAN[..1];
        let variants = &[Variant::Auto, Variant::Mps];
        suite.variants(name, on, variants, failing(random(40, 1000 * (seed + 1))));
        if calls.contains("Kernel") {
            suite.add(
                &format!("{name}/allocations"),
                on,
                failing(part("allocations")),
            );
        }
    }

    suite.long(|suite| {
        let variants = [
            Variant::Auto,
            Variant::Mps,
            Variant::Stage,
            Variant::Partial,
        ];
        for (index, variant) in variants.into_iter().enumerate() {
            // By itself, Open MPI 5.0 sometimes unpacks misaligned doubles wrongly, and a rank
            // without the library has nothing else.
            let on = if variant == Variant::Partial {
                DEBIAN
            } else {
                ALL
            };
            suite.variants(
                "other_seeds",
                on,
                &[variant],
                random(600, 10_000 * (index + 1)),
            );
        }
        suite.variants(
            "huge_element",
            DEBIAN,
            both_routes,
            part("huge_element").timeout(600),
        );
    });
}

/// Each part moves tens of thousands of blocks.
fn few_copies(outcome: &Outcome) -> Result<()> {
    let calls = std::fs::read_to_string(outcome.dir.path().join("calls"))?;
    ensure!(
        calls.contains("cuMemcpy") || calls.contains("cuLaunchKernel"),
        "nothing was moved"
    );
    for line in calls.lines().filter(|line| line.starts_with("cuMemcpy")) {
        let count: usize = line.split(' ').nth(1).unwrap_or_default().parse()?;
        ensure!(count < 256, "too many copies: {line}");
    }
    Ok(())
}
