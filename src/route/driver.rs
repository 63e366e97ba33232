//! What only the choice of route asks of the loader and of the CUDA driver, each once in a job.

use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MPS_ENABLED;
use cudarc::driver::sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
use libloading::os::unix::Library;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

const NAME: &CStr = c"libcuda.so.1";

/// A library that is already in the process.
pub(super) fn attach(name: &CStr) -> Option<Library> {
    let name = OsStr::from_bytes(name.to_bytes());
    // SAFETY: RTLD_NOLOAD runs no initialiser.
    unsafe { Library::open(Some(name), libc::RTLD_NOLOAD | libc::RTLD_LAZY) }.ok()
}

/// The real path of the file from which a loaded object gets a symbol.
pub(super) fn file_defining(object: &CStr, symbol: &CStr) -> Option<PathBuf> {
    let library = attach(object)?;
    // SAFETY: the address is only given to `dladdr`, whose name lives as long as `library`.
    unsafe {
        let address = *library.get::<*const c_void>(symbol).ok()?;
        let mut info: libc::Dl_info = std::mem::zeroed();
        let name = (libc::dladdr(address, &mut info) != 0).then_some(info.dli_fname)?;
        let path = Path::new(OsStr::from_bytes(CStr::from_ptr(name).to_bytes()));
        path.canonicalize().ok()
    }
}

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
