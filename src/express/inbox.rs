//! The payloads that wait for this rank.

use super::arena::Space;
use super::board::{Board, ENVELOPES, PAGE};
use super::views::{self, HostView};
use super::{card, choice, outbox};
use crate::abi::{Error, Result};
use crate::cuda::{Gpu, Memory};
use crate::layout::Region;
use crate::pool::Block;
use crate::report::Route;
use crate::sync::Guarded;
use crate::transfer::{self, Place, Slot, Transfer};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

pub const ON_DEVICE: u32 = 1;
pub const SOLE_READER: u32 = 2;
pub const WITHDRAWN: u32 = 4;

/// Payloads with one address are taken in the order in which they were sent.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Address {
    pub channel: u64,
    pub source: i32,
    pub tag: i32,
}

/// A payload to read. Dropping it gives its room back to the sender.
pub struct Incoming {
    board: &'static Board,
    number: usize,
}

type Queue = std::collections::VecDeque<Incoming>;

static INBOX: Guarded<FxHashMap<Address, Queue>> =
    Guarded::new(FxHashMap::with_hasher(FxBuildHasher));

/// Runs `action` on what waits at that address, if anything does.
fn with_queue<R>(
    board: &'static Board,
    address: Address,
    action: impl FnOnce(&mut Queue) -> Option<R>,
) -> Option<R> {
    INBOX.with(|inbox| {
        let arrived: SmallVec<usize, 8> = board.drain(&board.seat(board.own).inbox.0).collect();
        for &number in arrived.iter().rev() {
            let incoming = Incoming { board, number };
            inbox
                .entry(incoming.address())
                .or_default()
                .push_back(incoming);
        }
        let queue = inbox.get_mut(&address)?;
        while queue
            .pop_front_if(|incoming| incoming.has(WITHDRAWN))
            .is_some()
        {}
        let result = action(queue);
        if queue.is_empty() {
            inbox.remove(&address);
        }
        result
    })
}

/// The size of the next payload at that address.
pub fn peek(board: &'static Board, address: Address) -> Option<usize> {
    with_queue(board, address, |queue| queue.front().map(Incoming::bytes))
}

pub fn pop(board: &'static Board, address: Address) -> Option<Incoming> {
    with_queue(board, address, Queue::pop_front)
}

impl Incoming {
    fn address(&self) -> Address {
        let envelope = self.board.envelope(self.number);
        Address {
            channel: envelope.channel.load(Relaxed),
            source: envelope.source.load(Relaxed),
            tag: envelope.tag.load(Relaxed),
        }
    }

    fn has(&self, flag: u32) -> bool {
        self.board.envelope(self.number).flags.load(Acquire) & flag != 0
    }

    fn sender(&self) -> usize {
        self.number / ENVELOPES
    }

    pub fn bytes(&self) -> usize {
        self.board.envelope(self.number).bytes.load(Relaxed) as usize
    }

    /// Whether it will come whatever the sender's application does.
    pub fn is_under_way(&self) -> bool {
        let lead = self.board.envelope(self.number).lead.load(Relaxed) as usize;
        // A damaged envelope is reported when it is opened.
        lead / ENVELOPES != self.sender() || self.board.envelope(lead).progress.has_begun()
    }

    pub fn route(&self) -> Route {
        if self.has(ON_DEVICE) {
            Route::ExpressDevice
        } else {
            Route::ExpressHost
        }
    }

    /// The payload as a reader into `memory` sees it, and a mapping to hold meanwhile.
    pub(super) fn open(&self, memory: Memory) -> Result<(Slot, Option<Arc<HostView>>)> {
        let (board, envelope) = (self.board, self.board.envelope(self.number));
        let gpu = memory.on_device().then(|| Gpu::of(memory)).transpose()?;
        let (store, offset) = (
            envelope.store.load(Relaxed),
            envelope.offset.load(Relaxed) as usize,
        );
        let (range, lead) = (
            offset..offset.saturating_add(self.bytes()),
            envelope.lead.load(Relaxed) as usize,
        );
        let (place, view) = if self.has(ON_DEVICE) {
            let segment = match self.sender() == board.own {
                true => Some(outbox::own_segment(&Space {
                    store,
                    range: range.clone(),
                })),
                false => views::device(self.sender(), store as u32),
            };
            let segment = segment.filter(|segment| range.end <= segment.bytes());
            (segment.map(|segment| Place::Device(segment, offset)), None)
        } else {
            let view = views::host(
                board,
                store,
                envelope.store_pages.load(Relaxed) as usize * PAGE,
            )?;
            let place = || Place::Host(view.region(gpu.as_ref()).slice(range.clone()));
            ((range.end <= view.bytes()).then(place), Some(view))
        };
        let place = place.filter(|_| lead / ENVELOPES == self.sender());
        let slot = Slot {
            place: place
                .ok_or_else(|| Error::failed("the sender's description of a message is damaged"))?,
            bytes: range.len(),
            progress: &board.envelope(lead).progress,
            progress_pinned: views::pin_progress(board, lead, gpu.as_ref()),
            stamp: envelope.stamp.load(Relaxed),
            sole_reader: self.has(SOLE_READER),
        };
        Ok((slot, view))
    }

    /// Whether a buffer in `memory` lies on another GPU than the one that the payload is mapped for.
    fn is_out_of_reach(&self, memory: Memory) -> bool {
        self.has(ON_DEVICE)
            && memory.on_device()
            && !card::home().is_some_and(|home| home.holds(memory))
    }

    /// Copies the first `to.bytes` of the payload.
    pub fn land(self, to: Region) -> Result<Transfer> {
        choice::expect(self.board, to.memory);
        if self.is_out_of_reach(to.memory) {
            let mut block = Block::take(to.bytes, true)?;
            let halfway = block.region(to.bytes, to.memory)?;
            let fetch = self.land(halfway.clone())?;
            return Ok(fetch
                .then(move || transfer::copy(&halfway, &to))
                .keeping(block));
        }
        let (slot, view) = self.open(to.memory)?;
        Ok(transfer::take(&slot, 0, &to)?.keeping((self, view)))
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        self.board
            .push(&self.board.seat(self.sender()).returns.0, self.number);
    }
}
