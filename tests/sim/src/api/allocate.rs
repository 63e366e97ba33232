//! Plain, pitched, pool, managed and pinned memory, and host registration.

use super::Out;
use crate::driver::{device, lock};
use crate::error::*;
use crate::memory::{self, Allocation, Charge, Kind, MEMORY, PAGE};
use crate::queue;
use crate::settings::SETTINGS;
use crate::work::Work;

/// The alignment that the driver promises. Device memory gets no more than that.
pub const ALIGNMENT: usize = 256;

export!(
    fn cuMemGetInfo_v2(free: Out<usize>, total: Out<usize>) {
        free.set_if_wanted(memory::free_bytes(lock().current()?.1));
        total.set_if_wanted(SETTINGS.memory);
        Ok(())
    }
    fn cuMemAlloc_v2(out: Out<usize>, bytes: usize) {
        let (context, device) = allocating_context()?;
        out.set(on_device(Kind::Plain, bytes, device, context)?)
    }
    fn cuMemAllocPitch_v2(
        out: Out<usize>,
        pitch: Out<usize>,
        width: usize,
        height: usize,
        element: u32,
    ) {
        require(matches!(element, 4 | 8 | 16), INVALID_VALUE)?;
        let (context, device) = allocating_context()?;
        let padded = width.checked_next_multiple_of(512).ok_or(OUT_OF_MEMORY)?;
        pitch.set(padded)?;
        out.set(on_device(
            Kind::Plain,
            padded.saturating_mul(height),
            device,
            context,
        )?)
    }
    fn cuMemAllocManaged(out: Out<usize>, bytes: usize, flags: u32) {
        require(matches!(flags, 1 | 2), INVALID_VALUE)?;
        out.set(on_host(Kind::Managed, bytes)?)
    }
    fn cuMemFree_v2(address: usize) {
        free(address, &[Kind::Plain, Kind::Managed, Kind::Pool])
    }
    fn cuMemAllocHost_v2(out: Out<usize>, bytes: usize) {
        out.set(on_host(Kind::Pinned, bytes)?)
    }
    fn cuMemHostAlloc(out: Out<usize>, bytes: usize, _flags: u32) {
        out.set(on_host(Kind::Pinned, bytes)?)
    }
    fn cuMemFreeHost(address: usize) {
        free(address, &[Kind::Pinned])
    }
    fn cuMemHostRegister_v2(address: usize, bytes: usize, flags: u32) {
        let (context, device) = allocating_context()?;
        require(bytes > 0 && flags < 16, INVALID_VALUE)?;
        let range = address..address.checked_add(bytes).ok_or(INVALID_VALUE)?;
        let mut allocation = Allocation::new(Kind::Registered, range.clone(), device, context);
        let pages = allocation.pages();
        // SAFETY: this changes nothing; it fails where a page is not mapped.
        let mapped = unsafe { libc::msync(pages.start as _, pages.len(), libc::MS_ASYNC) } == 0;
        let mut memory = MEMORY.write();
        require(mapped && !memory.in_window(address), INVALID_VALUE)?;
        match memory.overlapping(range).map(|other| other.kind) {
            Some(Kind::Registered) => return Err(HOST_MEMORY_ALREADY_REGISTERED),
            Some(_) => return Err(INVALID_VALUE),
            None => allocation.charge = Some(Charge::pinned(pages.len())?),
        }
        memory.insert(allocation);
        Ok(())
    }
    fn cuMemHostUnregister(address: usize) {
        allocating_context()?;
        let freed = MEMORY.write().free(address, &[Kind::Registered]);
        freed.map_err(|_| HOST_MEMORY_NOT_REGISTERED)
    }
    fn cuMemHostGetDevicePointer_v2(out: Out<usize>, address: usize, flags: u32) {
        lock().current()?;
        let pinned = MEMORY
            .read()
            .find(address)
            .is_some_and(|found| found.kind.is_host());
        require(pinned && flags == 0, INVALID_VALUE)?;
        out.set(address)
    }
    fn cuMemAllocAsync(out: Out<usize>, bytes: usize, stream: usize) {
        let mut driver = lock();
        let stream = driver.stream(stream)?;
        let device = driver.contexts[&driver.streams[&stream].context].device;
        out.set(if bytes == 0 {
            0
        } else {
            on_device(Kind::Pool, bytes, device, 0)?
        })
    }
    fn cuMemAllocFromPoolAsync(out: Out<usize>, bytes: usize, pool: usize, stream: usize) {
        lock().stream(stream)?;
        out.set(on_device(Kind::Pool, bytes, pool_device(pool)?, 0)?)
    }
    fn cuMemFreeAsync(address: usize, stream: usize) {
        let mut driver = lock();
        let stream = driver.stream(stream)?;
        let found = MEMORY
            .read()
            .find(address)
            .map(|found| (found.range.start, found.kind));
        let freeable = matches!(found, Some((start, Kind::Pool | Kind::Plain)) if start == address);
        require(freeable, INVALID_VALUE)?;
        driver.submit(stream, Work::Free(address), None).map(drop)
    }
    fn cuDeviceGetDefaultMemPool(pool: Out<usize>, ordinal: i32) {
        pool.set(default_pool(device(ordinal)?))
    }
    /// Freed memory goes back at once, so there is nothing to trim.
    fn cuMemPoolTrimTo(pool: usize, _keep: usize) {
        pool_device(pool).map(drop)
    }
    /// Managed memory never moves.
    fn cuMemPrefetchAsync(address: usize, bytes: usize, _device: i32, stream: usize) {
        lock().stream(stream)?;
        let kind = MEMORY.read().span(address, bytes).map(|found| found.kind);
        require(kind == Some(Kind::Managed), INVALID_VALUE)
    }
);

pub fn default_pool(device: usize) -> usize {
    0x100 + device
}

fn pool_device(pool: usize) -> Result<usize> {
    device(pool.wrapping_sub(default_pool(0)) as i32).map_err(|_| INVALID_VALUE)
}

fn allocating_context() -> Result<(usize, usize)> {
    let mut driver = lock();
    let current = driver.current()?;
    driver.unsafe_in_capture()?;
    Ok(current)
}

fn on_device(kind: Kind, bytes: usize, device: usize, context: usize) -> Result<usize> {
    require(bytes > 0, INVALID_VALUE)?;
    let charge = Charge::device(device, bytes)?;
    let mut memory = MEMORY.write();
    let pages = memory.reserve(ALIGNMENT + bytes)?;
    let start = pages.start + ALIGNMENT;
    memory::back(pages, None)?;
    let allocation = memory.insert(Allocation::new(kind, start..start + bytes, device, context));
    allocation.charge = Some(charge);
    allocation.spoil();
    Ok(start)
}

fn on_host(kind: Kind, bytes: usize) -> Result<usize> {
    let (context, device) = allocating_context()?;
    require(bytes > 0, INVALID_VALUE)?;
    let pages = bytes.checked_next_multiple_of(PAGE).ok_or(OUT_OF_MEMORY)?;
    let charge = kind.is_host().then(|| Charge::pinned(pages)).transpose()?;
    let mut memory = MEMORY.write();
    let allocation = memory.insert(Allocation::new(
        kind,
        memory::map_host(bytes)?,
        device,
        context,
    ));
    allocation.charge = charge;
    allocation.spoil();
    Ok(allocation.range.start)
}

/// Waits for the owning context first, as the driver does.
pub fn free(address: usize, kinds: &[Kind]) -> Result {
    allocating_context()?;
    if address == 0 {
        return Ok(());
    }
    let owner = MEMORY.read().find(address).ok_or(INVALID_VALUE)?.context;
    if owner != 0 {
        queue::wait_for_context(&mut lock(), owner)?;
    }
    MEMORY.write().free(address, kinds)
}
