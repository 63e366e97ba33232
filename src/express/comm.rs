//! Communicators that all their ranks know by one name.
//!
//! The name is a hash of the parent's and of how many communicators the parent has had, which all
//! ranks agree on without a message. Only calls that are collective over the whole parent give one.

use super::ballot::Voter;
use super::board::Board;
use super::choice;
use super::matching::Receives;
use crate::abi::{Handle, Mpi};
use crate::cuda::Memory;
use crate::sync::{Guarded, Order};
use once_cell::sync::OnceCell;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use xxhash_rust::xxh3::xxh3_64;

pub struct Comm {
    pub(super) board: &'static Board,
    pub(super) id: u64,
    pub(super) rank: i32,
    pub(super) size: i32,
    /// The ranks that have a seat, with it, in rank order.
    pub(super) seats: Vec<(i32, usize)>,
    children: AtomicU64,
    pub(super) order: Order,
    pub(super) receives: Guarded<Receives>,
    /// Taken at the first collective.
    pub(super) voter: OnceCell<Option<Voter>>,
}

static COMMS: Guarded<FxHashMap<Handle, Arc<Comm>>> =
    Guarded::new(FxHashMap::with_hasher(FxBuildHasher));

pub(super) fn hash(first: u64, second: u64) -> u64 {
    xxh3_64([first, second].map(u64::to_le_bytes).as_flattened())
}

pub(super) fn register(mpi: &Mpi, board: &'static Board, handle: Handle, lineage: u64) {
    let (seats, world_ranks): (Vec<_>, Vec<_>) = board.members().unzip();
    let (Ok(rank), Ok(size), Ok(ranks)) = (
        mpi.rank(handle),
        mpi.size(handle),
        mpi.ranks_in(handle, &world_ranks),
    ) else {
        // The other ranks would send notices that this one takes for empty messages.
        log::error!("cannot read the ranks of a new communicator");
        mpi.abort();
    };
    let mut seats: Vec<_> = ranks
        .into_iter()
        .zip(seats)
        .filter(|&(rank, _)| rank >= 0)
        .collect();
    seats.sort_unstable();
    // The parts of a split have one lineage, and no rank in common.
    let id = hash(lineage, seats[0].1 as u64);
    let (children, order, receives, voter) = Default::default();
    let comm = Arc::new(Comm {
        board,
        id,
        rank,
        size,
        seats,
        children,
        order,
        receives,
        voter,
    });
    COMMS.with(|comms| comms.insert(handle, comm));
}

/// Called once the communicator is freed, when its handle may already stand for another.
pub fn forget(handle: Handle, comm: &Arc<Comm>) {
    COMMS.with(|comms| {
        if comms
            .get(&handle)
            .is_some_and(|current| Arc::ptr_eq(current, comm))
        {
            comms.remove(&handle);
        }
    });
}

impl Comm {
    #[inline]
    pub fn of(handle: Handle) -> Option<Arc<Comm>> {
        super::BOARD.get()?;
        COMMS.with(|comms| comms.get(&handle).cloned())
    }

    /// Counts a call that makes a communicator from this one. `child` is what this rank got.
    pub fn beget(&self, mpi: &Mpi, child: Option<Handle>) {
        let lineage = hash(self.id, self.children.fetch_add(1, Relaxed));
        if let Some(child) = child {
            register(mpi, self.board, child, lineage);
        }
    }

    #[inline]
    pub(super) fn seat(&self, rank: i32) -> Option<usize> {
        let found = self
            .seats
            .binary_search_by_key(&rank, |&(rank, _)| rank)
            .ok()?;
        Some(self.seats[found].1)
    }

    /// Whether that rank is on this node and carries the library.
    #[inline]
    pub fn is_near(&self, rank: i32) -> bool {
        self.seat(rank).is_some()
    }

    /// Whether all its ranks are.
    pub fn is_on_node(&self) -> bool {
        self.seats.len() == self.size as usize
    }

    /// Whether every rank that a source or destination can stand for is near.
    pub fn has_near(&self, mpi: &Mpi, peer: i32) -> bool {
        self.is_near(peer) || peer == mpi.numbers.any_source && self.is_on_node()
    }

    /// Tells senders what kind of memory this rank is about to receive into. It is only a hint.
    #[inline]
    pub fn expect(&self, memory: Memory) {
        choice::expect(self.board, memory);
    }
}
