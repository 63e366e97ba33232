//! Host memory that is registered with the driver.

use std::ops::Range;
use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{CU_MEMHOSTREGISTER_DEVICEMAP, CU_MEMHOSTREGISTER_PORTABLE};
use rustix::mm::{self, MapFlags, ProtFlags};

use super::context::Entered;
use super::driver::{self, Error, Result};
use super::gpu::Gpu;

/// A registration, undone on drop.
pub struct Pin {
    gpu: Arc<Gpu>,
    address: usize,
}

impl Gpu {
    /// Registers `range` for every context, and maps it for kernels.
    pub fn pin(self: &Arc<Self>, range: Range<usize>) -> Result<Pin> {
        let _entered = self.enter()?;
        register(range.start, range.len())?;
        Ok(Pin {
            gpu: self.clone(),
            address: range.start,
        })
    }
}

impl Pin {
    /// False after a device reset, which undoes the registration.
    pub fn is_live(&self) -> bool {
        self.gpu.is_live()
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        if let Ok(entered) = self.gpu.enter() {
            unregister(self.address, &entered);
        }
    }
}

fn register(address: usize, bytes: usize) -> Result<()> {
    // SAFETY: the driver checks the range.
    unsafe {
        driver::cuMemHostRegister_v2(
            address,
            bytes,
            CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP,
        )
    }
}

fn unregister(address: usize, _: &Entered) {
    // SAFETY: the driver checks the address.
    let _ = unsafe { driver::cuMemHostUnregister(address) };
}

/// Zeroed pinned memory that stays readable after a reset, unlike the driver's own.
pub(super) struct Pages {
    address: usize,
    bytes: usize,
}

impl Pages {
    /// Registers in the current context.
    pub fn pinned(bytes: usize) -> Result<Pages> {
        // SAFETY: a new mapping. It is shared, so that no write after a `fork` moves a page from under the GPU.
        let mapped = unsafe {
            mm::mmap_anonymous(
                ptr::null_mut(),
                bytes,
                ProtFlags::READ | ProtFlags::WRITE,
                MapFlags::SHARED,
            )
        };
        let pages = Pages {
            address: mapped.map_err(|_| Error::Other("out of host memory"))? as usize,
            bytes,
        };
        register(pages.address, bytes)?;
        Ok(pages)
    }

    pub fn address(&self) -> usize {
        self.address
    }

    /// A plain drop is for pages whose context is gone.
    pub fn unpin(self, entered: &Entered) {
        unregister(self.address, entered);
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours.
        let _ = unsafe { mm::munmap(self.address as _, self.bytes) };
    }
}
