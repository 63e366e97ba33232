//! One-sided communication, files, packing and partitioned communication.

use crate::{ALL, DEBIAN, Job, Route, Suite, Variant};

pub fn cases(suite: &mut Suite) {
    let staged = |program| Job::new(program).takes(Route::Staged);
    let mut add = |name: &str, on, job: Job| {
        suite.variants(name, on, &[Variant::Auto], job.clone());
        suite.long(|suite| {
            let others = &[Variant::Mps, Variant::Stage, Variant::Plain];
            suite.variants(name, on, others, job);
        });
    };
    add("one-sided", ALL, staged("one_sided.c"));
    add("files", ALL, staged("files.c"));
    let partitioned = staged("partitioned.c");
    add(
        "partitioned",
        &["mpich4", "mpich5", "abi"],
        partitioned.clone(),
    );
    // A test pack's programs are built for Open MPI 4, which does not have it.
    add("partitioned", &["openmpi5"], partitioned.clone().sim_only());

    // This component reads the operand of MPI_NO_OP.
    let on_ucx = [
        ("OMPI_MCA_osc", "ucx"),
        ("OMPI_MCA_opal_common_ucx_tls", "any"),
        ("OMPI_MCA_opal_common_ucx_devices", "any"),
        ("UCX_TLS", "self,sm"),
    ];
    let set = |job: Job, (name, value)| job.env(name, value);
    let on_ucx = on_ucx.into_iter().fold(staged("one_sided.c"), set);
    suite.add("one-sided-on-ucx", &["openmpi5"], on_ucx.sim_only());

    let partial = &[Variant::Partial];
    suite.variants("one-sided", DEBIAN, partial, staged("one_sided.c"));
    suite.variants("files", DEBIAN, partial, staged("files.c"));
    suite.variants("partitioned", &["mpich5"], partial, partitioned);

    let too_short = "MPI_Unpack: 400 bytes do not fit at position 4";
    suite.add("packing", ALL, staged("packing.c").ranks(1).logs(too_short));
    let refused = "MPI_Win_attach: device memory cannot be attached";
    let attach = Job::new("one_sided.c").args(["attach"]).logs(refused);
    suite.add("dynamic-window", ALL, attach);
    let lacking = Job::new("lacking.c").singleton();
    let lacking = lacking.logs("this MPI does not have MPI_Psend_init");
    suite.add(
        "lacking",
        &["openmpi4"],
        lacking.logs("a count of 4294967304"),
    );
}
