//! Every constant of `src/abi` against each installed `mpi.h`.

use mpistage::abi::{Abi, Handle, Handles, Numbers};
use mpistage_harness::{ALL, Family, Mpi, run};
use std::ffi::CStr;
use std::process::Command;

/// The C expression that an entry of the tables stands for.
fn in_c(name: &str) -> String {
    match name {
        "handle_size" => "sizeof(MPI_Request)".into(),
        "status_size" => "sizeof(MPI_Status)".into(),
        "status_source_offset" => "offsetof(MPI_Status, MPI_SOURCE)".into(),
        _ => format!("MPI_{}", name.to_uppercase()),
    }
}

/// Open MPI's handles are the addresses of its variables.
fn variable_at(handle: Handle) -> String {
    // SAFETY: all zeros is a valid `Dl_info`, and `dladdr` only looks the address up.
    unsafe {
        let mut info = std::mem::zeroed();
        if libc::dladdr(handle.0 as _, &mut info) == 0 || info.dli_sname.is_null() {
            return "0".into();
        }
        format!("&{}", CStr::from_ptr(info.dli_sname).to_string_lossy())
    }
}

fn checks(abi: Abi) -> String {
    let numbers = Numbers::of(abi)
        .listing()
        .into_iter()
        .map(|(name, value)| (name, value.to_string()));
    let handles = Handles::of(abi)
        .listing()
        .into_iter()
        .map(|(name, handle)| match abi {
            Abi::OpenMpi => (name, variable_at(handle)),
            _ => (name, (handle.0 as isize).to_string()),
        });
    let check = |(name, value): (&str, String)| format!("SAME({}, {value});\n", in_c(name));
    numbers.chain(handles).map(check).collect()
}

#[test]
fn constants_agree_with_every_header() -> anyhow::Result<()> {
    let open_mpi = Mpi::named("openmpi4").library();
    let flags = libc::RTLD_LAZY | libc::RTLD_GLOBAL;
    // SAFETY: loading Open MPI starts nothing.
    let _loaded = unsafe { libloading::os::unix::Library::open(Some(open_mpi), flags) }?;
    let folder = tempfile::tempdir()?;
    let mut differences = String::new();
    for mpi in ALL.iter().copied().map(Mpi::named) {
        let abi = match mpi.family {
            _ if mpi.name == "abi" => Abi::Standard,
            Family::OpenMpi => Abi::OpenMpi,
            Family::Mpich => Abi::Mpich,
        };
        let source = format!(
            r#"#include <mpi.h>
            #include <stddef.h>
            #include <stdio.h>
            #define SAME(real, ours) if ((long)(real) != (long)(ours)) \
                printf("{}: %s is %ld, not %s\n", #real, (long)(real), #ours)
            int main(void) {{ {} }}"#,
            mpi.name,
            checks(abi)
        );
        std::fs::write(folder.path().join("check.c"), source)?;
        run(
            mpi.compiler("mpicc")
                .current_dir(&folder)
                .args(["check.c", "-o", "check"]),
            60,
        )?
        .success()?;
        let mut check = Command::new(folder.path().join("check"));
        differences += &run(check.env("LD_LIBRARY_PATH", mpi.lib_dir()), 60)?
            .success()?
            .stdout;
    }
    anyhow::ensure!(differences.is_empty(), "{differences}");
    Ok(())
}
