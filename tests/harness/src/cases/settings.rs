//! Settings, NVTX ranges and the C API, inside a job.

use crate::{DEBIAN, Job, On, Source, Suite, Variant};
use anyhow::ensure;

const ONE_MPI: On = &["openmpi4"];

pub fn cases(suite: &mut Suite) {
    bad_settings(suite);
    c_api(suite);
    suite.custom("nvtx", ONE_MPI, |mpi| {
        let tool = Source::shared("nvtx_tool.c").build(mpi)?;
        let job = Job::new("ring.c")
            .variant(Variant::Stage)
            .env("NVTX_INJECTION64_PATH", tool.display());
        for (setting, expected) in [("on", 32), ("off", 0)] {
            let outcome = job.clone().env("MPISTAGE_NVTX", setting).run(mpi)?;
            let ranges = outcome.stdout.matches("range: mpistage staged 100000\n");
            ensure!(ranges.count() == expected, "{outcome}");
        }
        Ok(())
    });
}

fn bad_settings(suite: &mut Suite) {
    let bad = Job::new("ring.c").env("MPISTAGE_PINNED_LIMIT", "lots");
    let line = "MPISTAGE_PINNED_LIMIT=\"lots\" cannot be read; allowed: a size";
    suite.add("bad-value", DEBIAN, bad.clone().fails().logs(line));
    let to_file = bad.clone().env("MPISTAGE_LOG_FILE", "log");
    suite.add("bad-value-log-file", ONE_MPI, to_file.fails().logs(line));

    let careless = bad
        .env("MPISTAGE_MDOE", "stage")
        .env("MPISTAGE_CONFIG", "/no/such/file");
    suite.add("bad-value-host", ONE_MPI, careless.clone().args(["host"]));
    let off = careless.env("MPISTAGE_MODE", " OFF").args(["pinned"]);
    suite.add("bad-value-off", ONE_MPI, off);

    let mistyped = Job::new("ring.c").env("MPISTAGE_MDOE", "stage");
    suite.add(
        "mistyped",
        ONE_MPI,
        mistyped.logs("did you mean MPISTAGE_MODE?"),
    );
}

fn c_api(suite: &mut Suite) {
    // Such a program loses weak symbols at link time, which is why the header uses none.
    let job = Job::of(Source::new("capi.c").flags(["-no-pie", "-fno-pic"]));
    let active = job.clone().args(["active"]).variant(Variant::Stage);
    suite.add("header/active", ONE_MPI, active.says("version 0."));
    let off = job.clone().args(["off"]).env("MPISTAGE_MODE", "off");
    suite.add("header/off", ONE_MPI, off);
    let absent = job.args(["absent"]).variant(Variant::Plain);
    suite.add("header/absent", ONE_MPI, absent);
}
