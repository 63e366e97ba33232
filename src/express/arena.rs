//! Room for payloads, in chunks that are added on demand.

use super::board::{Board, PAGE, SEGMENTS};
use super::card;
use super::socket::Connection;
use super::views::{self, HostView};
use crate::config;
use crate::cuda::{Gpu, Segment};
use crate::pool::janitor::LastUse;
use crate::pool::{Held, Side};
use crate::report::{self, Pool};
use bytesize::ByteSize;
use range_alloc::RangeAllocator;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::{Duration, Instant};

/// Chunks double up to this size. A larger message gets a chunk of its own.
const LARGEST_SHARED_CHUNK: usize = 64 << 20;
/// How long a failure to grow stops further tries.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(5);

pub trait Store {
    const SIDE: Side;
    /// Payloads start at multiples of this.
    const GRAIN: usize;
    /// Chunks are multiples of this.
    const SMALLEST: usize;
    const MOST_CHUNKS: usize;
    fn id(&self) -> u64;
    fn bytes(&self) -> usize;
}

struct Chunk<S> {
    store: S,
    space: RangeAllocator<usize>,
    last_use: LastUse,
}

pub struct Arena<S> {
    chunks: Vec<Chunk<S>>,
    failed: Option<(Instant, usize)>,
}

/// Room in one chunk.
pub struct Space {
    pub store: u64,
    pub range: Range<usize>,
}

impl<S: Store> Arena<S> {
    pub const fn new() -> Self {
        Self {
            chunks: Vec::new(),
            failed: None,
        }
    }

    /// Room for `bytes`, in a chunk that `create` makes if none has it and `limit` allows.
    pub fn allocate(
        &mut self,
        bytes: usize,
        limit: usize,
        create: impl FnOnce(usize) -> Option<S>,
    ) -> Option<Space> {
        let bytes = bytes.max(1).checked_next_multiple_of(S::GRAIN)?;
        self.fit(bytes).or_else(|| {
            self.grow(bytes, limit, create)?;
            self.fit(bytes)
        })
    }

    fn fit(&mut self, bytes: usize) -> Option<Space> {
        self.chunks.iter_mut().find_map(|chunk| {
            let range = chunk.space.allocate_range(bytes).ok()?;
            chunk.last_use = LastUse::now();
            Some(Space {
                store: chunk.store.id(),
                range,
            })
        })
    }

    fn total(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.store.bytes()).sum()
    }

    fn grow(
        &mut self,
        bytes: usize,
        limit: usize,
        create: impl FnOnce(usize) -> Option<S>,
    ) -> Option<()> {
        // Some slack spares a slowly growing message from needing a new chunk each time.
        let needed = bytes.checked_next_multiple_of(S::SMALLEST)?;
        let ample = needed.next_multiple_of((needed.next_power_of_two() / 8).max(S::SMALLEST));
        let resting =
            |(when, size): (Instant, usize)| needed >= size && when.elapsed() < REST_AFTER_FAILURE;
        if needed > limit || self.failed.is_some_and(resting) {
            return None;
        }
        let has_room =
            |arena: &Self| arena.total() + needed <= limit && arena.chunks.len() < S::MOST_CHUNKS;
        if !has_room(self) {
            self.chunks.retain(|chunk| !chunk.space.is_empty());
        }
        if !has_room(self) {
            return None;
        }
        let room = (limit - self.total()) / S::SMALLEST * S::SMALLEST;
        let size = ample.max(self.total().min(LARGEST_SHARED_CHUNK)).min(room);
        let Some(store) = create(size) else {
            self.failed = Some((Instant::now(), needed));
            return None;
        };
        let space = RangeAllocator::new(0..store.bytes());
        self.chunks.push(Chunk {
            store,
            space,
            last_use: LastUse::now(),
        });
        Some(())
    }

    fn chunk(&mut self, space: &Space) -> &mut Chunk<S> {
        let chunk = self
            .chunks
            .iter_mut()
            .find(|chunk| chunk.store.id() == space.store);
        chunk.expect("a chunk stays while it has space in use")
    }

    pub fn store(&mut self, space: &Space) -> &mut S {
        &mut self.chunk(space).store
    }

    pub fn free(&mut self, space: Space) {
        self.chunk(&space).space.free_range(space.range);
    }

    /// Lets go of long unused chunks, the newest first, while the rank holds too much.
    pub fn trim(&mut self) {
        for index in (0..self.chunks.len()).rev() {
            let chunk = &self.chunks[index];
            if chunk.space.is_empty() && chunk.last_use.is_long_ago() && S::SIDE.has_surplus() {
                self.chunks.remove(index);
            }
        }
    }
}

/// A piece of the board's file.
pub struct HostStore {
    board: &'static Board,
    offset: u64,
    pub view: Arc<HostView>,
}

impl HostStore {
    pub fn create(board: &'static Board, bytes: usize) -> Option<Self> {
        let create = || {
            let offset = board.extend(bytes)?;
            let mapping = board
                .map(offset, bytes)
                .inspect_err(|_| board.release(offset, bytes))?;
            let view = Arc::new(HostView::new(mapping, Held::own(Pool::HostArena, bytes)));
            Ok(Self {
                board,
                offset,
                view,
            })
        };
        let report = |error: &std::io::Error| {
            let size = ByteSize(bytes as u64);
            let message = format_args!("cannot get {size} of shared memory ({error}); staging");
            report::fallback("no host arena", message);
        };
        create().inspect_err(report).ok()
    }
}

impl Store for HostStore {
    const SIDE: Side = Side::Host;
    const GRAIN: usize = 128;
    const SMALLEST: usize = 4 * PAGE;
    const MOST_CHUNKS: usize = 1024;

    fn id(&self) -> u64 {
        self.offset
    }

    fn bytes(&self) -> usize {
        self.view.bytes()
    }
}

impl Drop for HostStore {
    fn drop(&mut self) {
        self.board.release(self.offset, self.view.bytes());
    }
}

/// A device segment, which a receiver has to map before it is used.
pub struct DeviceStore {
    board: &'static Board,
    /// Its remainder by `SEGMENTS` is its place in the board's tables.
    id: u32,
    pub segment: Arc<Segment>,
    offered: Vec<bool>,
    _held: Held,
}

impl DeviceStore {
    pub fn create(
        board: &'static Board,
        gpu: &Arc<Gpu>,
        bytes: usize,
        serial: u32,
    ) -> Option<Self> {
        // The application may want the rest of the card later.
        if gpu.free_bytes().is_ok_and(|free| bytes > free / 8) {
            let message = format_args!("the GPU is nearly full; using host memory");
            report::detour("GPU nearly full", message);
            return None;
        }
        let table = &board.seat(board.own).segments;
        let place = table.iter().position(|id| id.load(Acquire) == 0)?;
        let segment = Arc::new(
            Segment::create(gpu, bytes)
                .inspect_err(report_unshareable)
                .ok()?,
        );
        let id = serial * SEGMENTS as u32 + place as u32;
        table[place].store(id, Release);
        let held = Held::own(Pool::DeviceArena, segment.bytes());
        Some(Self {
            board,
            id,
            segment,
            offered: vec![false; board.seats],
            _held: held,
        })
    }

    /// Offers it to that rank, unless that has been done. True if an answer can be expected.
    pub fn offer(&mut self, seat: usize) -> bool {
        let board = self.board;
        if std::mem::replace(&mut self.offered[seat], true) || seat == board.own {
            return false;
        }
        let Ok(file) = self.segment.export().inspect_err(report_unshareable) else {
            return false;
        };
        let note = [
            board.own as u64,
            self.id.into(),
            self.segment.bytes() as u64,
            0,
        ];
        let sent = Connection::to(&card::socket_name(board, seat))
            .and_then(|connection| connection.send(note, file.as_fd()))
            .inspect_err(report_unshareable);
        board.seat(seat).offers.fetch_add(1, AcqRel);
        sent.is_ok()
    }
}

pub fn report_unshareable(error: &impl std::fmt::Display) {
    let message =
        format_args!("cannot share device memory with another rank ({error}); using host memory");
    report::detour("no device arena", message);
}

pub fn device_limit() -> usize {
    config::get().device_limit
}

impl Store for DeviceStore {
    const SIDE: Side = Side::Device;
    const GRAIN: usize = Segment::GRAIN;
    const SMALLEST: usize = 2 << 20;
    const MOST_CHUNKS: usize = SEGMENTS;

    fn id(&self) -> u64 {
        self.id.into()
    }

    fn bytes(&self) -> usize {
        self.segment.bytes()
    }
}

impl Drop for DeviceStore {
    fn drop(&mut self) {
        self.board.seat(self.board.own).segments[views::place_of(self.id)].store(0, Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Fake(u64, usize);

    impl Store for Fake {
        const SIDE: Side = Side::Host;
        const GRAIN: usize = 16;
        const SMALLEST: usize = 256;
        const MOST_CHUNKS: usize = 8;

        fn id(&self) -> u64 {
            self.0
        }

        fn bytes(&self) -> usize {
            self.1
        }
    }

    #[test]
    fn spaces_never_overlap_and_the_limit_holds() {
        const LIMIT: usize = 10_000;
        let mut random = fastrand::Rng::with_seed(1);
        let (mut arena, mut live) = (Arena::new(), Vec::<Space>::new());
        for id in 0..20_000 {
            let bytes = random.usize(1..3000);
            match arena.allocate(bytes, LIMIT, |size| Some(Fake(id, size))) {
                Some(new) => {
                    let apart = |old: &Space| {
                        old.store != new.store
                            || old.range.end <= new.range.start
                            || new.range.end <= old.range.start
                    };
                    assert!(
                        live.iter().all(apart)
                            && new.range.len() >= bytes
                            && new.range.start % 16 == 0
                    );
                    live.push(new);
                }
                None => assert!(!live.is_empty(), "an idle arena refused {bytes} bytes"),
            }
            assert!(arena.total() <= LIMIT);
            while !live.is_empty() && random.bool() {
                arena.free(live.swap_remove(random.usize(..live.len())));
            }
        }
    }
}
