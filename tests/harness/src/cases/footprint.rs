//! What the library costs a process: nothing where it has no work, and bounded memory where it has.

use crate::{DEBIAN, Job, Mpi, Outcome, Route, Source, Suite, Variant, paths};
use anyhow::{Result, ensure};
use std::process::Command;

pub fn cases(suite: &mut Suite) {
    suite.custom("no-mpi", &["openmpi4"], |mpi| {
        let program = Source::new("bystander.c").build(mpi)?;
        let mut command = Command::new(program);
        let without = crate::run(&mut command, 10)?.success()?;
        command
            .env("LD_PRELOAD", paths::library())
            .env("MPISTAGE_LOG", "trace");
        same_output(&without, &crate::run(&mut command, 10)?.success()?)
    });
    suite.custom("no-cuda", DEBIAN, |mpi| {
        let job = Job::of(Source::new("bystander.c").flags(["-DWITH_MPI"])).no_pass_lines();
        same_output(
            &job.clone().variant(Variant::Without).run(mpi)?,
            &job.run(mpi)?,
        )
    });

    let variants = [Variant::Auto, Variant::Mps, Variant::Stage];
    suite.variants("memory", &["openmpi4"], &variants, Job::new("limits.c"));

    let soak = |messages: usize| Job::new("soak.c").args([messages]).takes(Route::Express);
    suite.variants("soak", DEBIAN, &variants, soak(10_000));
    // A staged send waits for its copy, so the simulated delay would be all that is measured.
    let pending = |most: usize| {
        Job::new("pending.c")
            .args([most])
            .env("CUDA_SIM_DELAY_US", 0)
    };
    suite.add("pending", &["mpich4"], pending(10_000));
    suite.custom("valgrind", &["openmpi4"], |mpi| {
        memcheck(
            mpi,
            Job::new("random.c").args([0, 15]).takes(Route::Express),
        )
    });

    suite.long(|suite| {
        let job = printing(soak(1_000_000).timeout(3600));
        suite.variants("million-soak", DEBIAN, &variants, job);
        suite.variants("pending", DEBIAN, &variants, printing(pending(100_000)));
        suite.custom("many-ranks", &["openmpi4"], memory_of_many_ranks);
        for (name, job) in [
            ("collectives", Job::new("collective_random.c").args([0, 44])),
            ("datatypes", Job::new("datatype_random.c").args([20, 0])),
            ("one-sided", Job::new("one_sided.c")),
            ("survive", Job::new("survive.c")),
        ] {
            suite.custom(&format!("valgrind/{name}"), &["openmpi4"], move |mpi| {
                memcheck(mpi, job.clone())
            });
        }
    });
}

fn printing(job: Job) -> Job {
    job.check(|outcome| {
        print!("\n{}", outcome.stdout);
        Ok(())
    })
}

/// In a ring, a rank has the same work whatever the size of the job.
fn memory_of_many_ranks(mpi: &Mpi) -> Result<()> {
    // In a longer ring, a rank can be all of its eight messages ahead of the next.
    const IN_FLIGHT: u64 = 8 << 17;
    let ring = |ranks| Job::new("ring.c").ranks(ranks).timeout(600).run(mpi);
    let (few, many) = (ring(2)?, ring(32)?);
    for pool in ["pinned", "pageable", "host_arena", "device_arena"] {
        let most = |outcome: &Outcome| -> Result<u64> {
            let peaks = outcome.figures(&format!("/peak_bytes/{pool}"))?;
            Ok(peaks.into_iter().max().unwrap_or(0))
        };
        let (few, many) = (most(&few)?, most(&many)?);
        ensure!(
            many <= few + IN_FLIGHT,
            "{pool}: {few} bytes with 2 ranks, {many} with 32"
        );
    }
    Ok(())
}

fn same_output(without: &Outcome, with: &Outcome) -> Result<()> {
    let sorted = |outcome: &Outcome| {
        let mut lines: Vec<_> = outcome
            .stdout
            .lines()
            .chain(outcome.stderr.lines())
            .map(String::from)
            .collect();
        lines.sort();
        lines
    };
    ensure!(without.says("Threads:"), "{without}");
    let (before, after) = (sorted(without), sorted(with));
    let changed: Vec<_> = after.iter().filter(|line| !before.contains(line)).collect();
    ensure!(
        before == after,
        "the library changed the process: {changed:?}"
    );
    Ok(())
}

/// MPI and its launcher have findings of their own, so only those made in the library's code count.
fn memcheck(mpi: &Mpi, job: Job) -> Result<()> {
    let valgrind = [
        "valgrind",
        "--fair-sched=yes",
        "--leak-check=full",
        "--show-leak-kinds=definite",
    ];
    let valgrind = valgrind.into_iter().chain([
        "--num-callers=30",
        "--fullpath-after=",
        "--log-file=valgrind-%p",
    ]);
    let job = job
        .env("CUDA_SIM_MEMORY", "1G")
        .wrapper(valgrind)
        .timeout(600);
    let outcome = job.run(mpi)?;
    let mut logs = 0;
    for entry in std::fs::read_dir(outcome.dir.path())? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with("valgrind-") {
            let log = std::fs::read_to_string(entry.path())?;
            ensure!(
                log.contains("ERROR SUMMARY"),
                "valgrind did not finish:\n{log}"
            );
            let findings: Vec<_> = log
                .split("== \n")
                .filter(|finding| is_ours(finding))
                .collect();
            ensure!(findings.is_empty(), "{}", findings.join("\n"));
            logs += 1;
        }
    }
    ensure!(logs == 2, "{logs} logs for two ranks");
    Ok(())
}

/// Whether the library is on a finding's stack with no frame of MPI above it.
fn is_ours(finding: &str) -> bool {
    let in_mpi = |frame: &str| {
        [
            "libmpi.so",
            "libopen-",
            "/openmpi/",
            "libpmix",
            "/ld-linux",
            "_dl_",
        ]
        .iter()
        .any(|name| frame.contains(name))
    };
    let frames = finding
        .lines()
        .filter(|line| line.contains(" at 0x") || line.contains(" by 0x"));
    // The simulated driver never frees a thread's stack of contexts.
    let is_drivers_leak =
        |frame: &str| finding.contains("definitely lost") && frame.contains("libcuda.so");
    let mut above_mpi = frames.take_while(|frame| !in_mpi(frame) && !is_drivers_leak(frame));
    let ours = |frame: &str| frame.contains("mpistage::") || frame.contains("libmpistage.so");
    // A bad address that MPI got from the library is the library's fault as well.
    above_mpi.any(ours)
        || finding.contains("Invalid ") && finding.lines().any(ours) && !finding.contains("_dl_")
}
