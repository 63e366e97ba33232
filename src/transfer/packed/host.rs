//! Packing by the CPU.

use std::ops::Range;
use std::ptr::copy_nonoverlapping;

use crate::layout::Region;

/// Both addresses are in host regions of a transfer.
#[inline(always)]
pub(super) fn copy_run(to: usize, from: usize, bytes: usize) {
    let (to, from) = (to as *mut u8, from as *const u8);
    // SAFETY: a transfer's regions are valid while it runs, and MPI forbids them to overlap.
    unsafe {
        // A constant length is a load and a store, and not a call.
        match bytes {
            4 => copy_nonoverlapping(from, to, 4),
            8 => copy_nonoverlapping(from, to, 8),
            16 => copy_nonoverlapping(from, to, 16),
            _ => copy_nonoverlapping(from, to, bytes),
        }
    }
}

/// Between two host regions.
pub fn copy(from: &Region, to: &Region) {
    if to.layout.is_none() {
        return gather(from, 0..from.bytes, to.address);
    }
    if from.layout.is_none() {
        return scatter(from.address, to, 0..to.bytes);
    }
    const CHUNK: usize = 64 << 10;
    let mut chunk = vec![0u8; CHUNK.min(from.bytes)];
    for start in (0..from.bytes).step_by(CHUNK) {
        let range = start..from.bytes.min(start + CHUNK);
        gather(from, range.clone(), chunk.as_mut_ptr() as usize);
        scatter(chunk.as_ptr() as usize, to, range);
    }
}

/// Copies the packed bytes `range` of a host region to the address `to`.
fn gather(from: &Region, range: Range<usize>, mut to: usize) {
    from.walk(range, |address, bytes| {
        copy_run(to, address, bytes);
        to += bytes;
    });
}

/// Fills the packed bytes `range` of a host region from the address `from`.
fn scatter(mut from: usize, to: &Region, range: Range<usize>) {
    to.walk(range, |address, bytes| {
        copy_run(address, from, bytes);
        from += bytes;
    });
}
