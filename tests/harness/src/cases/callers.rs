//! The ways in which programs reach MPI: other languages, `dlopen`, profilers, sessions and spawned jobs.

use crate::{ALL, DEBIAN, Job, On, Route, Source, Suite, Variant, paths};

const WITH_FORTRAN: On = &["openmpi4", "mpich4", "openmpi5", "mpich5"];
/// conda-forge's MPICH has modules for a newer gfortran than Debian's.
const WITH_MODULES: On = &["openmpi4", "mpich4", "openmpi5"];
/// The others cannot spawn or open a port on the loopback interface alone.
const WITH_SPAWN: On = &["openmpi4", "abi"];
/// mpi4py's wheel does not know Debian's name for MPICH's library.
const WITH_WHEEL: On = &["openmpi4", "openmpi5", "mpich5"];
const WITH_SESSIONS: On = &["mpich4", "openmpi5", "mpich5", "abi"];
const AUTO_AND_STAGE: &[Variant] = &[Variant::Auto, Variant::Stage];

pub fn cases(suite: &mut Suite) {
    let mut add = |name: &str, on: On, job: Job| {
        suite.add(name, on, job.clone());
        suite.long(|suite| suite.variants(name, on, &[Variant::Plain], job));
    };
    for (binding, on) in [
        ("MPIF_H", WITH_FORTRAN),
        ("USE_MPI", WITH_MODULES),
        ("USE_MPI_F08", WITH_MODULES),
    ] {
        let program = Source::new("fortran.F90")
            .with("fortran_buffers.c")
            .flags([format!("-D{binding}")]);
        let name = format!("fortran-{}", binding.to_lowercase());
        add(&name, on, Job::of(program).takes(Route::Express).sim_only());
    }
    add("sessions", WITH_SESSIONS, Job::new("sessions.c").sim_only());
    add(
        "spawn",
        WITH_SPAWN,
        Job::new("spawn.c")
            .env("OMPI_MCA_btl", "self,tcp")
            .sim_only(),
    );
    add("attach", ALL, Job::new("attach.c"));
    add("above-2-gib", DEBIAN, Job::new("huge.c").timeout(600));
    suite.variants(
        "above-2-gib",
        &["mpich4"],
        &[Variant::Stage],
        Job::new("huge.c").timeout(600),
    );

    let profiled = Job::new("ring.c")
        .preload_before(Source::shared("profiler.c"))
        .takes(Route::Express);
    suite.add(
        "profiler",
        ALL,
        profiled.says("profile: Send 8, Isend 0, Irecv 8, Wait 8"),
    );

    suite.custom("dlopen", ALL, |mpi| {
        let plugin = Source::shared("ring.c").build(mpi)?;
        Job::new("opener.c")
            .args([plugin.display()])
            .takes(Route::Express)
            .run(mpi)
            .map(drop)
    });
    suite.custom("mpi4py", WITH_WHEEL, |mpi| {
        let python = paths::installed("python").join("bin/python");
        let script = paths::root().join("tests/programs/from_python.py");
        let job = Job::command([python.display(), script.display()]).takes(Route::Express);
        let job = job
            .env("MPI4PY_LIBMPI", mpi.library().display())
            .env("OPENBLAS_NUM_THREADS", 1);
        AUTO_AND_STAGE
            .iter()
            .try_for_each(|&variant| job.clone().variant(variant).run(mpi).map(drop))
    });

    suite.once("demo", || {
        let mut demo = std::process::Command::new(paths::root().join("demo/run"));
        let outcome = crate::run(demo.arg(paths::built()), 120)?.success()?;
        anyhow::ensure!(
            outcome.says("It crashed") && outcome.stdout.matches(", 0 wrong").count() == 2,
            "{outcome}"
        );
        Ok(())
    });
}
