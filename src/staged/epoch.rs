//! Staged one-sided operations, from their start to the call that completes them.

use super::{Shared, Underway, pending};
use crate::abi::{Handle, Mpi, Result};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};

/// With more operations pending, small ones no longer get a pool block each.
const CROWD: usize = 256;

struct Issued {
    staged: Weak<Mutex<Underway>>,
    /// `None` where a request owns it, and may end it sooner.
    _owner: Option<Shared>,
}

/// Window, target and serial number.
type Key = (usize, i32, u64);

static ISSUED: Mutex<BTreeMap<Key, Issued>> = Mutex::new(BTreeMap::new());
static COUNT: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub fn is_crowded() -> bool {
    COUNT.load(Relaxed) > CROWD
}

pub fn add(window: Handle, target: i32, staged: &Shared, has_request: bool) {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    static TIDY_AT: AtomicUsize = AtomicUsize::new(0);
    let own = Issued {
        staged: Arc::downgrade(staged),
        _owner: (!has_request).then(|| staged.clone()),
    };
    let mut issued = ISSUED.lock();
    // A program that waits for its requests need never flush.
    if issued.len() >= TIDY_AT.load(Relaxed) {
        issued.retain(|_, other| other.staged.strong_count() > 0);
        TIDY_AT.store(2 * issued.len() + CROWD / 2, Relaxed);
    }
    issued.insert((window.0, target, SERIAL.fetch_add(1, Relaxed)), own);
    COUNT.store(issued.len(), Relaxed);
}

/// Runs the real call that completes the operations on `target`, or on all, and lands their results.
#[inline]
pub fn complete(
    mpi: &'static Mpi,
    window: Handle,
    target: Option<i32>,
    real_call: impl FnOnce() -> Result<()>,
) -> Result<()> {
    if COUNT.load(Relaxed) == 0 {
        return real_call();
    }
    let first = (window.0, target.unwrap_or(i32::MIN), 0);
    let last = (window.0, target.unwrap_or(i32::MAX), u64::MAX);
    // They stay listed until they have landed, since another thread may be completing them too.
    let (keys, operations): (Vec<Key>, Vec<Option<Shared>>) = (ISSUED.lock().range(first..=last))
        .map(|(key, issued)| (key, issued.staged.upgrade()))
        .unzip();
    real_call()?;
    let mut result = Ok(());
    for batch in operations.chunks(CROWD) {
        // The first poll starts the copies, which then run together.
        for staged in batch.iter().flatten() {
            pending::advance(mpi, staged);
        }
        for staged in batch.iter().flatten() {
            result = result.and(pending::finish(mpi, staged));
        }
    }
    let mut issued = ISSUED.lock();
    for key in keys {
        issued.remove(&key);
    }
    COUNT.store(issued.len(), Relaxed);
    // `operations` holds the last references, which are dropped after the lock.
    drop(issued);
    result
}
