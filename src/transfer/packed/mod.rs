//! Moving regions that have a layout. No engine writes to a layout's gaps.

mod cost;
mod device;
mod host;
mod mixed;
mod rectangles;
mod table;
#[cfg(test)]
mod tests;

pub use table::forget_tables;

use self::device::{Direction, Job};
use super::bounce::Bounce;
use crate::cuda::{Gpu, Queue, Result};
use crate::layout::Region;
use crate::transfer::{self, Transfer};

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
