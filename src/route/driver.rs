//! What only the choice of route asks of the CUDA driver, each once in a job.

use super::loader::{attach, file_defining};
use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MPS_ENABLED;
use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
use libloading::os::unix::Library;
use std::ffi::{CStr, c_int};

const NAME: &CStr = c"libcuda.so.1";

pub(super) struct Driver(Library);

impl Driver {
    pub fn loaded() -> Option<Self> {
        attach(NAME).map(Self)
    }

    /// # Safety
    /// The words must fit the function, which ignores those past its own.
    unsafe fn call(&self, name: &CStr, [a, b, c]: [usize; 3]) -> Option<()> {
        type Function = unsafe extern "C" fn(usize, usize, usize) -> c_int;
        // SAFETY: the caller's promise.
        (unsafe { self.0.get::<Function>(name).ok()?(a, b, c) } == 0).then_some(())
    }

    /// For a function whose first argument is an output of at most 64 bits, and the rest integers.
    fn number(&self, name: &CStr, second: usize, third: usize) -> Option<usize> {
        let mut number = 0usize;
        // SAFETY: see above.
        unsafe { self.call(name, [&raw mut number as usize, second, third]) }.map(|()| number)
    }

    /// The file's name holds the full version, which no driver call gives.
    pub fn release(&self) -> Option<String> {
        let version = self.number(c"cuDriverGetVersion", 0, 0)?;
        let (major, minor) = (version / 1000, version % 1000 / 10);
        let file = file_defining(NAME, c"cuDriverGetVersion")?;
        let file = file.file_name()?.display();
        Some(format!("CUDA {major}.{minor} ({file})"))
    }

    /// MPS changes which route is faster, so it counts as part of the model.
    pub fn model(&self, device: i32) -> Option<String> {
        let (device, mut name) = (device as usize, [0u8; 256]);
        let words = [name.as_mut_ptr() as usize, name.len() - 1, device];
        // SAFETY: a buffer and its length.
        unsafe { self.call(c"cuDeviceGetName", words) }?;
        let name = CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy();
        let attribute = CU_DEVICE_ATTRIBUTE_MPS_ENABLED as usize;
        Some(
            match self.number(c"cuDeviceGetAttribute", attribute, device) {
                Some(1) => format!("{name} under MPS"),
                _ => name.into_owned(),
            },
        )
    }

    pub fn devices(&self) -> i32 {
        self.number(c"cuDeviceGetCount", 0, 0).unwrap_or(0) as i32
    }

    /// `None` on a thread that has no context.
    pub fn current_device(&self) -> Option<i32> {
        Some(self.number(c"cuCtxGetDevice", 0, 0)? as i32)
    }

    /// Memory pinned in each of an application's two ways, in the current context. It is never
    /// given back, since that waits for the application's kernels.
    pub fn pinned_samples(&self, bytes: usize) -> Option<[usize; 2]> {
        let spare = Vec::<u8>::leak(vec![1; 2 * bytes]);
        let registered = (spare.as_mut_ptr() as usize).next_multiple_of(bytes);
        let mut mode = CU_STREAM_CAPTURE_MODE_RELAXED as u32;
        let mode = [&raw mut mode as usize, 0, 0];
        // SAFETY: one value in and out, and a range of the leaked vector.
        unsafe {
            // Otherwise these calls would break another thread's graph capture.
            self.call(c"cuThreadExchangeStreamCaptureMode", mode)?;
            let allocated = self.number(c"cuMemHostAlloc", bytes, 0);
            let pinned = self.call(c"cuMemHostRegister_v2", [registered, bytes, 0]);
            self.call(c"cuThreadExchangeStreamCaptureMode", mode);
            pinned.and(allocated).map(|sample| [sample, registered])
        }
    }
}
