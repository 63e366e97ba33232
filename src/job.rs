//! The state of this process as a whole.

use crate::abi::Mpi;
use crate::config::{self, Mode};
use crate::report;
use once_cell::sync::OnceCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Whether the library handles calls at all. The first use sets up the log.
#[inline]
pub fn is_active() -> bool {
    static ACTIVE: OnceCell<bool> = OnceCell::new();
    *ACTIVE.get_or_init(|| {
        report::start();
        // After a bug nothing can be trusted, and ending the job is better than wrong data. The
        // hook is this library's alone, since it carries its own copy of Rust's runtime.
        std::panic::set_hook(Box::new(|panic| {
            log::error!("internal error, please report it: {panic}");
            std::process::abort()
        }));
        config::get().mode != Mode::Off
    })
}

static MET_DEVICE: AtomicBool = AtomicBool::new(false);

/// Called for each device buffer. A setting that cannot be read ends the job at the first.
#[inline]
pub fn admit_device_buffer(mpi: &Mpi) {
    if !MET_DEVICE.load(Relaxed) {
        if let Err(fault) = config::check() {
            log::error!("{fault}");
            mpi.abort();
        }
        MET_DEVICE.store(true, Relaxed);
    }
}
