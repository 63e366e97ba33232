//! The driver's entry points, taken from the `libcuda.so.1` that the application has loaded.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fmt, ptr};

use cudarc::driver::sys::{CUDA_MEMCPY2D, CUmemAccessDesc, CUmemAllocationProp};
use libloading::os::unix::Library;
use once_cell::sync::OnceCell;

pub type Result<T> = std::result::Result<T, Error>;

/// The results that the library tells apart. They are integers, as newer drivers add their own.
pub(super) mod code {
    pub const NOT_INITIALIZED: i32 = 3;
    pub const DEINITIALIZED: i32 = 4;
    pub const STUB_LIBRARY: i32 = 34;
    pub const NO_DEVICE: i32 = 100;
    pub const NOT_FOUND: i32 = 500;
    pub const NOT_READY: i32 = 600;
    pub const STREAM_CAPTURE_IMPLICIT: i32 = 906;
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{call} failed with {}", CodeName(*code))]
    Driver { call: &'static str, code: i32 },
    #[error("the device was reset, or its context destroyed")]
    Reset,
    #[error("{0}")]
    Other(&'static str),
}

impl Error {
    pub(super) fn code(&self) -> Option<i32> {
        match self {
            Error::Driver { code, .. } => Some(*code),
            _ => None,
        }
    }
}

struct CodeName(i32);

impl fmt::Display for CodeName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut name = ptr::null();
        // SAFETY: on success the driver has stored a static string in `name`.
        match unsafe { cuGetErrorName(self.0, &mut name).map(|()| CStr::from_ptr(name)) } {
            Ok(name) => f.write_str(&name.to_string_lossy()),
            Err(_) => write!(f, "CUDA error {}", self.0),
        }
    }
}

/// Declares each entry point as a function that returns a `Result`. Handles and addresses are `usize`.
macro_rules! entry_points {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Table {
            $($name: Option<unsafe extern "C" fn($($type),*) -> c_int>,)*
            _library: Library,
        }

        impl Table {
            fn attach(library: Library) -> Table {
                Table {
                    // SAFETY: the signatures are those of cuda.h.
                    $($name: unsafe { library.get(concat!(stringify!($name), "\0")) }.ok().map(|f| *f),)*
                    _library: library,
                }
            }
        }

        $(
            /// # Safety
            /// As for the driver's function of this name.
            #[allow(non_snake_case, clippy::too_many_arguments)]
            #[inline]
            pub(super) unsafe fn $name($($argument: $type),*) -> Result<()> {
                let code = match TABLE.get().and_then(|table| table.$name) {
                    // SAFETY: the caller's promise.
                    Some(function) => unsafe { function($($argument),*) },
                    None => code::NOT_FOUND,
                };
                if code == 0 { Ok(()) } else { Err(Error::Driver { call: stringify!($name), code }) }
            }
        )*
    };
}

entry_points! {
    cuGetErrorName(code: c_int, name: *mut *const c_char);
    cuPointerGetAttribute(value: *mut u64, attribute: c_uint, address: usize);
    cuPointerGetAttributes(count: c_uint, attributes: *const c_uint, values: *const *mut u64, address: usize);

    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGetAttribute(value: *mut c_int, attribute: c_uint, device: c_int);
    cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: c_int);
    cuDevicePrimaryCtxRetain(context: *mut usize, device: c_int);
    cuDevicePrimaryCtxRelease_v2(device: c_int);
    cuCtxGetCurrent(context: *mut usize);
    cuCtxGetDevice(device: *mut c_int);
    cuCtxPushCurrent_v2(context: usize);
    cuCtxPopCurrent_v2(context: *mut usize);
    cuCtxGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int);
    cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);

    cuStreamCreateWithPriority(stream: *mut usize, flags: c_uint, priority: c_int);
    cuStreamDestroy_v2(stream: usize);
    cuStreamIsCapturing(stream: usize, status: *mut c_uint);
    cuStreamQuery(stream: usize);
    cuStreamSynchronize(stream: usize);
    cuStreamWriteValue64_v2(stream: usize, address: usize, value: u64, flags: c_uint);

    cuMemAlloc_v2(address: *mut usize, bytes: usize);
    cuMemFree_v2(address: usize);
    cuMemGetInfo_v2(free: *mut usize, total: *mut usize);
    cuMemHostRegister_v2(address: usize, bytes: usize, flags: c_uint);
    cuMemHostUnregister(address: usize);
    cuMemcpyAsync(to: usize, from: usize, bytes: usize, stream: usize);
    cuMemcpy2DAsync_v2(copy: *const CUDA_MEMCPY2D, stream: usize);
    cuMemsetD8Async(to: usize, value: u8, bytes: usize, stream: usize);

    cuMemGetAllocationGranularity(bytes: *mut usize, properties: *const CUmemAllocationProp, option: c_uint);
    cuMemCreate(handle: *mut u64, bytes: usize, properties: *const CUmemAllocationProp, flags: u64);
    cuMemRelease(handle: u64);
    cuMemAddressReserve(address: *mut usize, bytes: usize, alignment: usize, wanted: usize, flags: u64);
    cuMemAddressFree(address: usize, bytes: usize);
    cuMemMap(address: usize, bytes: usize, offset: usize, handle: u64, flags: u64);
    cuMemUnmap(address: usize, bytes: usize);
    cuMemSetAccess(address: usize, bytes: usize, access: *const CUmemAccessDesc, count: usize);
    cuMemExportToShareableHandle(fd: *mut c_int, handle: u64, kind: c_uint, flags: u64);
    cuMemImportFromShareableHandle(handle: *mut u64, fd: usize, kind: c_uint);

    cuModuleLoadData(module: *mut usize, image: *const c_char);
    cuModuleGetFunction(function: *mut usize, module: usize, name: *const c_char);
    cuModuleUnload(module: usize);
    cuLaunchKernel(
        function: usize, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint,
        block_x: c_uint, block_y: c_uint, block_z: c_uint, shared_bytes: c_uint,
        stream: usize, parameters: *const *const u64, extra: *const c_void
    );
}

/// The result of a call that has one output.
pub(super) fn output<T: Default>(call: impl FnOnce(*mut T) -> Result<()>) -> Result<T> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

static TABLE: OnceCell<Table> = OnceCell::new();

/// Whether the driver is in the process. The application may load it at any time.
#[inline]
pub(super) fn is_loaded() -> bool {
    TABLE.get().is_some() || attach()
}

fn attach() -> bool {
    static SEARCHED_AT: AtomicU64 = AtomicU64::new(0);
    let loads = objects_ever_loaded();
    if SEARCHED_AT.load(Ordering::Relaxed) == loads {
        return false;
    }
    // SAFETY: RTLD_NOLOAD runs no initialiser.
    match unsafe { Library::open(Some("libcuda.so.1"), libc::RTLD_NOLOAD | libc::RTLD_LAZY) } {
        Ok(library) => {
            TABLE.get_or_init(|| Table::attach(library));
            true
        }
        Err(_) => {
            SEARCHED_AT.store(loads, Ordering::Relaxed);
            false
        }
    }
}

fn objects_ever_loaded() -> u64 {
    unsafe extern "C" fn first(
        info: *mut libc::dl_phdr_info,
        _: usize,
        count: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid record, and `count` is the variable below.
        unsafe { *count.cast() = (*info).dlpi_adds };
        1
    }
    let mut count = 0u64;
    // SAFETY: the callback only writes `count`.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut count).cast()) };
    count
}
