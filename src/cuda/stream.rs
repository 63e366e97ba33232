//! The library's streams. None of them waits for the application's, nor holds them up.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cudarc::driver::sys::CUstream_flags::CU_STREAM_NON_BLOCKING;
use parking_lot::Mutex;

use super::context::Entered;
use super::driver::{self, Result, code, output};
use crate::report;

/// Work in different lanes runs side by side, so both directions of the bus are used at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Out of the application's device memory.
    Out,
    /// Into it.
    In,
    /// For the mover kernel alone.
    Mover,
}

impl Lane {
    pub(super) const ALL: [Lane; 3] = [Lane::Out, Lane::In, Lane::Mover];
}

/// A word of pinned memory that rises to `value` once a stream has come to some point.
#[derive(Clone, Copy)]
pub(super) struct Mark {
    pub word: usize,
    pub value: u64,
}

impl Mark {
    pub fn is_passed(self) -> bool {
        // SAFETY: the word is static, or belongs to a GPU that the mark's holder keeps.
        unsafe { AtomicU64::from_ptr(self.word as _) }.load(Ordering::Acquire) >= self.value
    }
}

pub(super) struct Stream {
    pub handle: usize,
    /// A word of pinned memory that holds the last mark passed. Polling it is faster than a synchronise.
    flag: Option<usize>,
    marks: Mutex<u64>,
    writes_fail: AtomicBool,
}

impl Stream {
    /// In the current context, and at its highest priority: another rank is waiting for this work.
    pub fn create(flag: Option<usize>) -> Result<Stream> {
        // SAFETY: outputs only.
        let handle = unsafe {
            let priority = output(|greatest| driver::cuCtxGetStreamPriorityRange(&mut 0, greatest))
                .unwrap_or(0);
            output(|stream| {
                driver::cuStreamCreateWithPriority(stream, CU_STREAM_NON_BLOCKING as u32, priority)
            })?
        };
        Ok(Stream {
            handle,
            flag,
            marks: Mutex::new(0),
            writes_fail: AtomicBool::new(flag.is_none()),
        })
    }

    /// Has `value` stored in a word of pinned memory after the work so far. False if the driver cannot.
    pub fn write(&self, address: usize, value: u64, _: &Entered) -> bool {
        if self.writes_fail.load(Ordering::Relaxed) {
            return false;
        }
        // SAFETY: the stream is alive, and the driver checks the address.
        let written = unsafe { driver::cuStreamWriteValue64_v2(self.handle, address, value, 0) };
        if let Err(error) = &written {
            self.writes_fail.store(true, Ordering::Relaxed);
            report::fallback(
                "no stream writes",
                format_args!(
                    "{error}; waiting for each copy instead. Drivers from CUDA 11.7 have this call."
                ),
            );
        }
        written.is_ok()
    }

    /// Marks the work so far. Where that cannot be done, waits for it.
    pub fn mark(&self, entered: &Entered) -> Result<Option<Mark>> {
        if let Some(word) = self.flag {
            let mut marks = self.marks.lock();
            if self.write(word, *marks + 1, entered) {
                *marks += 1;
                return Ok(Some(Mark {
                    word,
                    value: *marks,
                }));
            }
        }
        self.synchronize(entered).map(|()| None)
    }

    /// After an error, nothing runs on the stream any more.
    pub fn is_idle(&self, entered: &Entered) -> Result<bool> {
        is_idle(self.handle, entered).or_else(|_| self.synchronize(entered).map(|()| true))
    }

    pub fn synchronize(&self, entered: &Entered) -> Result<()> {
        // SAFETY: the stream is alive.
        if unsafe { driver::cuStreamSynchronize(self.handle) }.is_err() {
            // A fault of the work shows here too; a failure of the call alone must not pass for its end.
            while !is_idle(self.handle, entered)? {
                std::thread::yield_now();
            }
        }
        Ok(())
    }

    pub fn destroy(self, entered: &Entered) {
        let _ = self.synchronize(entered);
        // SAFETY: the handle goes with `self`.
        let _ = unsafe { driver::cuStreamDestroy_v2(self.handle) };
    }
}

pub(super) fn is_idle(stream: usize, _: &Entered) -> Result<bool> {
    // SAFETY: callers pass a live stream.
    match unsafe { driver::cuStreamQuery(stream) } {
        Err(error) if error.code() == Some(code::NOT_READY) => Ok(false),
        result => result.map(|()| true),
    }
}

/// Work that has faulted never sets its flag, so a wait for one asks the driver now and then.
#[derive(Default)]
pub(super) struct Watch {
    polls: u8,
    since: Option<Instant>,
}

impl Watch {
    const INTERVAL: Duration = Duration::from_millis(1);

    pub fn is_due(&mut self) -> bool {
        // The clock takes longer to read than the flag.
        self.polls = self.polls.wrapping_add(1);
        if !self.polls.is_multiple_of(32) {
            return false;
        }
        let now = Instant::now();
        let due = now - *self.since.get_or_insert(now) > Self::INTERVAL;
        if due {
            self.since = Some(now);
        }
        due
    }
}

/// Spins until `poll` is true, and gives way to other threads once that takes long.
pub fn spin_until(mut poll: impl FnMut() -> Result<bool>) -> Result<()> {
    let mut polls = 0u32;
    while !poll()? {
        polls = polls.saturating_add(1);
        if polls < 1000 {
            std::hint::spin_loop()
        } else {
            std::thread::yield_now()
        }
    }
    Ok(())
}
