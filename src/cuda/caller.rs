//! Ordering after the application's own work. Many programs call MPI with kernels still running.

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::driver::{self, Result, code, output};
use super::gpu::Gpu;
use super::memory::Memory;
use super::stream;
use crate::config;

/// `CU_STREAM_LEGACY`
const LEGACY_STREAM: usize = 1;
const LONG_WAIT: Duration = Duration::from_secs(10);

static STREAM: AtomicUsize = AtomicUsize::new(LEGACY_STREAM);

/// Makes transfers follow this stream of the application's. Zero brings back the legacy default stream.
pub fn order_after(stream: usize) {
    STREAM.store(stream.max(LEGACY_STREAM), Ordering::Relaxed);
}

/// A point in the order of the application's calls.
#[derive(Clone, Copy)]
pub struct Moment(u64);

impl Moment {
    pub fn now() -> Moment {
        Moment(MOMENTS.fetch_add(1, Ordering::AcqRel) + 1)
    }
}

static MOMENTS: AtomicU64 = AtomicU64::new(0);

/// Whether the work that was queued before `moment`, and that a transfer of `memory` must follow, has
/// ended. Asking the driver takes 1.7 µs, so one answer serves all earlier moments.
pub fn caller_idle(memory: Memory, Moment(moment): Moment) -> Result<bool> {
    if !memory.on_device() || !config::get().stream_order {
        return Ok(true);
    }
    let gpu = Gpu::of(memory)?;
    if moment <= gpu.caller_idle_at.load(Ordering::Acquire) {
        return Ok(true);
    }
    let (entered, now) = (gpu.enter()?, MOMENTS.load(Ordering::Acquire));
    let stream = STREAM.load(Ordering::Relaxed);
    // A query would invalidate a graph capture that involves the stream. Captured work does not run.
    // SAFETY: one output; the application keeps the stream alive.
    let idle = match output(|status| unsafe { driver::cuStreamIsCapturing(stream, status) }) {
        Ok(0) => stream::is_idle(stream, &entered)?,
        Err(error) if error.code() != Some(code::STREAM_CAPTURE_IMPLICIT) => return Err(error),
        _ => true,
    };
    if idle {
        gpu.caller_idle_at.fetch_max(now, Ordering::AcqRel);
    }
    explain_long_wait(idle);
    Ok(idle)
}

fn explain_long_wait(idle: bool) {
    thread_local!(static BUSY_SINCE: Cell<Option<Instant>> = const { Cell::new(None) });
    static EXPLAINED: Once = Once::new();
    let since = (!idle).then(|| BUSY_SINCE.get().unwrap_or_else(Instant::now));
    BUSY_SINCE.set(since);
    if since.is_some_and(|since| since.elapsed() > LONG_WAIT) {
        EXPLAINED.call_once(|| {
            log::warn!(
                "a message has waited {} s for the program's kernels on the default stream, and goes on waiting. \
                 If one of them runs until a message arrives, set MPISTAGE_STREAM_ORDER=off.",
                LONG_WAIT.as_secs()
            );
        });
    }
}
