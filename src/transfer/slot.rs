//! Where one process leaves a message for others, and how far it has come.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};

use crate::cuda::{Error, Gpu, Result, Segment, Source, Stamps};
use crate::layout::Region;

/// Lives in shared host memory, and is valid when zero.
#[derive(Default)]
#[repr(C)]
pub struct Progress {
    /// Bytes from the start of the slot that are written. The GPU stores it too.
    pub(super) ready: AtomicU64,
    stamped: AtomicU8,
    begun: AtomicBool,
    failed: AtomicBool,
    _rest_of_cache_line: [u64; 6],
}

const _: () = assert!(size_of::<Progress>() == 64);

/// Who can follow the writer's stamps.
#[derive(Clone, Copy)]
pub(super) enum Audience {
    SameGpu = 1,
    AnyGpu = 2,
}

impl Progress {
    /// For the writer, before it tells a reader. The last put with it must have ended.
    pub fn reset(&self) {
        self.stamped.store(0, Ordering::Relaxed);
        self.begun.store(false, Ordering::Relaxed);
        self.failed.store(false, Ordering::Relaxed);
        self.ready.store(0, Ordering::Release);
    }

    /// Makes the readers that still wait return an error.
    pub fn fail(&self) {
        self.failed.store(true, Ordering::Release);
    }

    pub(super) fn begin(&self) {
        self.begun.store(true, Ordering::Relaxed);
    }

    /// Whether the writer has stopped waiting for its application, so that the slot will be written or fail.
    pub fn has_begun(&self) -> bool {
        self.begun.load(Ordering::Relaxed) || self.failed.load(Ordering::Relaxed)
    }

    pub(super) fn publish(&self, bytes: usize) {
        self.ready.store(bytes as u64, Ordering::Release);
    }

    /// Says that a kernel which stamps the slot is queued. A reader's kernel waits for no other, so it
    /// only ever waits for a job that was queued before its own, and two ranks cannot wait for each other.
    pub(super) fn announce_stamps(&self, audience: Audience) {
        self.stamped.store(audience as u8, Ordering::Release);
    }

    /// How many of the first `wanted` bytes are written.
    pub(super) fn written(&self, wanted: usize) -> Result<usize> {
        let ready = self.ready.load(Ordering::Acquire) as usize;
        if ready < wanted && self.failed.load(Ordering::Acquire) {
            return Err(Error::Other("the sender could not copy the message"));
        }
        Ok(ready.min(wanted))
    }
}

#[derive(Clone)]
pub enum Place {
    /// A contiguous piece of a shared mapping; `Memory::PINNED` if this process has registered it.
    Host(Region),
    /// An offset in a segment, at a multiple of `Segment::GRAIN`.
    Device(Arc<Segment>, usize),
}

#[derive(Clone)]
pub struct Slot {
    pub place: Place,
    pub bytes: usize,
    pub progress: &'static Progress,
    /// Whether this process has registered the memory of `progress`.
    pub progress_pinned: bool,
    /// Its low 54 bits have never been used before in this segment.
    pub stamp: u64,
    /// The payload may be discarded once it is read.
    pub sole_reader: bool,
}

impl Slot {
    /// The memory of `bytes` bytes from `skip` on.
    pub(super) fn region(&self, skip: usize, bytes: usize) -> Result<Region> {
        let (start, room, memory) = match &self.place {
            Place::Host(region) => (region.address, region.bytes, region.memory),
            Place::Device(segment, _) if !segment.is_live() => return Err(Error::Reset),
            Place::Device(_, offset) if offset % Segment::GRAIN != 0 => {
                return Err(Error::Other("a slot is misaligned"));
            }
            Place::Device(segment, offset) => (
                segment.address(*offset),
                segment.bytes().saturating_sub(*offset),
                segment.memory(),
            ),
        };
        if skip.saturating_add(bytes) > self.bytes.min(room) {
            return Err(Error::Other("a message does not fit its slot"));
        }
        Ok(Region::contiguous(start + skip, bytes, memory))
    }

    pub(super) fn stamps(&self, skip: usize) -> Option<Stamps> {
        let Place::Device(segment, offset) = &self.place else {
            return None;
        };
        let grain_start = offset + skip - skip % Segment::GRAIN;
        Some(Stamps {
            address: segment.stamps(grain_start),
            value: self.stamp,
        })
    }

    pub(super) fn is_written(&self, range: &Range<usize>) -> Result<bool> {
        Ok(self.progress.written(range.end)? == range.end)
    }

    /// The slot from `skip` on, for a kernel on `gpu` that follows the writer's, if one can.
    pub(super) fn followed(&self, gpu: &Gpu, skip: usize) -> Option<Source> {
        let Place::Device(segment, offset) = &self.place else {
            return None;
        };
        let needed = if segment.is_remote() {
            Audience::AnyGpu
        } else {
            Audience::SameGpu
        };
        // On a time-sliced card, a waiting kernel would only keep the writer's from running.
        let can =
            self.progress.stamped.load(Ordering::Acquire) >= needed as u8 && !gpu.time_sliced();
        can.then(|| Source {
            address: segment.address(offset + skip),
            gate: self.stamps(skip),
        })
    }
}
