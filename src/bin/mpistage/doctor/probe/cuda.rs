//! A probe's own use of the driver, as an application would have it.
//!
//! Its copies use a non-blocking stream and wait for that alone, so they never finish work that the
//! MPI has left pending.

use std::cell::Cell;
use std::fmt;

use anyhow::{Context, Result, ensure};
use cudarc::driver::sys::*;
use mpistage::route::DeviceKind;

use crate::driver::cu;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    Host,
    AllocatedPinned,
    RegisteredPinned,
    On(DeviceKind),
}

pub const DEVICE: Place = Place::On(DeviceKind::Device);

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Host => f.write_str("host"),
            Self::AllocatedPinned | Self::RegisteredPinned => f.write_str("pinned"),
            Self::On(kind) => kind.fmt(f),
        }
    }
}

/// It is the machine's failure, not the MPI's.
#[derive(Debug, thiserror::Error)]
#[error("cannot allocate {0} memory")]
pub struct NoMemory(Place);

pub struct Gpu {
    pub ordinal: i32,
    pub count: usize,
    context: Cell<usize>,
    stream: Cell<usize>,
}

impl Gpu {
    /// `choose` gets the number of GPUs.
    pub fn start(choose: impl FnOnce(usize) -> usize) -> Result<Self> {
        let mut count = 0i32;
        cu!(cuInit(0))?;
        cu!(cuDeviceGetCount(&mut count))?;
        ensure!(count > 0, "the driver sees no GPU");
        let gpu = Self {
            ordinal: choose(count as usize) as i32,
            count: count as usize,
            context: Cell::new(0),
            stream: Cell::new(0),
        };
        gpu.open().map(|()| gpu)
    }

    fn open(&self) -> Result<()> {
        let (context, stream) = (self.context.as_ptr(), self.stream.as_ptr());
        cu!(cuDevicePrimaryCtxRetain(context, self.ordinal))?;
        cu!(cuCtxSetCurrent(self.context.get()))?;
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as i32;
        cu!(cuStreamCreate(stream, flags))
    }

    pub fn reset(&self) -> Result<()> {
        cu!(cuDevicePrimaryCtxReset_v2(self.ordinal))?;
        self.open()
    }

    pub fn without_context(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        cu!(cuCtxSetCurrent(0))?;
        work()?;
        cu!(cuCtxSetCurrent(self.context.get()))
    }

    pub fn free_bytes(&self) -> Result<usize> {
        let (mut free, mut total) = (0usize, 0usize);
        cu!(cuMemGetInfo_v2(&mut free, &mut total)).map(|()| free)
    }

    /// Never freed unless a probe says so: an MPI that mishandles a freed address would fail them all.
    pub fn buffer(&self, place: Place, bytes: usize) -> Result<Buffer<'_>> {
        Ok(Buffer {
            address: self.allocate(place, bytes).context(NoMemory(place))?,
            place,
            gpu: self,
        })
    }

    fn allocate(&self, place: Place, bytes: usize) -> Result<usize> {
        const LARGEST_PAGE: usize = 64 << 10;
        let mut address = 0usize;
        match place {
            Place::Host | Place::RegisteredPinned => {
                let spare = Vec::leak(vec![0u8; bytes + 2 * LARGEST_PAGE]);
                address = (spare.as_mut_ptr() as usize).next_multiple_of(LARGEST_PAGE);
                if place == Place::RegisteredPinned {
                    let pages = bytes.next_multiple_of(LARGEST_PAGE);
                    cu!(cuMemHostRegister_v2(address, pages, 0))?;
                }
            }
            Place::AllocatedPinned => cu!(cuMemHostAlloc(&mut address, bytes, 0))?,
            Place::On(DeviceKind::Device) => cu!(cuMemAlloc_v2(&mut address, bytes))?,
            Place::On(DeviceKind::Managed) => {
                let flags = CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as i32;
                cu!(cuMemAllocManaged(&mut address, bytes, flags))?
            }
            Place::On(DeviceKind::Pool) => {
                cu!(cuMemAllocAsync(&mut address, bytes, self.stream.get()))?;
                cu!(cuStreamSynchronize(self.stream.get()))?
            }
            Place::On(DeviceKind::Vmm) => address = self.map_chunks(bytes)?,
        }
        Ok(address)
    }

    /// In the smallest chunks, so that a large message spans several.
    fn map_chunks(&self, bytes: usize) -> Result<usize> {
        // SAFETY: zero is valid for both, and stands for no special request.
        let (mut properties, mut access): (CUmemAllocationProp, CUmemAccessDesc) =
            unsafe { std::mem::zeroed() };
        properties.type_ = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.location.type_ = CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        properties.location.id = self.ordinal;
        access.location = properties.location;
        access.flags = CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;

        let (mut chunk, mut address, properties) = (0usize, 0usize, &raw const properties);
        cu!(cuMemGetAllocationGranularity(&mut chunk, properties, 0))?;
        let bytes = bytes.next_multiple_of(chunk);
        cu!(cuMemAddressReserve(&mut address, bytes, 0, 0, 0))?;
        for offset in (0..bytes).step_by(chunk) {
            let mut handle = 0usize;
            cu!(cuMemCreate(&mut handle, chunk, properties, 0))?;
            cu!(cuMemMap(address + offset, chunk, 0, handle, 0))?;
        }
        cu!(cuMemSetAccess(address, bytes, &mut access, 1)).map(|()| address)
    }
}

#[derive(Clone, Copy)]
pub struct Buffer<'a> {
    pub address: usize,
    pub place: Place,
    gpu: &'a Gpu,
}

impl Buffer<'_> {
    fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        if let Place::On(_) = self.place {
            let stream = self.gpu.stream.get();
            cu!(cuMemcpyAsync(to, from, bytes, stream))?;
            return cu!(cuStreamSynchronize(stream));
        }
        // SAFETY: a slice and a buffer, which the probe has made large enough.
        unsafe { std::ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes) };
        Ok(())
    }

    pub fn write<T: Copy>(&self, values: &[T]) -> Result<()> {
        self.copy(self.address, values.as_ptr() as usize, size_of_val(values))
    }

    /// Fails unless the buffer begins with these values.
    pub fn expect<T: Copy + Default + PartialEq>(&self, wanted: &[T]) -> Result<()> {
        let mut found = vec![T::default(); wanted.len()];
        let bytes = size_of_val(wanted);
        self.copy(found.as_mut_ptr() as usize, self.address, bytes)?;
        ensure!(found == wanted, "wrong data");
        Ok(())
    }

    pub fn skip(&self, bytes: usize) -> Self {
        Self {
            address: self.address + bytes,
            ..*self
        }
    }

    /// For plain device memory.
    pub fn free(self) -> Result<()> {
        cu!(cuMemFree_v2(self.address))
    }
}
