//! NVTX ranges, for Nsight Systems.
//!
//! NVTX has no library to link. A profiler names its own in a variable, and each client lets it fill
//! in tables of functions (`nvtx3/nvtxDetail/nvtxInit.h`). NVIDIA's crate does the same, but needs
//! libclang to build.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use libloading::Library;
use once_cell::sync::{Lazy, OnceCell};

use super::Route;

const VERSION: u16 = 3;
const EXPORT_CALLBACKS: u32 = 1;
const EXPORT_VERSION: u32 = 3;
/// The modules are numbered from 1, and none has more functions than this.
const MODULES: usize = 7;
const FUNCTIONS: usize = 16;
const MODULE_CORE2: usize = 5;
const DOMAIN_RANGE_START: usize = 2;
const DOMAIN_RANGE_END: usize = 3;
const DOMAIN_CREATE: usize = 12;
const PAYLOAD_UNSIGNED_64: i32 = 1;
const MESSAGE_ASCII: i32 = 1;

type Slot = AtomicPtr<c_void>;

/// `nvtxEventAttributes_v2`
#[repr(C)]
struct Event {
    version: u16,
    size: u16,
    category_and_colour: [u32; 3],
    payload_type: i32,
    reserved: i32,
    payload: u64,
    message_type: i32,
    message: *const c_char,
}

/// `NvtxExportTableCallbacks`
#[repr(C)]
struct Callbacks(
    usize,
    unsafe extern "C" fn(c_uint, *mut *const Option<&'static Slot>, *mut c_uint) -> c_int,
);

/// `NvtxExportTableVersionInfo`
#[repr(C)]
struct VersionInfo(usize, u32, u32, extern "C" fn(u32));

struct Profiler {
    domain: usize,
    start: unsafe extern "C" fn(usize, *const Event) -> u64,
    end: unsafe extern "C" fn(usize, u64),
}

static PROFILER: OnceCell<Profiler> = OnceCell::new();
static SLOTS: [[Slot; FUNCTIONS]; MODULES] =
    [const { [const { Slot::new(ptr::null_mut()) }; _] }; _];

/// Attaches to the profiler, if the process runs under one.
pub(super) fn attach() {
    let Some(path) = std::env::var_os("NVTX_INJECTION64_PATH").filter(|path| !path.is_empty())
    else {
        return;
    };
    // SAFETY: the variable names an NVTX tool, as every NVTX client assumes.
    match unsafe { Library::new(&path).ok().and_then(|tool| connect(tool)) } {
        Some(profiler) => drop(PROFILER.set(profiler)),
        None => log::info!("{} takes no NVTX ranges", path.display()),
    }
}

/// # Safety
/// `tool` must follow NVTX's protocol.
unsafe fn connect(tool: Library) -> Option<Profiler> {
    type Initialize = unsafe extern "C" fn(extern "C" fn(u32) -> *const c_void) -> c_int;
    type Create = unsafe extern "C" fn(*const c_char) -> usize;
    // The tool may have started threads, whatever it answers.
    let tool = Box::leak(Box::new(tool));
    // SAFETY: the signatures are those of nvtxTypes.h.
    unsafe {
        let initialize = tool.get::<Initialize>(c"InitializeInjectionNvtx2").ok()?;
        if initialize(export_table) == 0 {
            return None;
        }
        Some(Profiler {
            start: function(DOMAIN_RANGE_START)?,
            end: function(DOMAIN_RANGE_END)?,
            domain: function::<Create>(DOMAIN_CREATE)?(c"mpistage".as_ptr()),
        })
    }
}

/// # Safety
/// `F` must be the type of that function.
unsafe fn function<F>(index: usize) -> Option<F> {
    let address = SLOTS[MODULE_CORE2][index].load(Relaxed);
    // SAFETY: the caller's promise.
    (!address.is_null()).then(|| unsafe { std::mem::transmute_copy(&address) })
}

extern "C" fn export_table(id: u32) -> *const c_void {
    extern "C" fn ignore(_tool_version: u32) {}
    static CALLBACKS: Callbacks = Callbacks(size_of::<Callbacks>(), module_table);
    static INFO: VersionInfo = VersionInfo(size_of::<VersionInfo>(), VERSION as u32, 0, ignore);
    match id {
        EXPORT_CALLBACKS => (&raw const CALLBACKS).cast(),
        EXPORT_VERSION => (&raw const INFO).cast(),
        _ => ptr::null(),
    }
}

/// Gives a module's slots as an array of pointers that starts and ends with a null.
unsafe extern "C" fn module_table(
    module: c_uint,
    table: *mut *const Option<&'static Slot>,
    size: *mut c_uint,
) -> c_int {
    static TABLES: Lazy<[[Option<&Slot>; FUNCTIONS + 1]; MODULES]> = Lazy::new(|| {
        let pointers = |slots: &'static [Slot; _]| {
            std::array::from_fn(|index| slots.get(index).filter(|_| index > 0))
        };
        SLOTS.each_ref().map(pointers)
    });
    let Some(pointers) = TABLES.get(module as usize).filter(|_| module > 0) else {
        return 0;
    };
    // SAFETY: each output is null or valid.
    let (table, size) = unsafe { (table.as_mut(), size.as_mut()) };
    if let Some(table) = table {
        *table = pointers.as_ptr();
    }
    if let Some(size) = size {
        *size = FUNCTIONS as c_uint;
    }
    1
}

/// Open until it is dropped, on any thread.
#[derive(Debug)]
pub(super) struct Range(u64);

impl Range {
    /// Named for the route, with the size as its payload.
    #[inline]
    pub fn start(route: Route, bytes: usize) -> Option<Self> {
        let profiler = PROFILER.get()?;
        let event = Event {
            version: VERSION,
            size: size_of::<Event>() as u16,
            category_and_colour: [0; 3],
            payload_type: PAYLOAD_UNSIGNED_64,
            reserved: 0,
            payload: bytes as u64,
            message_type: MESSAGE_ASCII,
            message: route.c_name().as_ptr(),
        };
        // SAFETY: the tool's own domain, and an event that outlives the call.
        Some(Self(unsafe { (profiler.start)(profiler.domain, &event) }))
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        if let Some(profiler) = PROFILER.get() {
            // SAFETY: the tool's own domain and range.
            unsafe { (profiler.end)(profiler.domain, self.0) }
        }
    }
}
