//! This node's CUDA driver. Unlike the library, the command loads and initialises it.

use std::ffi::{CStr, c_int};

use anyhow::{Context, Result, ensure};
use libloading::Library;
use once_cell::sync::OnceCell;

/// # Safety
/// The words must fit the function.
pub unsafe fn call(name: &str, words: &[usize]) -> Result<()> {
    type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> c_int;
    static DRIVER: OnceCell<Library> = OnceCell::new();
    // SAFETY: the caller's promise. C functions ignore arguments past their own.
    let code = unsafe {
        let driver = DRIVER.get_or_try_init(|| Library::new("libcuda.so.1"));
        let function = driver.ok().context("libcuda.so.1 is not found")?;
        let w = |index| words.get(index).copied().unwrap_or(0);
        function.get::<Function>(name)?(w(0), w(1), w(2), w(3), w(4))
    };
    ensure!(code == 0, "{name} failed with error {code}");
    Ok(())
}

/// Calls the driver. The arguments are all the command's own.
macro_rules! cu {
    ($name:ident($($argument:expr),*)) => {
        // Unlike `let`, a match keeps the temporaries that the words point to.
        match [$(mpistage::abi::Word::word($argument)),*] {
            // SAFETY: each use passes the arguments that cuda.h gives the function.
            words => unsafe { $crate::driver::call(stringify!($name), &words) },
        }
    };
}
pub(crate) use cu;

pub struct Driver {
    /// The newest CUDA that it supports, such as `12.8`.
    pub version: String,
    pub gpus: Vec<String>,
}

pub fn describe() -> Result<Driver> {
    let (mut version, mut count) = (0i32, 0i32);
    cu!(cuInit(0))?;
    cu!(cuDriverGetVersion(&mut version))?;
    cu!(cuDeviceGetCount(&mut count))?;
    let name_of = |device: i32| {
        let mut name = [0u8; 256];
        cu!(cuDeviceGetName(name.as_mut_ptr(), name.len() - 1, device))?;
        Ok(CStr::from_bytes_until_nul(&name)?
            .to_string_lossy()
            .into_owned())
    };
    Ok(Driver {
        version: format!("{}.{}", version / 1000, version % 1000 / 10),
        gpus: (0..count).map(name_of).collect::<Result<_>>()?,
    })
}
