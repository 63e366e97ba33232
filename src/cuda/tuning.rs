//! Every threshold of the copy engines and the mover kernel.
//!
//! `examples/transfers` times other values beside these, given as `name=value`.

use once_cell::sync::OnceCell;
use serde::Deserialize;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tuning {
    pub compile_after: usize,
    pub blocks_per_multiprocessor: u32,
    pub tile_bytes: usize,
    pub discard_from: usize,
    pub linger_ns: u64,
    pub busy_gap_ns: u64,
    pub lifetime_ns: u64,
    pub patience_ns: u64,
    pub kernel_bus_bytes: usize,
    pub kernel_unaligned_bytes: usize,
    pub two_row_bytes: usize,
    pub bus_chunks: usize,
    pub bus_chunk_min: usize,
    pub bus_chunk_max: usize,
    pub host_chunk: usize,
    pub piece_min: usize,
    pub cpu_combine_bytes: usize,
}

impl Default for Tuning {
    fn default() -> Tuning {
        Tuning {
            compile_after: 8,
            blocks_per_multiprocessor: 2,
            tile_bytes: 16 << 10,
            discard_from: 4 << 20,
            linger_ns: 15_000,
            busy_gap_ns: 40_000,
            lifetime_ns: 1_000_000,
            patience_ns: 100_000,
            kernel_bus_bytes: 256 << 10,
            kernel_unaligned_bytes: 1 << 20,
            two_row_bytes: 24 << 10,
            bus_chunks: 4,
            bus_chunk_min: 256 << 10,
            bus_chunk_max: 2 << 20,
            host_chunk: 64 << 10,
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
    /// For measurements and tests. False if a transfer has already used the defaults.
    pub fn install(self) -> bool {
        TUNING.set(self).is_ok()
    }
}
