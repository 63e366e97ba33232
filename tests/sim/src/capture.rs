//! Stream capture, and the calls that break it.

use crate::driver::Driver;
use crate::error::*;
use crate::work::Work;
use std::cell::Cell;

pub const GLOBAL: u32 = 0;
pub const RELAXED: u32 = 2;

thread_local!(pub static THREAD_MODE: Cell<u32> = const { Cell::new(GLOBAL) });

pub fn this_thread() -> libc::pthread_t {
    // SAFETY: it has no precondition.
    unsafe { libc::pthread_self() }
}

pub struct Capture {
    pub mode: u32,
    pub thread: libc::pthread_t,
    pub broken: bool,
    pub work: Vec<Work>,
}

impl Driver {
    /// Guards what the documentation of `cuThreadExchangeStreamCaptureMode` calls potentially
    /// unsafe: allocating, freeing, and waiting or asking for the end of work.
    pub fn unsafe_in_capture(&mut self) -> Result {
        let mode = THREAD_MODE.get();
        let mut outcome = Ok(());
        for capture in self
            .streams
            .values_mut()
            .filter_map(|stream| stream.capture.as_mut())
        {
            let own = capture.thread == this_thread() && capture.mode != RELAXED;
            if mode != RELAXED && (own || (mode == GLOBAL && capture.mode == GLOBAL)) {
                capture.broken = true;
                outcome = Err(STREAM_CAPTURE_UNSUPPORTED);
            }
        }
        outcome
    }

    /// The captures that any use of `stream` would join, because it is the legacy stream.
    pub fn implicit_captures(&mut self, stream: usize) -> impl Iterator<Item = &mut Capture> {
        let context = self.streams[&stream].context;
        let legacy = self.contexts[&context].legacy == Some(stream);
        self.streams
            .values_mut()
            .filter(move |other| legacy && other.blocking && other.context == context)
            .filter_map(|other| other.capture.as_mut())
    }

    pub fn break_implicit_captures(&mut self, stream: usize) -> Result {
        let mut outcome = Ok(());
        for capture in self.implicit_captures(stream) {
            capture.broken = true;
            outcome = Err(STREAM_CAPTURE_IMPLICIT);
        }
        outcome
    }

    /// Guards a wait for `stream`, or a query of it.
    pub fn observe(&mut self, stream: usize) -> Result {
        self.break_implicit_captures(stream)?;
        if let Some(capture) = &mut self.stream_mut(stream).capture {
            capture.broken = true;
            return Err(STREAM_CAPTURE_UNSUPPORTED);
        }
        Ok(())
    }
}
