//! Locks that cost nothing where MPI's thread level already keeps callers apart.

use parking_lot::{Mutex, ReentrantMutex, ReentrantMutexGuard};
use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// True until `MPI_Init` has given a lower level than `MPI_THREAD_MULTIPLE`.
static THREADED: AtomicBool = AtomicBool::new(true);

#[inline]
pub fn is_threaded() -> bool {
    THREADED.load(Relaxed)
}

/// Called inside an MPI call, and with `false` only where no other thread may be in one.
pub fn set_threaded(threaded: bool) {
    THREADED.store(threaded, Relaxed);
}

/// State that is used only from inside MPI calls.
#[derive(Default)]
pub struct Guarded<T> {
    lock: Mutex<()>,
    value: RefCell<T>,
}

// SAFETY: either the lock is taken, or the application makes one MPI call at a time.
unsafe impl<T: Send> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    pub const fn new(value: T) -> Self {
        Self {
            lock: Mutex::new(()),
            value: RefCell::new(value),
        }
    }

    /// `action` must make no MPI call that can come back into the library.
    #[inline]
    pub fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        let _held = is_threaded().then(|| self.lock.lock());
        action(&mut self.value.borrow_mut())
    }
}

/// Keeps a record and the real call that it describes in the same order for all threads. It is
/// re-entrant, since the real call may run the application's callbacks.
#[derive(Default)]
pub struct Order(ReentrantMutex<()>);

impl Order {
    #[inline]
    pub fn keep(&self) -> Option<ReentrantMutexGuard<'_, ()>> {
        is_threaded().then(|| self.0.lock())
    }
}
