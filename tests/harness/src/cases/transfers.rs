//! The transfer layer without MPI, through `examples/transfers`, and the kernels' PTX through `ptxas`.

use crate::{Suite, paths, run};
use anyhow::{Result, ensure};
use std::fs;
use std::process::Command;

/// Thresholds so low that small messages take the paths of large ones.
const SMALL: &str = "--cases 60 --largest 200000 discard_from=1 bus_chunk_min=16384 piece_min=8192 \
                     host_chunk=4096 kernel_bus_bytes=32768 cpu_combine_bytes=4096";
const MPS: &str = "CUDA_SIM_MPS=1";

/// A name, the simulated driver's settings, and more arguments.
const MACHINES: &[(&str, &[&str], &str)] = &[
    ("time-sliced", &[], ""),
    ("mps", &[MPS], ""),
    ("readers-give-up", &[MPS], "patience_ns=0"),
    ("two-gpus", &["CUDA_SIM_GPUS=2"], "--alone --second-gpu 1"),
    (
        "two-shared-gpus",
        &["CUDA_SIM_GPUS=2", MPS],
        "--second-gpu 1",
    ),
    (
        "no-peer-access",
        &["CUDA_SIM_GPUS=2", "CUDA_SIM_PEER_ACCESS=0"],
        "--alone --second-gpu 1",
    ),
    ("oldest-driver", &["CUDA_SIM_VERSION=11040"], "--alone"),
    ("no-compiler", &[MPS, "CUDA_SIM_FAIL=cuModuleLoadData"], ""),
    (
        "launches-stop",
        &[MPS, "CUDA_SIM_FAIL=cuLaunchKernel@20"],
        "",
    ),
    (
        "no-stream-writes",
        &["CUDA_SIM_FAIL=cuStreamWriteValue64@20"],
        "",
    ),
    ("no-2d-copies", &["CUDA_SIM_FAIL=cuMemcpy2DAsync"], ""),
    ("one-copy-fails", &["CUDA_SIM_FAIL=cuMemcpyAsync@=9"], ""),
];

pub fn cases(suite: &mut Suite) {
    for (seed, &(name, settings, arguments)) in MACHINES.iter().enumerate() {
        suite.once(name, move || {
            let mut command = example();
            command.args(format!("check --seed {seed} {SMALL} {arguments}").split_whitespace());
            command.envs(
                settings
                    .iter()
                    .filter_map(|setting| setting.split_once('=')),
            );
            let outcome = run(&mut command, 120)?.success()?;
            ensure!(outcome.says("all transfers are right"));
            // A healthy machine needs no fallback.
            let faulty =
                name == "oldest-driver" || settings.iter().any(|setting| setting.contains("FAIL"));
            ensure!(faulty || outcome.log().is_empty(), "{}", outcome.stderr);
            Ok(())
        });
    }
    suite.once("kernels-assemble", kernels_assemble);
}

fn example() -> Command {
    let mut command = Command::new(paths::built().join("examples/transfers"));
    command.env("LD_LIBRARY_PATH", paths::sim());
    command
}

/// A kernel that spills is several times slower, so that is an error too.
fn kernels_assemble() -> Result<()> {
    let directory = tempfile::tempdir()?;
    run(example().arg("ptx").arg(directory.path()), 20)?.success()?;
    let mut assembled = 0;
    for entry in fs::read_dir(&directory)? {
        let path = entry?.path();
        // This ptxas makes no code for cards before sm_50.
        let oldest = ["sm_70", "sm_80"]
            .into_iter()
            .find(|target| path.to_string_lossy().contains(target));
        for card in [oldest.unwrap_or("sm_60"), "sm_90"] {
            let mut ptxas = Command::new(paths::installed("ptxas").join("bin/ptxas"));
            ptxas.args([
                "--warn-on-spills",
                "--warning-as-error",
                "-o",
                "/dev/null",
                "-arch",
                card,
            ]);
            run(ptxas.arg(&path), 60)?.success()?;
            assembled += 1;
        }
    }
    ensure!(assembled > 0, "no kernel was written");
    Ok(())
}
