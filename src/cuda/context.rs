//! Borrowing a context, and leaving the calling thread as it was.

use std::marker::PhantomData;

use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

use super::driver::{self, Result, output};

/// While it lives, a context is current, and the thread's calls do not break any graph capture.
pub(super) struct Entered {
    pushed: bool,
    capture_mode: Option<u32>,
    _this_thread: PhantomData<*const ()>,
}

pub(super) fn enter(context: usize) -> Result<Entered> {
    let pushed = current() != Some(context);
    if pushed {
        // SAFETY: callers pass a context that they have just seen alive.
        unsafe { driver::cuCtxPushCurrent_v2(context) }?;
    }
    let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED as u32;
    // SAFETY: one value in and out.
    let exchanged = unsafe { driver::cuThreadExchangeStreamCaptureMode(&mut mode) };
    Ok(Entered {
        pushed,
        capture_mode: exchanged.ok().map(|()| mode),
        _this_thread: PhantomData,
    })
}

impl Drop for Entered {
    fn drop(&mut self) {
        // SAFETY: undoes `enter`, on the same thread.
        unsafe {
            if let Some(mode) = &mut self.capture_mode {
                let _ = driver::cuThreadExchangeStreamCaptureMode(mode);
            }
            if self.pushed {
                let _ = driver::cuCtxPopCurrent_v2(&mut 0);
            }
        }
    }
}

fn current() -> Option<usize> {
    // SAFETY: one output.
    output(|context| unsafe { driver::cuCtxGetCurrent(context) })
        .ok()
        .filter(|&context| context != 0)
}

/// The thread's context, if it is on this device.
pub(super) fn current_on(device: i32) -> Option<usize> {
    // SAFETY: one output.
    current().filter(|_| output(|device| unsafe { driver::cuCtxGetDevice(device) }) == Ok(device))
}

/// A reference to a device's primary context.
pub(super) struct Primary {
    device: i32,
    pub context: usize,
}

impl Primary {
    pub fn retain(device: i32) -> Result<Primary> {
        // SAFETY: one output.
        let context =
            output(|context| unsafe { driver::cuDevicePrimaryCtxRetain(context, device) })?;
        Ok(Primary { device, context })
    }
}

impl Drop for Primary {
    fn drop(&mut self) {
        // SAFETY: balances `retain`. A reset does not release a reference.
        let _ = unsafe { driver::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}
