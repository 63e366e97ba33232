//! Counts of messages, fallbacks and memory. They always run; the clock runs only for a summary.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use log::Level;
use parking_lot::Mutex;

use super::{Traffic, nvtx};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Native,
    Staged,
    ExpressHost,
    ExpressDevice,
}

impl Route {
    pub const ALL: [Self; 4] = [
        Self::Native,
        Self::Staged,
        Self::ExpressHost,
        Self::ExpressDevice,
    ];

    /// Its name in a summary.
    pub fn name(self) -> &'static str {
        self.c_name().to_str().unwrap_or_default()
    }

    pub(super) fn c_name(self) -> &'static CStr {
        [c"native", c"staged", c"express_host", c"express_device"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    Pinned,
    Pageable,
    HostArena,
    DeviceArena,
}

impl Pool {
    pub const ALL: [Self; 4] = [
        Self::Pinned,
        Self::Pageable,
        Self::HostArena,
        Self::DeviceArena,
    ];

    /// Its name in a summary.
    pub fn name(self) -> &'static str {
        ["pinned", "pageable", "host_arena", "device_arena"][self as usize]
    }
}

struct RouteCounters {
    messages: AtomicU64,
    bytes: AtomicU64,
    nanoseconds: AtomicU64,
}

static ROUTES: [RouteCounters; Route::ALL.len()] = [const {
    RouteCounters {
        messages: AtomicU64::new(0),
        bytes: AtomicU64::new(0),
        nanoseconds: AtomicU64::new(0),
    }
}; _];
static HELD: [AtomicU64; Pool::ALL.len()] = [const { AtomicU64::new(0) }; _];
static PEAK: [AtomicU64; Pool::ALL.len()] = [const { AtomicU64::new(0) }; _];
static FALLBACKS: Mutex<BTreeMap<&'static str, u64>> = Mutex::new(BTreeMap::new());
static TIMING: AtomicBool = AtomicBool::new(false);

pub(super) fn start_timing() {
    TIMING.store(true, Relaxed);
}

/// A message in flight: it is timed, and is an NVTX range, until this is dropped.
#[must_use = "the message is timed until the span is dropped"]
#[derive(Debug)]
pub struct Span {
    route: Route,
    started: Option<Instant>,
    _range: Option<nvtx::Range>,
}

impl Drop for Span {
    #[inline]
    fn drop(&mut self) {
        if let Some(started) = self.started {
            let elapsed = started.elapsed().as_nanos() as u64;
            let counters = &ROUTES[self.route as usize];
            counters.nanoseconds.fetch_add(elapsed, Relaxed);
        }
    }
}

/// Counts a message that this rank sends or receives.
#[inline]
pub fn message(route: Route, bytes: usize) -> Span {
    let counters = &ROUTES[route as usize];
    counters.messages.fetch_add(1, Relaxed);
    counters.bytes.fetch_add(bytes as u64, Relaxed);
    Span {
        route,
        started: TIMING.load(Relaxed).then(Instant::now),
        _range: nvtx::Range::start(route, bytes),
    }
}

/// Counts a slower route taken because something failed, and warns the first time for each cause.
pub fn fallback(cause: &'static str, message: fmt::Arguments) {
    count_fallback(Level::Warn, cause, message);
}

/// Like [`fallback`], for what also happens in a healthy job, such as a full arena: no warning.
pub fn detour(cause: &'static str, message: fmt::Arguments) {
    count_fallback(Level::Info, cause, message);
}

#[cold]
fn count_fallback(level: Level, cause: &'static str, message: fmt::Arguments) {
    let count = *FALLBACKS
        .lock()
        .entry(cause)
        .and_modify(|count| *count += 1)
        .or_insert(1);
    if count == 1 {
        log::log!(level, "{message}");
    }
}

/// Records how much a pool holds now.
pub fn held(pool: Pool, bytes_now: usize) {
    HELD[pool as usize].store(bytes_now as u64, Relaxed);
    PEAK[pool as usize].fetch_max(bytes_now as u64, Relaxed);
}

impl Route {
    /// What this process has moved on the route so far.
    pub fn traffic(self) -> Traffic {
        let counters = &ROUTES[self as usize];
        Traffic {
            messages: counters.messages.load(Relaxed),
            bytes: counters.bytes.load(Relaxed),
            seconds: counters.nanoseconds.load(Relaxed) as f64 / 1e9,
        }
    }
}

impl Pool {
    pub fn held_bytes(self) -> u64 {
        HELD[self as usize].load(Relaxed)
    }

    pub fn peak_bytes(self) -> u64 {
        PEAK[self as usize].load(Relaxed)
    }
}

/// How often each cause has led to a slower route.
pub fn fallbacks() -> BTreeMap<String, u64> {
    let counts = FALLBACKS.lock();
    counts.iter().map(|(&c, &n)| (c.to_owned(), n)).collect()
}
