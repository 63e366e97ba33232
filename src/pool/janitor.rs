//! Gives memory back while the application is not calling MPI. The thread exists only while more
//! is held than an idle rank may keep.

use super::Side;
use parking_lot::{Condvar, Mutex};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const TICK: Duration = Duration::from_millis(500);
/// Pinning takes about 0.5 ms per MiB, so memory in regular use has to stay.
const IDLE_TICKS: u32 = 6;

struct Janitor {
    thread: Option<JoinHandle<()>>,
    working: bool,
    dismissed: bool,
    trimmers: Vec<fn()>,
}

static JANITOR: Mutex<Janitor> = Mutex::new(Janitor {
    thread: None,
    working: false,
    dismissed: false,
    trimmers: Vec::new(),
});
static DISMISSAL: Condvar = Condvar::new();
static CLOCK: AtomicU32 = AtomicU32::new(0);

/// When something was last used, on a clock that is free to read.
#[derive(Clone, Copy)]
pub struct LastUse(u32);

impl LastUse {
    pub fn now() -> Self {
        Self(CLOCK.load(Relaxed))
    }

    pub fn is_long_ago(self) -> bool {
        CLOCK.load(Relaxed).wrapping_sub(self.0) >= IDLE_TICKS
    }
}

/// Adds a function that frees long unused memory while its [`Side`] has a surplus.
pub fn employ(trimmer: fn()) {
    JANITOR.lock().trimmers.push(trimmer);
}

pub(super) fn wake() {
    let mut janitor = JANITOR.lock();
    if !janitor.working && !janitor.dismissed {
        janitor.thread = thread::Builder::new()
            .name("mpistage".into())
            .spawn(work)
            .ok();
        janitor.working = janitor.thread.is_some();
    }
}

/// Ends the thread for good, so that it makes no driver call while the process exits.
pub fn dismiss() {
    let thread = {
        let mut janitor = JANITOR.lock();
        janitor.dismissed = true;
        janitor.thread.take()
    };
    DISMISSAL.notify_all();
    if let Some(thread) = thread {
        let _ = thread.join();
    }
}

fn work() {
    // SAFETY: a zeroed set is valid. The application's signals belong to its own threads.
    unsafe {
        let mut all = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
    }
    loop {
        let mut janitor = JANITOR.lock();
        DISMISSAL.wait_while_for(&mut janitor, |janitor| !janitor.dismissed, TICK);
        if janitor.dismissed || !(Side::Host.has_surplus() || Side::Device.has_surplus()) {
            janitor.working = false;
            return;
        }
        let trimmers = janitor.trimmers.clone();
        drop(janitor);
        CLOCK.fetch_add(1, Relaxed);
        trimmers.iter().for_each(|trim| trim());
    }
}
