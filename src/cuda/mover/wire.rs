//! The memory through which the host and the mover kernel talk.
//!
//! A job is `WORDS` 64-bit words in a ring. The top byte of each tells which lap of the ring wrote it,
//! so a job is valid as soon as all its words are, with no fence and no second trip over the bus.

pub const THREADS: usize = 128;
/// Loads that a thread has in flight: of aligned contiguous memory, and of any other.
pub const WIDE_UNROLL: usize = 8;
pub const UNROLL: usize = 4;
/// The widest load.
pub const VECTOR: usize = 16;

pub const RING: usize = 1024;
/// Unfinished jobs at most. A launch stops accepting jobs at half the ring, so it can take all that are
/// queued by then without overwriting one that a late block has still to read.
pub const IN_FLIGHT: usize = RING / 4;
pub const WORDS: usize = 32;
pub const JOB_BYTES: usize = WORDS * 8;
pub const TAG_SHIFT: u32 = 56;
pub const VALUE_MASK: u64 = (1 << TAG_SHIFT) - 1;
pub const LAPS: u64 = 128;

pub fn tag(job: u64) -> u64 {
    (job / RING as u64 % LAPS + 1) << TAG_SHIFT
}

/// The words of a job.
pub mod word {
    pub const TO: usize = 0;
    pub const BYTES: usize = 1;
    pub const MODE: usize = 2;
    /// Units in a block of the strided side.
    pub const BLOCK: usize = 3;
    /// Bytes between its blocks.
    pub const GAP: usize = 4;
    /// Where to stamp the grains that have been written, or zero.
    pub const STAMPS: usize = 5;
    pub const STAMP: usize = 6;
    /// Where to store `BYTES` at the end, or zero.
    pub const NOTIFY: usize = 7;
    /// Then for each source: its address, the stamps to wait for or zero, and their value.
    pub const SOURCES: usize = 8;
    pub const PER_SOURCE: usize = 3;
}

pub const MAX_SOURCES: usize = (WORDS - word::SOURCES) / word::PER_SOURCE;

/// Some bits of the mode word.
#[derive(Clone, Copy)]
pub struct Field {
    pub shift: u32,
    pub bits: u32,
}

impl Field {
    const fn then(self, bits: u32) -> Field {
        Field {
            shift: self.shift + self.bits,
            bits,
        }
    }

    pub const fn max(self) -> u64 {
        (1 << self.bits) - 1
    }

    pub fn holding(self, value: impl Into<u64>) -> u64 {
        value.into() << self.shift
    }
}

pub mod mode {
    use super::Field;

    /// Tiles go in turn to `WORKERS` blocks, from `FIRST_WORKER` on.
    pub const FIRST_WORKER: Field = Field { shift: 0, bits: 12 };
    pub const WORKERS: Field = FIRST_WORKER.then(12);
    pub const TILE_LOG2: Field = WORKERS.then(4);
    /// Of the widest load that every address allows.
    pub const UNIT_LOG2: Field = TILE_LOG2.then(3);
    pub const SOURCES: Field = UNIT_LOG2.then(4);
    pub const OP: Field = SOURCES.then(4);
    pub const ELEMENT_LOG2: Field = OP.then(2);
    pub const FLOAT: Field = ELEMENT_LOG2.then(1);
    pub const SIGNED: Field = FLOAT.then(1);
    /// The gaps are in the destination, not the source.
    pub const SCATTER: Field = SIGNED.then(1);
    /// The CPU or another GPU reads what is written.
    pub const SYSTEM: Field = SCATTER.then(1);
    /// Some source has stamps.
    pub const GATED: Field = SYSTEM.then(1);
    /// Drop each tile of the source from the cache once it is read, and set `CONSUMED` in its stamps.
    pub const DISCARD: Field = GATED.then(1);
    /// The sources are complete: wait for nothing, and skip the tiles that are consumed.
    pub const RESUME: Field = DISCARD.then(1);
}

pub const CONSUMED: u64 = 1;

/// What stands in a segment's table for a slot's stamp. Never zero.
pub fn stamp_value(stamp: u64) -> u64 {
    (stamp << 2 | 2) & VALUE_MASK
}

/// A job's result is its 32-bit number, shifted, with these bits.
pub const RESULT_SHIFT: u32 = 2;
pub const ENDED: u64 = 2;
pub const GAVE_UP: u64 = 1;

/// Offsets in pinned host memory, after the ring.
pub mod host {
    use super::{JOB_BYTES, RING};

    pub const RESULTS: usize = RING * JOB_BYTES;
    /// The number of the last launch that has stopped accepting jobs.
    pub const CLOSED: usize = RESULTS + RING * 8;
    /// In 32 bits, a count of jobs after which the kernel is not to linger.
    pub const DISMISSED: usize = CLOSED + 128;
    pub const BYTES: usize = CLOSED + 4096;
}

/// Offsets in device memory, after its copy of the ring.
pub mod device {
    use super::{JOB_BYTES, RING};

    /// For each job, 32 bits: the workers that have ended, and from bit 16 those that gave up.
    pub const ARRIVALS: usize = RING * JOB_BYTES;
    /// For an even and an odd launch: its number, and below that the number of the first job that it left.
    pub const ENDS: usize = ARRIVALS + RING * 4;
    /// Jobs ended so far.
    pub const FINISHED: usize = ENDS + 128;
    pub const BYTES: usize = FINISHED + 128;
}
