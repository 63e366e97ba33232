//! Device memory that ranks share. The application's own is never exported.

use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::sync::Arc;

use cudarc::driver::sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
use cudarc::driver::sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
use cudarc::driver::sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
use cudarc::driver::sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
use cudarc::driver::sys::{
    CUmemAccessDesc, CUmemAllocationHandleType, CUmemAllocationProp, CUmemLocation,
};
use rustix::io::{FdFlags, fcntl_setfd};

use super::driver::{self, Error, Result, output};
use super::gpu::Gpu;
use super::memory::{Kind, Memory, Witness};
use super::stream::Lane;

const DESCRIPTOR: CUmemAllocationHandleType =
    CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// Room for slots, followed by one 64-bit stamp for each `GRAIN` of it.
pub struct Segment {
    gpu: Arc<Gpu>,
    bytes: usize,
    remote: bool,
    handle: u64,
    /// Zero until it is reserved.
    address: usize,
    mapped_bytes: usize,
    witness: Option<Witness>,
}

impl Segment {
    /// Slots start at multiples of this.
    pub const GRAIN: usize = 4096;

    pub fn create(gpu: &Arc<Gpu>, bytes: usize) -> Result<Segment> {
        let mut queue = gpu.queue(Lane::Out)?;
        let mapped_bytes = mapped_bytes(gpu, bytes)?;
        // SAFETY: one output.
        let handle = output(|handle| unsafe {
            driver::cuMemCreate(handle, mapped_bytes, &properties(gpu), 0)
        })?;
        let segment = Segment::map(gpu, handle, bytes, mapped_bytes, false)?;
        queue.zero(segment.stamps(0), stamp_bytes(bytes))?;
        queue.finish()?.wait()?;
        Ok(segment)
    }

    /// Fails if `gpu` has no access to the owner's.
    pub fn open(
        gpu: &Arc<Gpu>,
        fd: BorrowedFd,
        bytes: usize,
        owner_uuid: [u8; 16],
    ) -> Result<Segment> {
        let _entered = gpu.enter()?;
        let mapped_bytes = mapped_bytes(gpu, bytes)?;
        // SAFETY: one output; the driver checks the descriptor.
        let handle = output(|handle| unsafe {
            driver::cuMemImportFromShareableHandle(handle, fd.as_raw_fd() as usize, DESCRIPTOR.0)
        })?;
        Segment::map(gpu, handle, bytes, mapped_bytes, owner_uuid != gpu.uuid())
    }

    fn map(
        gpu: &Arc<Gpu>,
        handle: u64,
        bytes: usize,
        mapped_bytes: usize,
        remote: bool,
    ) -> Result<Segment> {
        let mut segment = Segment {
            gpu: gpu.clone(),
            bytes,
            remote,
            handle,
            address: 0,
            mapped_bytes,
            witness: None,
        };
        let access = CUmemAccessDesc {
            location: location(gpu),
            flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
        };
        // SAFETY: the range is newly reserved, and `drop` undoes whatever has succeeded.
        unsafe {
            segment.address =
                output(|address| driver::cuMemAddressReserve(address, mapped_bytes, 0, 0, 0))?;
            driver::cuMemMap(segment.address, mapped_bytes, 0, handle, 0)?;
            driver::cuMemSetAccess(segment.address, mapped_bytes, &access, 1)?;
        }
        segment.witness = Witness::at(segment.address);
        Ok(segment)
    }

    pub fn export(&self) -> Result<OwnedFd> {
        let _entered = Gpu::of(self.memory())?.enter()?;
        // SAFETY: one output, a new descriptor that is ours to close.
        let fd = unsafe {
            OwnedFd::from_raw_fd(output(|fd| {
                driver::cuMemExportToShareableHandle(fd, self.handle, DESCRIPTOR.0, 0)
            })?)
        };
        // A child that inherited it would keep the memory allocated.
        let _ = fcntl_setfd(&fd, FdFlags::CLOEXEC);
        Ok(fd)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The memory belongs to no context, so it outlasts a device reset, but not the driver.
    pub fn is_live(&self) -> bool {
        self.gpu.is_live() || self.witness.is_some_and(Witness::is_allocated)
    }

    /// Whether the memory is on another card than the one that it is mapped for.
    pub fn is_remote(&self) -> bool {
        self.remote
    }

    /// As seen from the GPU that it is mapped for.
    pub fn memory(&self) -> Memory {
        let memory = self.gpu.memory();
        Memory {
            kind: Kind::Vmm,
            context: if self.gpu.is_live() {
                memory.context
            } else {
                0
            },
            ..memory
        }
    }

    pub fn address(&self, offset: usize) -> usize {
        self.address + offset
    }

    /// The address of the stamp for the grain at `offset`.
    pub fn stamps(&self, offset: usize) -> usize {
        self.address + self.bytes.next_multiple_of(Self::GRAIN) + stamp_bytes(offset)
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        if self.address != 0 && !self.is_live() {
            return;
        }
        let _entered = self.gpu.enter();
        // SAFETY: every transfer holds the segment until it has ended. These calls need no context.
        unsafe {
            if self.address != 0 {
                let _ = driver::cuMemUnmap(self.address, self.mapped_bytes);
                let _ = driver::cuMemAddressFree(self.address, self.mapped_bytes);
            }
            let _ = driver::cuMemRelease(self.handle);
        }
    }
}

fn stamp_bytes(bytes: usize) -> usize {
    bytes.div_ceil(Segment::GRAIN) * size_of::<u64>()
}

fn mapped_bytes(gpu: &Gpu, bytes: usize) -> Result<usize> {
    // SAFETY: one output.
    let granularity = output(|granularity| unsafe {
        driver::cuMemGetAllocationGranularity(
            granularity,
            &properties(gpu),
            CU_MEM_ALLOC_GRANULARITY_MINIMUM as u32,
        )
    })?;
    bytes
        .checked_next_multiple_of(Segment::GRAIN)
        .and_then(|room| {
            room.checked_add(stamp_bytes(bytes))?
                .checked_next_multiple_of(granularity)
        })
        .ok_or(Error::Other("a device segment of this size cannot exist"))
}

fn location(gpu: &Gpu) -> CUmemLocation {
    CUmemLocation {
        type_: CU_MEM_LOCATION_TYPE_DEVICE,
        id: gpu.device.ordinal,
    }
}

fn properties(gpu: &Gpu) -> CUmemAllocationProp {
    CUmemAllocationProp {
        type_: CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: DESCRIPTOR,
        location: location(gpu),
        win32HandleMetaData: std::ptr::null_mut(),
        // SAFETY: plain integers, all to be zero.
        allocFlags: unsafe { std::mem::zeroed() },
    }
}
