//! This node's CUDA driver. Unlike the library, the command loads and initialises it.

use std::ffi::{CStr, c_int, c_uint};

use anyhow::{Context, Result, ensure};
use libloading::Library;

pub struct Driver {
    /// The newest CUDA that it supports, such as `12.8`.
    pub version: String,
    pub gpus: Vec<String>,
}

pub fn describe() -> Result<Driver> {
    type Number = unsafe extern "C" fn(*mut c_int) -> c_int;
    type Init = unsafe extern "C" fn(c_uint) -> c_int;
    type Name = unsafe extern "C" fn(*mut u8, c_int, c_int) -> c_int;

    // SAFETY: the signatures are those of cuda.h, and the driver is never unloaded.
    unsafe {
        let cuda = Library::new("libcuda.so.1")
            .ok()
            .context("libcuda.so.1 is not found")?;
        let cuda = Box::leak(Box::new(cuda));
        let code = cuda.get::<Init>(c"cuInit")?(0);
        ensure!(code == 0, "cuInit failed with error {code}");

        let (mut version, mut count) = (0, 0);
        cuda.get::<Number>(c"cuDriverGetVersion")?(&mut version);
        cuda.get::<Number>(c"cuDeviceGetCount")?(&mut count);
        let get_name = cuda.get::<Name>(c"cuDeviceGetName")?;
        let gpus = (0..count).map(|device| {
            let mut name = [0; 256];
            get_name(name.as_mut_ptr(), name.len() as c_int - 1, device);
            let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
            name.to_string_lossy().into_owned()
        });
        Ok(Driver {
            version: format!("{}.{}", version / 1000, version % 1000 / 10),
            gpus: gpus.collect(),
        })
    }
}
