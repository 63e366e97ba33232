//! How much memory is held, by pool.

use super::janitor;
use crate::report::{self, Pool};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// What an idle rank may keep, of host memory and of device memory. With the working buffers of
/// transfers, that makes 256 MiB.
const IDLE_KEEP: usize = 192 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Host,
    Device,
}

static BY_SIDE: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];
static BY_POOL: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];

impl Side {
    /// Whether more is held than an idle rank may keep.
    pub fn has_surplus(self) -> bool {
        BY_SIDE[self as usize].load(Relaxed) > IDLE_KEEP
    }
}

/// Counts as held until it is dropped.
pub struct Held {
    side: Side,
    pool: Option<Pool>,
    bytes: usize,
}

impl Held {
    pub fn own(pool: Pool, bytes: usize) -> Self {
        report::held(
            pool,
            BY_POOL[pool as usize].fetch_add(bytes, Relaxed) + bytes,
        );
        let side = if pool == Pool::DeviceArena {
            Side::Device
        } else {
            Side::Host
        };
        let mut held = Self::view(side, bytes);
        held.pool = Some(pool);
        held
    }

    /// Another rank's memory, which this mapping of it keeps alive.
    pub fn view(side: Side, bytes: usize) -> Self {
        BY_SIDE[side as usize].fetch_add(bytes, Relaxed);
        if side.has_surplus() {
            janitor::wake();
        }
        Self {
            side,
            pool: None,
            bytes,
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn total(pool: Pool) -> usize {
        BY_POOL[pool as usize].load(Relaxed)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        BY_SIDE[self.side as usize].fetch_sub(self.bytes, Relaxed);
        if let Some(pool) = self.pool {
            report::held(
                pool,
                BY_POOL[pool as usize].fetch_sub(self.bytes, Relaxed) - self.bytes,
            );
        }
    }
}
