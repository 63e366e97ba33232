//! Ordering after the application's own work. Many programs call MPI with kernels still running.

use std::cell::Cell;
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering};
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

/// Whether the work that a transfer of `memory` must follow has ended.
pub fn caller_idle(memory: Memory) -> Result<bool> {
    if !memory.on_device() || !config::get().stream_order {
        return Ok(true);
    }
    let entered = Gpu::of(memory)?.enter()?;
    let stream = STREAM.load(Ordering::Relaxed);
    // A query would invalidate a graph capture that involves the stream. Captured work does not run.
    // SAFETY: one output; the application keeps the stream alive.
    let idle = match output(|status| unsafe { driver::cuStreamIsCapturing(stream, status) }) {
        Ok(0) => stream::is_idle(stream, &entered)?,
        Err(error) if error.code() != Some(code::STREAM_CAPTURE_IMPLICIT) => return Err(error),
        _ => true,
    };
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
