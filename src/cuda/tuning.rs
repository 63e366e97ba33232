//! Every threshold of the copy engines and the mover kernel.
//!
//! `examples/transfers` times other values, given as `name=value`. The figures here are its microseconds
//! one way, on an H200 with driver 580; those of collectives and host ranks are the benchmark's. A value
//! with no figure is reasoned, not measured.

use once_cell::sync::OnceCell;
use serde::Deserialize;

use super::Gpu;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tuning {
    /// Jobs, counting one more for each MiB, that the copy engines do before the mover is compiled. A
    /// program that sends a few messages never waits for the compiler (140 ms, then cached).
    pub compile_after: usize,
    /// Of the mover. 100 MB takes 107, 91 and 93 with 1, 2 and 4.
    pub blocks_per_multiprocessor: u32,
    /// Of all the movers on a card. A multiprocessor holds 8, and a kernel that does not fit waits for
    /// another to end: an Allreduce on 8 ranks takes 46 with this limit and 175 without.
    pub shared_blocks_per_multiprocessor: u32,
    /// What a block copies between two fences: a power of two from 4 to 32 KiB. 16 and 32 time alike.
    pub tile_bytes: usize,
    /// From this size a sole reader drops the slot from the L2 cache, to spare the write-back:
    /// 91 against 94 for 100 MB.
    pub discard_from: usize,
    /// How long an idle mover waits for another job: the gap in a ping-pong whose peer has to launch.
    /// 8 bytes take 6.6 with it and 12.9 without.
    pub linger_ns: u64,
    /// It lingers only if the last job was this recent.
    pub busy_gap_ns: u64,
    /// How long it holds on to a time-sliced card, where the next job would wait for two context switches.
    /// A loop of 16 MiB broadcasts takes 307 without it. On an H100: 97, 82 and 81 with 12, 25 and 60 µs.
    pub sliced_linger_ns: u64,
    /// How long one launch accepts jobs, and so the longest that it holds up a device synchronise.
    pub lifetime_ns: u64,
    /// How long a reader's block waits for a stamp before it leaves the job to the host.
    pub patience_ns: u64,
    /// The largest aligned copy over the bus that the mover takes from the copy engines: 7.9 against 9.7
    /// at 64 KiB, and level at 256 KiB.
    pub kernel_bus_bytes: usize,
    /// The same within the device, for addresses that are not multiples of 4.
    pub kernel_unaligned_bytes: usize,
    /// Up to this size, a plain copy to the device makes a time-sliced card switch contexts (143 against 9).
    pub two_row_bytes: usize,
    /// The same from pageable memory, where 64 KiB paid for the switch and 256 KiB did not.
    pub two_row_pageable_bytes: usize,
    /// A put to a host place goes in this many chunks, as far as the next two bounds allow. 1 MiB takes
    /// 52 in two and 63 in four.
    pub bus_chunks: usize,
    pub bus_chunk_min: usize,
    pub bus_chunk_max: usize,
    /// What the CPU writes to a slot between two updates of its progress.
    pub host_chunk: usize,
    /// From this size the CPU's copies of a message bypass its cache: beside an H100, 1 MiB to a host rank
    /// takes 93 against 107.
    pub stream_from: usize,
    /// The least that a reader copies over the bus before the message is complete.
    pub piece_min: usize,
    /// Up to this size the CPU reduces host places on a time-sliced card, in less time than a switch:
    /// 108 against 172. That is for two ranks; with more, a kernel waits for more and slower switches.
    pub cpu_combine_bytes: usize,
}

impl Default for Tuning {
    fn default() -> Tuning {
        Tuning {
            compile_after: 8,
            blocks_per_multiprocessor: 2,
            shared_blocks_per_multiprocessor: 6,
            tile_bytes: 16 << 10,
            discard_from: 4 << 20,
            linger_ns: 15_000,
            busy_gap_ns: 40_000,
            sliced_linger_ns: 25_000,
            lifetime_ns: 1_000_000,
            patience_ns: 100_000,
            kernel_bus_bytes: 64 << 10,
            kernel_unaligned_bytes: 1 << 20,
            two_row_bytes: 24 << 10,
            two_row_pageable_bytes: 64 << 10,
            bus_chunks: 2,
            bus_chunk_min: 256 << 10,
            bus_chunk_max: 2 << 20,
            host_chunk: 64 << 10,
            stream_from: 512 << 10,
            piece_min: 128 << 10,
            cpu_combine_bytes: 256 << 10,
        }
    }
}

static TUNING: OnceCell<Tuning> = OnceCell::new();

pub fn tuning() -> &'static Tuning {
    TUNING.get_or_init(Tuning::default)
}

impl Tuning {
    pub(super) fn mover_blocks(&self, gpu: &Gpu) -> u32 {
        let each = |blocks: u32| gpu.multiprocessors() * blocks;
        let side_by_side = if gpu.time_sliced() {
            1
        } else {
            gpu.users().max(1)
        };
        let share = each(self.shared_blocks_per_multiprocessor) / side_by_side as u32;
        share.clamp(2, each(self.blocks_per_multiprocessor).max(2))
    }

    /// Whether the CPU reduces host places of this size, having finished before a kernel could start.
    pub fn combines_on_cpu(&self, gpu: &Gpu, bytes: usize) -> bool {
        gpu.time_sliced() && bytes <= self.cpu_combine_bytes * gpu.users().pow(2) / 4
    }
    /// For measurements and tests. False if a transfer has already used the defaults.
    pub fn install(self) -> bool {
        TUNING.set(self).is_ok()
    }
}
