//! Whether this rank listens for notices.
//!
//! Listening costs about 100 ns a call, which a job without CUDA should not pay. So a rank is deaf until
//! its process has started CUDA or another rank of the node has had a device buffer. Its receives are then the
//! real MPI's alone, and it is sent no notice until the last of those has ended.

use super::BOARD;
use crate::abi::Handle;
use crate::cuda;
use crate::sync::{self, Guarded};
use rustc_hash::{FxBuildHasher, FxHashSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};

static DEAF: AtomicBool = AtomicBool::new(true);
/// The pending receives that were posted while it was deaf.
static UNWATCHED: Guarded<FxHashSet<Handle>> = Guarded::new(FxHashSet::with_hasher(FxBuildHasher));
static HAS_UNWATCHED: AtomicBool = AtomicBool::new(false);
/// One of them was freed, so nobody will see it end.
static LOST_ONE: AtomicBool = AtomicBool::new(false);

/// If so, every buffer is host memory and no message is a notice.
#[inline]
pub fn is_deaf() -> bool {
    review();
    DEAF.load(Relaxed)
}

/// Starts to listen if there is now a reason.
#[inline]
pub fn review() {
    let has_cards = || {
        BOARD
            .get()
            .is_some_and(|board| board.header().cards_named.0.load(Relaxed) > 0)
    };
    // Another thread could be in a blocking receive when this one starts to listen.
    if DEAF.load(Relaxed) && (sync::is_threaded() || has_cards() || cuda::in_use()) {
        DEAF.store(false, Relaxed);
        announce();
    }
}

/// Tells the senders, if this rank can now take notices.
#[cold]
pub(super) fn announce() {
    let listens = ![&DEAF, &HAS_UNWATCHED, &LOST_ONE]
        .iter()
        .any(|flag| flag.load(Relaxed));
    if let Some(board) = BOARD.get().filter(|_| listens) {
        board.seat(board.own).listens.store(1, Release);
    }
}

#[inline]
pub fn note_unwatched(receive: Handle) {
    UNWATCHED.with(|unwatched| unwatched.insert(receive));
    HAS_UNWATCHED.store(true, Relaxed);
}

#[inline]
pub fn has_unwatched() -> bool {
    HAS_UNWATCHED.load(Relaxed)
}

/// For any request that has ended.
#[inline]
pub fn note_ended(request: Handle) {
    if UNWATCHED.with(|unwatched| unwatched.remove(&request) && unwatched.is_empty()) {
        HAS_UNWATCHED.store(false, Relaxed);
        if !DEAF.load(Relaxed) {
            announce();
        }
    }
}

/// For any request that is about to be freed.
pub fn note_freed(request: Handle) {
    if has_unwatched() && UNWATCHED.with(|unwatched| unwatched.contains(&request)) {
        LOST_ONE.store(true, Relaxed);
    }
}
