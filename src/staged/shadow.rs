//! The host copy that MPI exposes in place of device memory (MPI 4.1, section 12.4).
//!
//! A third copy, the snapshot, holds what the two last agreed on. It tells which side has changed a
//! byte, and only such bytes are ever written, since the others may be in use.

use super::after_caller;
use crate::abi::{Mpi, Result};
use crate::cuda;
use crate::layout::{Layout, Region, Shape};
use crate::pool::Block;
use crate::transfer;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::{ptr, slice};

const CHUNK: usize = 1 << 20;

pub struct Shadow {
    device: Region,
    public: Block,
    /// No MPI call is made under its lock.
    snapshot: Mutex<Block>,
}

/// # Safety
/// Nothing else may use those bytes of the block meanwhile.
#[expect(clippy::mut_from_ref, reason = "a block is only an address")]
unsafe fn contents(block: &Block, range: Range<usize>) -> &mut [u8] {
    // SAFETY: callers stay inside what they took the block for.
    unsafe { slice::from_raw_parts_mut((block.address() + range.start) as *mut u8, range.len()) }
}

fn chunks(range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range
        .step_by(CHUNK)
        .map(move |start| start..end.min(start + CHUNK))
}

/// The runs of bytes in which the two differ.
fn differences<'a>(a: &'a [u8], b: &'a [u8]) -> impl Iterator<Item = Range<usize>> + 'a {
    const STRIDE: usize = 256;
    let mut at = 0;
    std::iter::from_fn(move || {
        while at < a.len() && a[at] == b[at] {
            let ahead = at..a.len().min(at + STRIDE);
            let skips = at % STRIDE == 0 && a[ahead.clone()] == b[ahead.clone()];
            at = if skips { ahead.end } else { at + 1 };
        }
        let start = at;
        while at < a.len() && a[at] != b[at] {
            at += 1;
        }
        (at > start).then_some(start..at)
    })
}

impl Shadow {
    pub fn new(mpi: &'static Mpi, device: Region) -> Result<Shadow> {
        let bytes = device.bytes;
        let (mut public, snapshot) = (Block::take(bytes, false)?, Block::take(bytes, false)?);
        after_caller(mpi, device.memory)?;
        transfer::copy(&device, &public.region(bytes, device.memory)?)?.wait()?;
        // SAFETY: both blocks are new.
        unsafe { contents(&snapshot, 0..bytes).copy_from_slice(contents(&public, 0..bytes)) };
        Ok(Shadow {
            device,
            public,
            snapshot: Mutex::new(snapshot),
        })
    }

    pub fn covers(&self, addresses: &Range<usize>) -> bool {
        let own = self.device.span();
        own.start <= addresses.start && addresses.end <= own.end
    }

    /// What to add to a device address to get the shadow's.
    pub fn shift(&self) -> usize {
        self.public.address().wrapping_sub(self.device.address)
    }

    /// Programs free a window's memory before the window, or reset the device.
    fn is_gone(&self) -> bool {
        !cuda::classify(self.device.address).on_device()
    }

    /// Brings what the application has changed at these device addresses to the shadow.
    pub fn publish(&self, mpi: &'static Mpi, addresses: Range<usize>) -> Result<()> {
        if self.is_gone() {
            return Ok(());
        }
        after_caller(mpi, self.device.memory)?;
        let start = addresses.start - self.device.address;
        let mut scratch = Block::take(CHUNK, true)?;
        let snapshot = self.snapshot.lock();
        for chunk in chunks(start..start + addresses.len()) {
            let to = scratch.region(chunk.len(), self.device.memory)?;
            transfer::copy(&self.device.slice(chunk.clone()), &to)?.wait()?;
            // SAFETY: the scratch block is ours, and the snapshot is locked.
            let (now, before) = unsafe {
                (
                    contents(&scratch, 0..chunk.len()),
                    contents(&snapshot, chunk.clone()),
                )
            };
            if now == before {
                continue;
            }
            for run in differences(now, before) {
                let to = (self.public.address() + chunk.start + run.start) as *mut u8;
                // SAFETY: inside the shadow. No other rank may use bytes that this one has changed.
                unsafe { ptr::copy_nonoverlapping(&raw const now[run.start], to, run.len()) };
            }
            before.copy_from_slice(now);
        }
        fence(SeqCst);
        Ok(())
    }

    /// Brings what other ranks have changed to the device.
    pub fn refresh(&self, mpi: &'static Mpi) -> Result<()> {
        fence(SeqCst);
        for chunk in chunks(0..self.device.bytes) {
            let (public, snapshot) = (self.public.address() + chunk.start, self.snapshot.lock());
            let before = snapshot.address() + chunk.start;
            // SAFETY: inside both blocks. A change that this misses is not yet due.
            let is_same = unsafe { libc::memcmp(public as _, before as _, chunk.len()) } == 0;
            drop(snapshot);
            if !is_same && !self.is_gone() {
                after_caller(mpi, self.device.memory)?;
                self.refresh_chunk(chunk)?;
            }
        }
        Ok(())
    }

    fn refresh_chunk(&self, chunk: Range<usize>) -> Result<()> {
        let (copy, mut changes) = (Block::take(CHUNK, false)?, Block::take(CHUNK, true)?);
        let snapshot = self.snapshot.lock();
        // SAFETY: two blocks are ours and the snapshot is locked. The shadow is read only once,
        // since other ranks may be writing to it.
        let (now, packed, before) = unsafe {
            let public = (self.public.address() + chunk.start) as *const u8;
            ptr::copy_nonoverlapping(public, copy.address() as *mut u8, chunk.len());
            (
                contents(&copy, 0..chunk.len()),
                contents(&changes, 0..chunk.len()),
                contents(&snapshot, chunk.clone()),
            )
        };
        let (mut runs, mut by_length, mut bytes) = (Vec::new(), FxHashMap::default(), 0);
        for run in differences(now, before) {
            let shape = by_length
                .entry(run.len())
                .or_insert_with(|| Shape::run(run.len()));
            runs.push(shape.clone().shifted(run.start as isize)?);
            packed[bytes..][..run.len()].copy_from_slice(&now[run.clone()]);
            bytes += run.len();
        }
        let (address, memory) = (self.device.address + chunk.start, self.device.memory);
        let layout = Arc::new(Layout::new(Shape::sequence(runs)?, 0));
        let to = Region::of(address, 1, &layout, memory)?;
        transfer::copy(&changes.region(bytes, memory)?, &to)?.wait()?;
        before.copy_from_slice(now);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn differences_are_exactly_the_changed_bytes() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let before = vec![0u8; random.usize(1..3000)];
            let mut now = before.clone();
            for _ in 0..random.usize(..12) {
                let start = random.usize(..now.len());
                let longest = [1, 3, 600][random.usize(..3)];
                let end = now.len().min(start + random.usize(1..=longest));
                now[start..end].fill(1);
            }
            let runs: Vec<_> = differences(&now, &before).collect();
            assert!(runs.windows(2).all(|pair| pair[0].end < pair[1].start));
            let changed = (0..now.len()).filter(|&at| now[at] == 1);
            assert!(runs.into_iter().flatten().eq(changed));
        }
    }
}
