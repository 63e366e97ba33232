//! The simulated driver itself. Its PTX interpreter has unit tests.

use crate::{Job, Suite, Variant};

pub fn cases(suite: &mut Suite) {
    let check = Job::new("tests/sim/check_driver.c")
        .variant(Variant::Without)
        .env("CUDA_SIM_GPUS", 2);
    let late = check
        .clone()
        .env("CUDA_SIM_DELAY_US", 600_000_000)
        .env("CUDA_SIM_MEMORY", "64M");
    suite.add("late", &["mpich4"], late);
    let prompt = check
        .clone()
        .args(["prompt"])
        .env("CUDA_SIM_PEER_ACCESS", 0)
        .env("CUDA_SIM_FAIL", "cuEventCreate@=2, cuEventQuery@3:600");
    suite.add("prompt", &["mpich4"], prompt);
    suite.add(
        "stale",
        &["mpich4"],
        check.args(["stale"]).fails().says("lost in a reset"),
    );
}
