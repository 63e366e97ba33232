//! The process's driver: its life cycle and its handles.

use crate::context::Context;
use crate::error::*;
use crate::ptx::Kernel;
use crate::queue::{Event, Stream};
use crate::settings::SETTINGS;
use crate::work::Work;
use parking_lot::{Mutex, MutexGuard};
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicI32, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Once};

#[derive(Default)]
pub struct Driver {
    pub contexts: HashMap<usize, Context>,
    /// By device. A primary context keeps its handle through a reset.
    pub primaries: HashMap<usize, usize>,
    pub streams: BTreeMap<usize, Stream>,
    pub events: HashMap<usize, Event>,
    /// The context of each module.
    pub modules: HashMap<usize, usize>,
    /// The module and the code of each function.
    pub functions: HashMap<usize, (usize, Arc<Kernel>)>,
    pub graphs: HashMap<usize, Vec<Work>>,
}

pub type Guard = MutexGuard<'static, Driver>;

pub fn lock() -> Guard {
    static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(Mutex::default);
    DRIVER.lock()
}

/// Never the same twice, so that a stale handle is always caught.
pub fn new_handle() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(16, SeqCst)
}

pub fn stale(what: &str, handle: usize) -> ! {
    die(format_args!(
        "{what} {handle:#x} was destroyed, lost in a reset, or never made"
    ))
}

static STATE: AtomicI32 = AtomicI32::new(NOT_INITIALIZED.0);

pub fn running() -> Result {
    match STATE.load(SeqCst) {
        0 => Ok(()),
        code => Err(Error(code)),
    }
}

pub fn start() -> Result {
    extern "C" fn at_exit() {
        STATE.store(DEINITIALIZED.0, SeqCst);
    }
    extern "C" fn in_forked_child() {
        STATE.store(NOT_INITIALIZED.0, SeqCst);
    }
    static START: Once = Once::new();
    require(!SETTINGS.visible.is_empty(), NO_DEVICE)?;
    START.call_once(|| {
        STATE.store(0, SeqCst);
        // SAFETY: both handlers only store to an atomic.
        unsafe {
            libc::atexit(at_exit);
            libc::pthread_atfork(None, None, Some(in_forked_child));
        }
        std::thread::spawn(crate::queue::serve);
    });
    running()
}

pub fn device(ordinal: i32) -> Result<usize> {
    require((ordinal as usize) < SETTINGS.visible.len(), INVALID_DEVICE)?;
    Ok(ordinal as usize)
}

pub fn reaches(device: usize, other: usize) -> bool {
    device == other || SETTINGS.peer_access
}

/// Fails a call that the simulated version of the driver would not have.
pub fn since(version: i32) -> Result {
    require(SETTINGS.version >= version, NOT_SUPPORTED)
}
