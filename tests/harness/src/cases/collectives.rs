//! Collective communication.

use crate::{ALL, DEBIAN, Job, Suite, Variant};

/// A multiple of the number of collectives, which take turns.
const ROUNDS: usize = 22 * 8;

fn random(ranks: usize, first_seed: usize, rounds: usize) -> Job {
    Job::new("collective_random.c")
        .ranks(ranks)
        .args([first_seed, rounds])
}

pub fn cases(suite: &mut Suite) {
    let shared_or_not = &[Variant::Auto, Variant::Mps];
    suite.everywhere("random/2", random(2, 0, 2 * ROUNDS));
    suite.add("random/1", DEBIAN, random(1, 1000, ROUNDS));
    for ranks in [3, 4] {
        let job = random(ranks, 1000 * ranks, ROUNDS);
        let name = format!("random/{ranks}");
        suite.variants(&name, &["openmpi4", "openmpi5"], shared_or_not, job.clone());
        suite.variants(&name, &["mpich5"], &[Variant::Partial], job);
    }
    suite.long(|suite| {
        for ranks in 1..=4 {
            let job = random(ranks, 100_000 * ranks, 20 * ROUNDS).timeout(1800);
            let variants = &[Variant::Auto, Variant::Mps, Variant::Stage];
            suite.variants(&format!("many/{ranks}"), ALL, variants, job);
        }
    });
}
