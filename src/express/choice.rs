//! Which arena a payload goes through. The thresholds follow from the costs in `docs/performance.md`.

use super::board::{Board, LEAD};
use crate::cuda::{Gpu, Memory, tuning};
use crate::layout::Region;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// From this size, host memory that is bound for a device goes through the host arena, where the
/// copy into it overlaps the copy over the bus. Below, MPI's own transport is as fast.
pub const HOST_SEND_FROM: usize = 64 << 10;

/// On a time-sliced card the device arena costs a context switch, once for any run of messages.
/// That is the time of this many bytes through the host, for each rank that takes turns.
const WORTH_A_SWITCH: usize = 3 << 19;
/// And of this many rows of a 2D copy.
const ROWS_WORTH_A_SWITCH: usize = 32 << 10;
/// Smaller messages are bound by latency, whatever came before them.
const FOLLOWS_HISTORY_FROM: usize = 32 << 10;

/// What a rank that runs ahead in a loop of collectives leaves in its arenas.
const AHEAD_BYTES: usize = 256 << 20;

/// Up to this size, a copy takes as long as the call that starts it.
const SMALL_PART: usize = 8 << 10;

/// The bytes in the current and the last run of sends that were in flight together.
pub struct Bursts {
    current: usize,
    last: usize,
}

impl Bursts {
    pub const fn new() -> Self {
        Self {
            current: 0,
            last: 0,
        }
    }

    pub fn favours_device(&mut self, gpu: &Gpu, from: &Region, others_in_flight: bool) -> bool {
        if !others_in_flight {
            self.last = std::mem::take(&mut self.current);
        }
        self.current = self.current.saturating_add(from.bytes);
        let expected = if from.bytes >= FOLLOWS_HISTORY_FROM {
            self.current.max(self.last)
        } else {
            0
        };
        let rows = || from.strided().map_or(0, |rows| from.bytes / rows.block);
        !gpu.time_sliced()
            || expected > WORTH_A_SWITCH * gpu.users()
            || rows() > ROWS_WORTH_A_SWITCH
    }
}

#[inline]
pub fn expect(board: &Board, memory: Memory) {
    let (hint, value) = (
        &board.seat(board.own).expects_device,
        memory.on_device().into(),
    );
    if hint.load(Relaxed) != value {
        hint.store(value, Relaxed);
    }
}

/// Whether a rank's own part of a collective goes through the host arena like the others, because
/// a copy on the card would cost a context switch.
pub fn keeps_through_arena(part: &Region) -> bool {
    time_sliced(part).is_some_and(|gpu| part.bytes <= WORTH_A_SWITCH / 4 * gpu.users())
}

/// Whether parts like this one are combined by the CPU, which has finished before a kernel could start.
pub fn reduces_on_cpu(part: &Region) -> bool {
    time_sliced(part).is_some_and(|gpu| tuning().combines_on_cpu(&gpu, part.bytes))
}

/// Whether a collective with these parts is faster staged, which copies them all at once. The copy
/// engines of a time-sliced card take 4 µs for each part.
pub fn is_many_small<'a>(mut parts: impl Iterator<Item = &'a Region> + Clone) -> bool {
    parts.clone().nth(2).is_some()
        && parts.all(|part| {
            part.bytes <= SMALL_PART && part.layout.is_none() && time_sliced(part).is_some()
        })
}

fn time_sliced(part: &Region) -> Option<Arc<Gpu>> {
    Gpu::of(part.memory).ok().filter(|gpu| gpu.time_sliced())
}

/// How many collectives of this size a rank may have given before the first of them is read.
pub fn lead(bytes: usize) -> usize {
    (AHEAD_BYTES / bytes.max(1)).clamp(1, LEAD)
}

/// Whether an Allreduce takes two rounds, in which a rank reads twice its buffer's size in place
/// of once for each other rank. All ranks have to agree, so it depends on nothing else.
pub fn reduces_in_slices(bytes: usize, ranks: usize) -> bool {
    ranks > 2 && bytes * (ranks - 2) >= 2 << 20
}
