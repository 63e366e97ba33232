//! The pool of host blocks that staged messages pass through.
//!
//! Each block is a mapping of its own that ends in a guard page, because Open MPI can write a
//! whole message into a receive that is too short for it. Only the part in use is pinned, so a
//! large receive that gets a small message costs little.

use super::janitor::{self, LastUse};
use super::{Held, Mapping, Pinning, Side, page_size};
use crate::abi::{Error, Result};
use crate::config;
use crate::cuda::{Gpu, Memory};
use crate::layout::Region;
use crate::report::{self, Pool};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Once};

/// Guarded blocks take two of the 65,530 mappings that Linux allows a process; others merge.
const MOST_GUARDED: usize = 8192;
/// Pinning a block takes longer than many small copies, so a crowd of small ones stays pageable.
const MOST_PINNED_SMALL: usize = 1024;
const SMALL: usize = 64 << 10;
const HUGE_PAGE: usize = 2 << 20;

/// Idle blocks by capacity and by whether they may be pinned, the last used on top.
static IDLE: Mutex<BTreeMap<(usize, bool), Vec<Pages>>> = Mutex::new(BTreeMap::new());
static BLOCKS: AtomicUsize = AtomicUsize::new(0);

struct Pages {
    // Declared, and so dropped, before the mapping.
    pinning: Pinning,
    mapping: Mapping,
    /// The prefix that has been used.
    held: Held,
    may_pin: bool,
    ordinal: usize,
    last_use: LastUse,
}

/// Host memory that returns to the pool when it is dropped.
pub struct Block(Option<Pages>);

impl Block {
    /// With `may_pin` false, it is memory that CUDA has never registered.
    pub fn take(bytes: usize, may_pin: bool) -> Result<Block> {
        let too_large = || Error::failed(format_args!("cannot stage a message of {bytes} bytes"));
        let capacity = bytes
            .max(page_size())
            .checked_next_power_of_two()
            .ok_or_else(too_large)?;
        if let Some(pages) = IDLE.lock().get_mut(&(capacity, may_pin)).and_then(Vec::pop) {
            return Ok(Block(Some(pages)));
        }
        Pages::new(capacity, may_pin)
            .or_else(|_| {
                release_idle(|_| true);
                Pages::new(capacity, may_pin)
            })
            .map(|pages| Block(Some(pages)))
            .map_err(|error| {
                let size = bytesize::ByteSize(bytes as u64);
                Error::failed(format_args!(
                    "cannot get {size} of host memory to stage a message ({error}). Check ulimit -v."
                ))
            })
    }

    pub fn address(&self) -> usize {
        self.0.as_ref().map_or(0, |pages| pages.mapping.address())
    }

    /// What it is at present: a block is pinned only once it has been used.
    pub fn memory(&self) -> Memory {
        match &self.0 {
            Some(pages) if pages.pinning.is_live() => Memory::PINNED,
            _ => Memory::HOST,
        }
    }

    /// The first `bytes`, ready for copies to and from `other`: pinned, if that helps and works.
    pub fn region(&mut self, bytes: usize, other: Memory) -> Result<Region> {
        let gpu = other.on_device().then(|| Gpu::of(other)).transpose()?;
        let memory = self
            .0
            .as_mut()
            .map_or(Memory::HOST, |pages| pages.prepare(bytes, gpu));
        Ok(Region::contiguous(self.address(), bytes, memory))
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        if let Some(mut pages) = self.0.take() {
            pages.last_use = LastUse::now();
            IDLE.lock()
                .entry((pages.capacity(), pages.may_pin))
                .or_default()
                .push(pages);
        }
    }
}

impl Pages {
    fn new(capacity: usize, may_pin: bool) -> std::io::Result<Self> {
        static EMPLOYED: Once = Once::new();
        EMPLOYED.call_once(|| {
            janitor::employ(|| {
                release_idle(|pages| pages.last_use.is_long_ago() && Side::Host.has_surplus())
            })
        });
        let mapping = Mapping::private(capacity + page_size())?;
        let ordinal = BLOCKS.fetch_add(1, Relaxed);
        if ordinal < MOST_GUARDED || capacity > SMALL {
            mapping.guard_end();
        }
        Ok(Self {
            pinning: Pinning::default(),
            mapping,
            held: Held::own(Pool::Pageable, 0),
            may_pin,
            ordinal,
            last_use: LastUse::now(),
        })
    }

    fn capacity(&self) -> usize {
        self.mapping.bytes() - page_size()
    }

    fn prepare(&mut self, bytes: usize, gpu: Option<Arc<Gpu>>) -> Memory {
        let fits = bytes <= self.held.bytes();
        if fits && self.pinning.is_live() {
            return Memory::PINNED;
        }
        let gpu =
            gpu.filter(|_| self.may_pin && (bytes > SMALL || self.ordinal < MOST_PINNED_SMALL));
        if fits && gpu.is_none() {
            return Memory::HOST;
        }
        // Growing in steps spares a slowly growing message from being pinned again each time.
        let step = (bytes.next_power_of_two() / 8).max(page_size());
        let used = bytes
            .next_multiple_of(step)
            .max(self.held.bytes())
            .min(self.capacity());
        if used >= HUGE_PAGE {
            self.mapping.prefer_huge_pages();
        }
        self.pinning = Pinning::default();
        self.held = Held::own(Pool::Pageable, 0);
        let start = self.mapping.address();
        let memory = match gpu.filter(|_| make_room_to_pin(used)) {
            Some(gpu) => self.pinning.ensure(&gpu, start..start + used),
            None => Memory::HOST,
        };
        let pool = if memory == Memory::PINNED {
            Pool::Pinned
        } else {
            Pool::Pageable
        };
        self.held = Held::own(pool, used);
        memory
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        BLOCKS.fetch_sub(1, Relaxed);
    }
}

fn make_room_to_pin(bytes: usize) -> bool {
    let limit = config::get().pinned_limit;
    let fits = || Held::total(Pool::Pinned) + bytes <= limit;
    if !fits() && bytes <= limit {
        release_idle(|pages| pages.pinning.is_live() && !fits());
    }
    if !fits() {
        report::detour(
            "pinned pool full",
            format_args!("the pinned pool is at MPISTAGE_PINNED_LIMIT; using pageable memory"),
        );
    }
    fits()
}

/// Unmaps the idle blocks that `unwanted` picks, the largest first.
fn release_idle(unwanted: impl Fn(&Pages) -> bool) {
    for stack in IDLE.lock().values_mut().rev() {
        stack.retain(|pages| !unwanted(pages));
    }
}
