//! Writing a message into a slot. Readers see it arrive with no further call in this process.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use slab::Slab;

use super::copy::{copy, copy_on_host, has_copy_engine, plan, stream_on_host};
use super::slot::Audience;
use super::{Place, Progress, Slot, Transfer, packed};
use crate::cuda::{Gpu, Lane, Memory, Result, tuning};
use crate::layout::Region;

/// Tries every engine before it gives an error, which the slot's readers then get too. From host
/// memory, the copy is made before this returns, and readers can follow it.
pub fn put(from: &Region, slot: &Slot) -> Result<Transfer> {
    let progress = slot.progress;
    progress.begin();
    let Some(mut transfer) = start(from, slot).inspect_err(|_| progress.fail())? else {
        return Ok(Transfer::done());
    };
    let bytes = from.bytes;
    let reading = Reading::register(from.span(), progress, bytes);
    // The GPU's last write to `progress` must not land after the next reset.
    let written = move || {
        Ok(transfer.poll().inspect_err(|_| progress.fail())? && progress.written(bytes)? == bytes)
    };
    Ok(Transfer::new(written).keeping((reading, slot.place.clone())))
}

/// `None` if the message is already there.
fn start(from: &Region, slot: &Slot) -> Result<Option<Transfer>> {
    let to = slot.region(0, from.bytes)?;
    if from.bytes == 0 {
        return Ok(None);
    }
    from.memory.ensure_allocated()?;
    if from.memory.on_device() && slot.progress_pinned {
        let gpu = Gpu::of(from.memory)?;
        // An engine that fails here is tried again below, where the error is reported.
        let started =
            by_mover(&gpu, from, &to, slot).or_else(|| by_stream(&gpu, from, &to, slot).ok()?);
        if started.is_some() {
            return Ok(started);
        }
    }
    if from.memory.on_device() || to.memory.on_device() || from.layout.is_some() {
        copy(from, &to)?.wait()?;
        slot.progress.publish(from.bytes);
    } else {
        let is_large = from.bytes >= tuning().stream_from;
        let copy_chunk = if is_large {
            stream_on_host
        } else {
            copy_on_host
        };
        for chunk in chunks(from.bytes, tuning().host_chunk) {
            copy_chunk(
                from.address + chunk.start,
                to.address + chunk.start,
                chunk.len(),
            );
            slot.progress.publish(chunk.end);
        }
    }
    Ok(None)
}

fn by_mover(gpu: &Arc<Gpu>, from: &Region, to: &Region, slot: &Slot) -> Option<Transfer> {
    let sliced = gpu.time_sliced();
    // A host place is chosen on a time-sliced card so that no kernel has to run.
    if sliced && !to.memory.on_device() {
        return None;
    }
    let (mut job, worth) = plan(gpu, from, to)?;
    job.notify = Some(slot.progress.ready.as_ptr() as usize);
    job.stamps = slot.stamps(0).filter(|_| !sliced);
    // The wider fence is slower, so it is kept for cards whose readers cannot be on the same one.
    let remote = matches!(&slot.place, Place::Device(segment, _) if segment.is_remote());
    let audience = if gpu.is_shared() && !remote {
        Audience::SameGpu
    } else {
        Audience::AnyGpu
    };
    job.system_scope |= matches!(audience, Audience::AnyGpu);
    let announce = || {
        if job.stamps.is_some() {
            slot.progress.announce_stamps(audience);
        }
    };
    gpu.submit(&job, worth, announce).map(Transfer::from)
}

fn by_stream(gpu: &Arc<Gpu>, from: &Region, to: &Region, slot: &Slot) -> Result<Option<Transfer>> {
    let mut queue = gpu.queue(Lane::Out)?;
    let ready = &slot.progress.ready;
    if from.layout.is_some() {
        let reachable = to.memory == Memory::PINNED || gpu.reaches(to.memory);
        if !(reachable && packed::enqueue(&mut queue, from, to)?) {
            return Ok(None);
        }
        queue.publish(ready, from.bytes as u64)?;
    } else if has_copy_engine(from.memory, to.memory) {
        let chunk_bytes = if to.memory.on_device() {
            from.bytes
        } else {
            bus_chunk(from.bytes)
        };
        for chunk in chunks(from.bytes, chunk_bytes) {
            queue.copy(
                to.address + chunk.start,
                from.address + chunk.start,
                chunk.len(),
            )?;
            queue.publish(ready, chunk.end as u64)?;
        }
    } else {
        return Ok(None);
    }
    Ok(Some(queue.finish()?.into()))
}

/// A reader starts on one chunk while the next crosses the bus.
fn bus_chunk(bytes: usize) -> usize {
    let tuning = tuning();
    let count = (bytes / tuning.bus_chunk_min)
        .clamp(1, tuning.bus_chunks)
        .max(bytes / tuning.bus_chunk_max);
    bytes.div_ceil(count).next_multiple_of(4096)
}

fn chunks(bytes: usize, chunk_bytes: usize) -> impl Iterator<Item = Range<usize>> {
    (0..bytes)
        .step_by(chunk_bytes)
        .map(move |start| start..bytes.min(start + chunk_bytes))
}

/// The puts in flight, so that a reduction in place does not overwrite what one has still to read.
static READING: Mutex<Slab<(Range<usize>, &Progress, usize)>> = Mutex::new(Slab::new());

struct Reading(usize);

impl Reading {
    fn register(span: Range<usize>, progress: &'static Progress, bytes: usize) -> Reading {
        Reading(READING.lock().insert((span, progress, bytes)))
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        READING.lock().remove(self.0);
    }
}

/// Whether a put of this process may still read some of `span`.
pub(super) fn is_being_read(span: &Range<usize>) -> bool {
    READING.lock().iter().any(|(_, (read, progress, bytes))| {
        read.start < span.end
            && span.start < read.end
            && progress
                .written(*bytes)
                .is_ok_and(|written| written < *bytes)
    })
}
