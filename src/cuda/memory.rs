//! What kind of memory an address is. Nothing is cached: addresses are reused after a free.

use std::num::NonZeroU64;
use std::ops::Range;

use cudarc::driver::sys::CUmemorytype::{CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST};
use cudarc::driver::sys::CUpointer_attribute::{self, *};

use super::context;
use super::driver::{self, Error, Result, code, output};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Host,
    Pinned,
    Device,
    /// From `cuMemAllocAsync`.
    Pool,
    /// Mapped with `cuMemMap`.
    Vmm,
    Managed,
}

/// Equal for all allocations of one kind in one context.
#[derive(Clone, Copy, Debug, Eq)]
pub struct Memory {
    pub kind: Kind,
    pub(super) device: i32,
    /// Zero stands for the device's primary context.
    pub(super) context: usize,
    /// What was classified, if that can die with its context.
    pub(super) witness: Option<Witness>,
}

impl PartialEq for Memory {
    fn eq(&self, other: &Memory) -> bool {
        (self.kind, self.device, self.context) == (other.kind, other.device, other.context)
    }
}

/// An address, and the identity of the allocation that was there. No other allocation ever has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Witness {
    pub address: usize,
    id: NonZeroU64,
}

impl Witness {
    pub fn at(address: usize) -> Option<Witness> {
        let [id] = attributes(address, [CU_POINTER_ATTRIBUTE_BUFFER_ID]);
        NonZeroU64::new(id).map(|id| Witness { address, id })
    }

    pub fn is_allocated(self) -> bool {
        Witness::at(self.address) == Some(self)
    }
}

impl Memory {
    pub const HOST: Memory = Memory::on_host(Kind::Host);
    /// Host memory that the library has registered, over its whole range and for every context. The
    /// application's pinned memory never equals this: it may end before the buffer does.
    pub const PINNED: Memory = Memory::on_host(Kind::Pinned);

    const fn on_host(kind: Kind) -> Memory {
        Memory {
            kind,
            device: -1,
            context: 0,
            witness: None,
        }
    }

    #[inline]
    pub fn on_device(self) -> bool {
        !matches!(self.kind, Kind::Host | Kind::Pinned)
    }

    /// A reset frees a buffer under a pending request, and the next allocation gets its address.
    pub fn ensure_allocated(self) -> Result<()> {
        match self.witness {
            Some(witness) if !witness.is_allocated() => Err(Error::Other(
                "the buffer was freed, or its device reset, while a request used it",
            )),
            _ => Ok(()),
        }
    }

    /// The ordinal of the GPU that holds it.
    pub fn device(self) -> Option<i32> {
        self.on_device().then_some(self.device)
    }
}

#[inline]
pub fn classify(address: usize) -> Memory {
    if driver::is_loaded() {
        ask_driver(address)
    } else {
        Memory::HOST
    }
}

fn ask_driver(address: usize) -> Memory {
    let [memory_type, managed, device, context, id] = attributes(
        address,
        [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_IS_MANAGED,
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
            CU_POINTER_ATTRIBUTE_CONTEXT,
            CU_POINTER_ATTRIBUTE_BUFFER_ID,
        ],
    );
    // A managed pointer may name no device.
    let (device, context) = ((device as i32).max(0), context as usize);
    let kind = if managed != 0 {
        Kind::Managed
    } else if memory_type == CU_MEMORYTYPE_HOST as u64 {
        Kind::Pinned
    } else if memory_type != CU_MEMORYTYPE_DEVICE as u64 {
        return Memory::HOST;
    } else if context != 0 {
        Kind::Device
    } else if attributes(address, [CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE]) != [0] {
        Kind::Pool
    } else {
        Kind::Vmm
    };
    // Pool and VMM memory belongs to no context. The caller's is the one whose work must be waited for.
    let context = if context == 0 {
        context::current_on(device).unwrap_or(0)
    } else {
        context
    };
    let mortal = matches!(kind, Kind::Device | Kind::Managed);
    let witness = NonZeroU64::new(id)
        .filter(|_| mortal)
        .map(|id| Witness { address, id });
    Memory {
        kind,
        device,
        context,
        witness,
    }
}

/// Whether the driver is loaded and initialised.
pub fn in_use() -> bool {
    // SAFETY: one output.
    let count = || output(|count| unsafe { driver::cuDeviceGetCount(count) });
    driver::is_loaded() && !count().is_err_and(|error| rules_out_device_memory(&error))
}

/// After any other error a buffer may still be on a device.
fn rules_out_device_memory(error: &Error) -> bool {
    matches!(
        error.code(),
        Some(code::NOT_INITIALIZED | code::DEINITIALIZED | code::STUB_LIBRARY | code::NO_DEVICE)
    )
}

/// The allocation, or for VMM memory the reserved range, that holds `address`.
pub fn allocation(address: usize) -> Option<Range<usize>> {
    if !driver::is_loaded() {
        return None;
    }
    let [start, bytes] = attributes(
        address,
        [
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ],
    );
    Some(start as usize..(start + bytes) as usize).filter(|range| range.contains(&address))
}

/// Zero for what the driver does not know. Narrower values fill the low bytes.
fn attributes<const N: usize>(address: usize, wanted: [CUpointer_attribute; N]) -> [u64; N] {
    let wanted = wanted.map(|attribute| attribute as u32);
    let mut values = [0u64; N];
    let places = values.each_mut().map(std::ptr::from_mut);
    // SAFETY: each of these attributes fits in eight bytes.
    let result = unsafe {
        driver::cuPointerGetAttributes(N as u32, wanted.as_ptr(), places.as_ptr(), address)
    };
    match result {
        Ok(()) => values,
        Err(error) if rules_out_device_memory(&error) => [0; N],
        // A device pointer taken for host memory crashes MPI, so ask again in the other way.
        Err(_) => wanted.map(|attribute| {
            // SAFETY: as above.
            output(|value| unsafe { driver::cuPointerGetAttribute(value, attribute, address) })
                .unwrap_or(0)
        }),
    }
}
