//! From the buffer, count and datatype of an MPI call to a region.

use std::ops::Range;
use std::sync::Arc;

use super::cache::{self, Known};
use super::homes::{self, RESERVATION};
use super::{Home, Layout, Overflow, Region, Twin};
use crate::abi::{Error, Handle, Mpi, Result};
use crate::cuda::{self, Memory};

/// The packed bytes of one element, or `None` for an invalid type.
#[inline]
pub fn size(mpi: &Mpi, datatype: Handle) -> Option<usize> {
    Some(cache::known(mpi, datatype).ok()?.facts.size)
}

#[inline]
pub fn is_predefined(mpi: &Mpi, datatype: Handle) -> bool {
    cache::known(mpi, datatype).is_ok_and(|known| known.predefined)
}

/// A committed type with the same signature and size, and no gaps. It outlives `datatype`, so it
/// is `datatype` itself only if that is predefined.
#[inline]
pub fn packed_twin(mpi: &Mpi, datatype: Handle) -> Result<Twin> {
    let known = cache::known(mpi, datatype)?;
    if known.is_plain() {
        return Ok(Twin::predefined(datatype));
    }
    known.twin(mpi)
}

/// A device's memory if any part of the buffer is on a device. Host memory for an empty buffer
/// and for invalid arguments, which are MPI's to report.
#[inline]
pub fn locate(mpi: &Mpi, address: usize, count: i64, datatype: Handle) -> Memory {
    if count <= 0 {
        return Memory::HOST;
    }
    if cache::named(datatype).is_some() {
        return cuda::classify(address);
    }
    if !cuda::in_use() {
        return Memory::HOST;
    }
    match cache::known(mpi, datatype) {
        Ok(known) if known.facts.size > 0 => locate_derived(mpi, address, count, &known),
        _ => Memory::HOST,
    }
}

fn locate_derived(mpi: &Mpi, address: usize, count: i64, known: &Known) -> Memory {
    let classify = |offset: isize| cuda::classify(address.wrapping_add_signed(offset));
    let (bounds, extent) = (&known.facts.true_bounds, known.facts.extent);
    let reach = (count as isize - 1).wrapping_mul(extent);
    let lowest = classify(bounds.start.wrapping_add(reach.min(0)));
    if lowest.on_device() {
        return lowest;
    }
    let highest = classify(bounds.end.wrapping_add(reach.max(0)).wrapping_sub(1));
    if highest.on_device() {
        return highest;
    }
    // Only addresses of separate variables can put device memory between two ends on the host.
    if bounds.len() >= RESERVATION && (address == 0 || known.facts.may_join_variables(mpi)) {
        let probes = known.probes(mpi).unwrap_or_default();
        if let Some(memory) = probes
            .iter()
            .map(|&at| classify(at))
            .find(|m| m.on_device())
        {
            return memory;
        }
    }
    lowest
}

/// The bytes that a buffer argument names. `memory` is what [`locate`] said of it. The region
/// stays valid when the type is freed.
#[inline]
pub fn describe(
    mpi: &Mpi,
    address: usize,
    count: i64,
    datatype: Handle,
    memory: Memory,
) -> Result<Region> {
    let known = cache::known(mpi, datatype)?;
    let count = usize::try_from(count).map_err(|_| Error::Class(mpi.numbers.err_count))?;
    let bytes = count.checked_mul(known.facts.size).ok_or(Overflow)?;
    if known.is_plain() || bytes == 0 {
        return Ok(Region::contiguous(address, bytes, memory));
    }
    let layout = &known.decoded(mpi)?.layout;
    if known.predefined || !memory.on_device() {
        return Ok(Region::of(address, count, layout, memory)?);
    }
    Ok(surveyed(address, count, layout)?)
}

/// The region of a derived type that has a part on a device, and may have others anywhere.
fn surveyed(
    address: usize,
    count: usize,
    layout: &Arc<Layout>,
) -> std::result::Result<Region, Overflow> {
    let shape = layout.elements(count)?;
    let (allocations, on_host) = homes::survey(&shape, address, device_allocation);
    match (&allocations[..], on_host) {
        ([], _) => return Region::of(address, count, layout, Memory::HOST),
        ([_], false) => {
            // MPI's bounds, which `locate` went by, may lie in another allocation than the data.
            let first = address.wrapping_add_signed(shape.offset);
            return Region::of(address, count, layout, cuda::classify(first));
        }
        _ => {}
    }
    let home = |addresses: Range<usize>| Home {
        memory: cuda::classify(addresses.start),
        addresses,
    };
    let homes: Vec<Home> = allocations.into_iter().map(home).collect();
    Ok(Region::scattered(address, shape, homes, on_host))
}

fn device_allocation(address: usize) -> Option<Range<usize>> {
    // Device memory whose range the driver does not tell must still not pass for the host's.
    let block = address - address % RESERVATION;
    let range = || cuda::allocation(address).unwrap_or(block..block + RESERVATION);
    cuda::classify(address).on_device().then(range)
}
