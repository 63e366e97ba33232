//! Moving regions that have a layout. No engine writes to a layout's gaps.

mod cost;
mod device;
mod host;
mod mixed;
mod rectangles;
mod table;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use table::forget_tables;

use self::device::{Direction, Job};
use crate::cuda::{Buffer, Gpu, Memory, Queue, Result};
use crate::layout::Region;
use crate::transfer::{self, Transfer};

/// Larger pinned buffers are not kept for reuse, and pinning takes longer than a pageable copy.
const MOST_PINNED_BYTES: usize = 32 << 20;

/// Between any two memories. At least one side has a layout.
pub fn copy(from: &Region, to: &Region) -> Result<Transfer> {
    if from.bytes == 0 {
        return Ok(Transfer::done());
    }
    if !from.memory.on_device() && !to.memory.on_device() {
        host::copy(from, to);
        return Ok(Transfer::done());
    }
    let (direction, region, other) = match from.memory.on_device() {
        true if from.layout.is_some() || !to.memory.on_device() => (Direction::Pack, from, to),
        _ => (Direction::Unpack, to, from),
    };
    let gpu = Gpu::of(region.memory)?;
    let on_host = !other.memory.on_device();
    let on_one_gpu = gpu.reaches(other.memory) && !on_host && !from.is_mixed() && !to.is_mixed();
    if other.layout.is_some() || !(on_host || on_one_gpu) {
        let scratch = on_one_gpu.then(|| Bounce::on_device(&gpu, from.bytes).ok());
        let bounce = scratch
            .flatten()
            .unwrap_or_else(|| Bounce::on_host(&gpu, from.bytes));
        let to = to.clone();
        let first = transfer::copy(from, &bounce.region)?;
        return Ok(first.then(move || Ok(transfer::copy(&bounce.region, &to)?.keeping(bounce))));
    }
    match direction {
        Direction::Pack if region.is_mixed() => mixed::gather(from, to),
        Direction::Unpack if region.is_mixed() => mixed::scatter(from, to),
        _ => Job::new(direction, region, other).start(&gpu),
    }
}

/// Adds to the queue the whole of packing a device region into a contiguous one. False if that
/// needs, or is faster with, a later step on the host: then use [`copy`].
pub fn enqueue(queue: &mut Queue, from: &Region, to: &Region) -> Result<bool> {
    if from.is_mixed() {
        return Ok(false);
    }
    Ok(from.bytes == 0 || Job::new(Direction::Pack, from, to).enqueue(queue)?)
}

/// Contiguous memory that a message passes through.
struct Bounce {
    region: Region,
    _storage: Box<dyn Send + Sync>,
}

impl Bounce {
    fn of(buffer: Buffer, bytes: usize) -> Bounce {
        Bounce {
            region: Region::contiguous(buffer.address(), bytes, buffer.memory()),
            _storage: Box::new(buffer),
        }
    }

    fn on_device(gpu: &Arc<Gpu>, bytes: usize) -> Result<Bounce> {
        Ok(Bounce::of(gpu.scratch(bytes)?, bytes))
    }

    fn on_host(gpu: &Arc<Gpu>, bytes: usize) -> Bounce {
        match (bytes <= MOST_PINNED_BYTES).then(|| gpu.pinned(bytes)) {
            Some(Ok(buffer)) => Bounce::of(buffer, bytes),
            _ => Bounce::pageable(bytes),
        }
    }

    fn pageable(bytes: usize) -> Bounce {
        let mut storage = Vec::<u8>::with_capacity(bytes);
        Bounce {
            region: Region::contiguous(storage.as_mut_ptr() as usize, bytes, Memory::HOST),
            _storage: Box::new(storage),
        }
    }
}
