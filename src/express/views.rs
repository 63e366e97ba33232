//! Other ranks' arenas, as mapped here.

use super::arena::report_unshareable;
use super::board::{Board, ENVELOPES, PINNED_ENVELOPES, SEGMENTS};
use super::card;
use super::socket::Connection;
use crate::abi::{Error, Result};
use crate::cuda::{Gpu, Memory, Segment};
use crate::layout::Region;
use crate::pool::janitor::LastUse;
use crate::pool::{Held, Mapping, Pinning, Side};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::collections::hash_map::Entry;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

/// Marks a segment's id in `Pair::mapped` when the receiver could not map it.
const REFUSED: u32 = 1 << 31;

/// A chunk of a host arena.
pub struct HostView {
    // Declared, and so dropped, before the mapping.
    pinning: Mutex<Pinning>,
    mapping: Mapping,
    _held: Held,
}

impl HostView {
    pub fn new(mapping: Mapping, held: Held) -> Self {
        Self {
            pinning: Mutex::default(),
            mapping,
            _held: held,
        }
    }

    pub fn bytes(&self) -> usize {
        self.mapping.bytes()
    }

    /// All of it, pinned if a GPU is to use it and that works.
    pub fn region(&self, gpu: Option<&Arc<Gpu>>) -> Region {
        let pin = |gpu| self.pinning.lock().ensure(gpu, self.mapping.range());
        Region::contiguous(
            self.mapping.address(),
            self.bytes(),
            gpu.map_or(Memory::HOST, pin),
        )
    }
}

struct Views {
    /// By place in the board's file.
    host: FxHashMap<u64, (Arc<HostView>, LastUse)>,
    /// By seat and id.
    device: FxHashMap<(usize, u32), (Arc<Segment>, Held)>,
    envelopes: FxHashMap<usize, Pinning>,
}

static VIEWS: Mutex<Views> = Mutex::new(Views {
    host: FxHashMap::with_hasher(FxBuildHasher),
    device: FxHashMap::with_hasher(FxBuildHasher),
    envelopes: FxHashMap::with_hasher(FxBuildHasher),
});

pub fn place_of(id: u32) -> usize {
    id as usize % SEGMENTS
}

pub fn host(board: &Board, offset: u64, bytes: usize) -> Result<Arc<HostView>> {
    let mut views = VIEWS.lock();
    let (view, last_use) = match views.host.entry(offset) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(unknown) => {
            let mapping = board.map(offset, bytes).map_err(|error| {
                Error::failed(format_args!(
                    "cannot map the sender's shared memory ({error}). Check ulimit -v, or set MPISTAGE_MODE=stage."
                ))
            })?;
            let view = HostView::new(mapping, Held::view(Side::Host, bytes));
            unknown.insert((Arc::new(view), LastUse::now()))
        }
    };
    *last_use = LastUse::now();
    Ok(view.clone())
}

pub fn device(seat: usize, id: u32) -> Option<Arc<Segment>> {
    VIEWS
        .lock()
        .device
        .get(&(seat, id))
        .map(|(segment, _)| segment.clone())
}

/// Whether `gpu` can reach that envelope's progress flags, which this makes it try.
pub fn pin_progress(board: &Board, number: usize, gpu: Option<&Arc<Gpu>>) -> bool {
    let (seat, index) = (number / ENVELOPES, number % ENVELOPES);
    gpu.filter(|_| index < PINNED_ENVELOPES).is_some_and(|gpu| {
        let mut views = VIEWS.lock();
        let pinning = views.envelopes.entry(seat).or_default();
        pinning.ensure(gpu, board.pinnable_envelopes(seat)) == Memory::PINNED
    })
}

/// Whether that rank has mapped our segment, or `None` until it has answered.
pub fn has_mapped(board: &Board, seat: usize, id: u32) -> Option<bool> {
    if seat == board.own {
        return Some(true);
    }
    let answer = board.pair(board.own, seat).mapped[place_of(id)].load(Acquire);
    (answer & !REFUSED == id).then_some(answer == id)
}

/// Maps the segments that other ranks have offered, and tells them.
#[inline]
pub fn answer_offers(board: &Board) {
    static ANSWERED: AtomicU32 = AtomicU32::new(0);
    let offers = board.seat(board.own).offers.load(Acquire);
    if ANSWERED.load(Relaxed) != offers
        && let Some(home) = card::home()
    {
        ANSWERED.store(offers, Relaxed);
        forget_retired(board);
        for offer in home.offers.iter().flat_map(|listener| listener.waiting()) {
            answer(board, home, offer);
        }
    }
}

fn answer(board: &Board, home: &card::Home, offer: Connection) {
    let deadline = Instant::now() + Duration::from_secs(1);
    let Ok(([seat, id, bytes, _], file)) = offer.receive(deadline).inspect_err(report_unshareable)
    else {
        return;
    };
    let (seat, id, bytes) = (seat as usize, id as u32, bytes as usize);
    if seat >= board.seats || !is_current(board, seat, id) {
        return;
    }
    let open = |gpu| Segment::open(&gpu, file.as_fd(), bytes, card::uuid_of(board, seat));
    let answer = match home.gpu().and_then(open).inspect_err(report_unshareable) {
        Ok(segment) => {
            let view = (Arc::new(segment), Held::view(Side::Device, bytes));
            VIEWS.lock().device.insert((seat, id), view);
            id
        }
        Err(_) => id | REFUSED,
    };
    board.pair(seat, board.own).mapped[place_of(id)].store(answer, Release);
}

fn is_current(board: &Board, seat: usize, id: u32) -> bool {
    board.seat(seat).segments[place_of(id)].load(Acquire) == id
}

/// A segment's memory is freed only when every rank has unmapped it.
fn forget_retired(board: &Board) {
    VIEWS
        .lock()
        .device
        .retain(|&(seat, id), _| is_current(board, seat, id));
}

pub fn trim(board: &Board) {
    forget_retired(board);
    let unwanted = |last_use: LastUse| last_use.is_long_ago() && Side::Host.has_surplus();
    VIEWS
        .lock()
        .host
        .retain(|_, (view, last_use)| Arc::strong_count(view) > 1 || !unwanted(*last_use));
}
