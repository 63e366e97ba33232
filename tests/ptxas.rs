//! NVIDIA's assembler accepts every kernel that the library can hand to a driver.

use mpistage::cuda::{kernels, ptx::Target};
use mpistage_harness::{paths, run};
use std::process::Command;

#[test]
fn every_kernel_assembles() -> anyhow::Result<()> {
    assert!(!kernels::ALL.is_empty());
    let folder = tempfile::tempdir()?;
    for kernel in kernels::ALL {
        for target in Target::ALL {
            let file = format!("{}-{}.ptx", kernel.name, target.name());
            std::fs::write(folder.path().join(&file), kernel.ptx(target))?;
            // This ptxas reads PTX for any target, but writes no code older than sm_50.
            let oldest = target.max(Target::Sm50).name();
            let newest = (target == Target::Sm80).then_some("sm_90");
            for card in [oldest].into_iter().chain(newest) {
                let mut ptxas = Command::new(paths::installed("ptxas").join("bin/ptxas"));
                ptxas
                    .current_dir(&folder)
                    .args(["--warning-as-error", "--gpu-name", card, &file]);
                run(&mut ptxas, 300)?.success()?;
            }
        }
    }
    Ok(())
}
