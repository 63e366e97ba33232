//! Pointer attributes.

use super::allocate::default_pool;
use super::{Array, Out};
use crate::error::*;
use crate::memory::{Allocation, Kind, MEMORY, Memory};

const SYNC_MEMOPS: u32 = 6;
const DEVICE_ORDINAL: u32 = 9;
const INVALID_ORDINAL: i32 = -2;

export!(
    fn cuPointerGetAttribute(out: *mut u8, which: u32, address: usize) {
        let memory = MEMORY.read();
        let found = memory.find(address).ok_or(INVALID_VALUE)?;
        store(out, which, attribute(&memory, found, which, address))
    }
    /// Unlike the single form, it answers for memory that the driver does not know.
    fn cuPointerGetAttributes(count: u32, which: Array<u32>, outs: Array<*mut u8>, address: usize) {
        let memory = MEMORY.read();
        let found = memory.find(address);
        for (&which, &out) in which
            .get(count as usize)?
            .iter()
            .zip(outs.get(count as usize)?)
        {
            let value = match found {
                Some(found) => attribute(&memory, found, which, address),
                None if which == DEVICE_ORDINAL => INVALID_ORDINAL as usize,
                None => 0,
            };
            store(out, which, value)?;
        }
        Ok(())
    }
    fn cuPointerSetAttribute(_value: usize, which: u32, address: usize) {
        require(
            which == SYNC_MEMOPS && MEMORY.read().find(address).is_some(),
            INVALID_VALUE,
        )
    }
    /// Not in NVIDIA's driver. It lets a test double reach device memory as a network card does.
    fn cuSimHostAlias(alias: Out<usize>, address: usize) {
        let memory = MEMORY.read();
        let found = memory.find(address).filter(|found| !found.kind.is_host());
        alias.set(found.ok_or(INVALID_VALUE)?.backing(address))
    }
    fn cuMemGetAddressRange_v2(start: Out<usize>, bytes: Out<usize>, address: usize) {
        crate::driver::lock().current()?;
        let range = MEMORY.read().find(address).ok_or(NOT_FOUND)?.range.clone();
        start.set_if_wanted(range.start);
        bytes.set_if_wanted(range.len());
        Ok(())
    }
);

fn attribute(memory: &Memory, found: &Allocation, which: u32, address: usize) -> usize {
    let whole = || match memory.reservations.range(..=address).next_back() {
        Some((_, (reserved, _))) if found.kind == Kind::Vmm => reserved,
        _ => &found.range,
    };
    let exportable = || {
        found
            .physical
            .as_ref()
            .is_some_and(|physical| physical.exportable)
    };
    match which {
        1 => found.context,
        2 => 2 - usize::from(found.kind.is_host()), // memory type: host 1, device 2
        3 => address,                               // device pointer
        4 if !found.kind.in_window() => address,    // host pointer
        7 | 20 => found.id as usize,                // buffer and block id
        8 => (found.kind == Kind::Managed).into(),
        DEVICE_ORDINAL => found.device,
        10 => (found.kind == Kind::Plain).into(), // legacy IPC
        11 => whole().start,
        12 => whole().len(),
        13 => 1, // mapped
        14 => (found.kind == Kind::Vmm && exportable()).into(),
        16 => 3, // read and write
        17 if found.kind == Kind::Pool => default_pool(found.device),
        18 => found.range.len(),
        19 => found.range.start,
        _ => 0,
    }
}

fn store(out: *mut u8, which: u32, value: usize) -> Result {
    require(!out.is_null(), INVALID_VALUE)?;
    // SAFETY: the caller has room for the attribute's documented type.
    unsafe {
        match which {
            2 | 6 | 8..=10 | 13 | 15 | 16 => out.cast::<u32>().write_unaligned(value as u32),
            1 | 3 | 4 | 7 | 11 | 12 | 14 | 17..=20 => out.cast::<usize>().write_unaligned(value),
            _ => return Err(INVALID_VALUE),
        }
    }
    Ok(())
}
