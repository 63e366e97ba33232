//! The library's own state in one CUDA context.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;

use super::buffer::Spares;
use super::context::{self, Entered, Primary};
use super::device::Device;
use super::driver::{self, Error, Result, output};
use super::kernel::Modules;
use super::memory::{Kind, Memory, Witness};
use super::mover::LazyMover;
use super::pin::Pages;
use super::stream::{Lane, Stream};

static GPUS: RwLock<Vec<Arc<Gpu>>> = RwLock::new(Vec::new());

thread_local! {
    /// Inside a [`OneStep`]: the GPU that has been found alive in it, if any.
    static FOUND_LIVE: Cell<Option<Option<u64>>> = const { Cell::new(None) };
}

/// While it lives, this thread asks the driver only once whether a GPU has been reset. It spans the
/// start of one transfer, which asks a dozen times, and in which this thread runs no application code.
pub struct OneStep {
    outer: Option<Option<u64>>,
    _this_thread: PhantomData<*const ()>,
}

impl OneStep {
    pub fn begin() -> OneStep {
        OneStep {
            outer: FOUND_LIVE.replace(Some(FOUND_LIVE.get().flatten())),
            _this_thread: PhantomData,
        }
    }
}

impl Drop for OneStep {
    fn drop(&mut self) {
        FOUND_LIVE.set(self.outer);
    }
}

pub struct Gpu {
    id: u64,
    pub(super) device: Arc<Device>,
    context: usize,
    /// An allocation of our own. A reset frees it, and nothing else tells that one has happened.
    canary: Witness,
    streams: Vec<Stream>,
    /// Where the streams say how far they have come.
    flags: Option<Pages>,
    pub(super) modules: Modules,
    pub(super) spares: Spares,
    pub(super) mover: LazyMover,
    /// The last moment whose work the application's stream is known to have ended.
    pub(super) caller_idle_at: AtomicU64,
    /// Held where the memory names no context.
    primary: Option<Primary>,
}

impl Gpu {
    /// The GPU that holds `memory`; a fresh one after a device reset.
    pub fn of(memory: Memory) -> Result<Arc<Gpu>> {
        if !memory.on_device() {
            return Err(Error::Other("host memory belongs to no GPU"));
        }
        let serves = |gpu: &Gpu| match memory.context {
            0 => gpu.primary.is_some() && gpu.device.ordinal == memory.device,
            context => gpu.context == context,
        };
        if let Some(gpu) = GPUS.read().iter().find(|gpu| serves(gpu) && gpu.is_live()) {
            return Ok(gpu.clone());
        }
        let mut gpus = GPUS.write();
        // Dropped last, so that a dead GPU's reference never is the primary context's last.
        let _dead: Vec<_> = gpus.extract_if(.., |gpu| !gpu.is_live()).collect();
        if let Some(gpu) = gpus.iter().find(|gpu| serves(gpu)) {
            return Ok(gpu.clone());
        }
        let gpu = Arc::new(Gpu::start(memory)?);
        gpus.push(gpu.clone());
        Ok(gpu)
    }

    fn start(memory: Memory) -> Result<Gpu> {
        static STARTED: AtomicU64 = AtomicU64::new(0);
        let device = Device::get(memory.device)?;
        let primary = (memory.context == 0)
            .then(|| Primary::retain(memory.device))
            .transpose()?;
        let context = primary
            .as_ref()
            .map_or(memory.context, |primary| primary.context);
        let entered = context::enter(context)?;
        let flags = device
            .maps_host_memory
            .then(|| Pages::pinned(4096).ok())
            .flatten();
        // SAFETY: one output.
        let allocated = output(|address| unsafe { driver::cuMemAlloc_v2(address, 1) });
        // Staging needs no device memory, so a full card must not stop it.
        let address = allocated.or_else(|error| flags.as_ref().map(Pages::address).ok_or(error))?;
        let Some(canary) = Witness::at(address) else {
            flags.into_iter().for_each(|pages| pages.unpin(&entered));
            return Err(Error::Other("the driver does not identify its allocations"));
        };
        let mut gpu = Gpu {
            id: STARTED.fetch_add(1, Ordering::Relaxed),
            context,
            canary,
            streams: Vec::new(),
            flags,
            modules: Modules::default(),
            spares: Spares::default(),
            mover: LazyMover::default(),
            caller_idle_at: AtomicU64::new(0),
            device,
            primary,
        };
        for lane in Lane::ALL {
            let flag = gpu
                .flags
                .as_ref()
                .map(|pages| pages.address() + 128 * lane as usize);
            gpu.streams.push(Stream::create(flag)?);
        }
        Ok(gpu)
    }

    /// Never the same for two, also across a reset.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// False after a device reset, and once the driver has shut down.
    pub fn is_live(&self) -> bool {
        let found = FOUND_LIVE.get();
        if found == Some(Some(self.id)) {
            return true;
        }
        let live = self.canary.is_allocated();
        FOUND_LIVE.set(found.map(|_| live.then_some(self.id)));
        live
    }

    pub fn uuid(&self) -> [u8; 16] {
        self.device.uuid
    }

    pub fn multiprocessors(&self) -> u32 {
        self.device.multiprocessors
    }

    pub fn free_bytes(&self) -> Result<usize> {
        let _entered = self.enter()?;
        // SAFETY: two outputs.
        output(|free| unsafe { driver::cuMemGetInfo_v2(free, &mut 0) })
    }

    /// Until told otherwise, the card is taken to have two users.
    pub fn set_users(&self, ranks: usize) {
        self.device.users.store(ranks, Ordering::Relaxed);
    }

    /// How many ranks use the card.
    pub fn users(&self) -> usize {
        self.device.users.load(Ordering::Relaxed)
    }

    pub fn is_shared(&self) -> bool {
        self.users() > 1
    }

    /// Whether a kernel has to wait for the driver to switch from another rank's context.
    pub fn time_sliced(&self) -> bool {
        self.is_shared() && !self.device.under_mps
    }

    /// Describes plain device memory of this GPU.
    pub fn memory(&self) -> Memory {
        Memory {
            kind: Kind::Device,
            device: self.device.ordinal,
            context: self.context,
            witness: None,
        }
    }

    /// Whether this GPU's kernels may read and write `memory`.
    pub fn reaches(&self, memory: Memory) -> bool {
        match memory.kind {
            Kind::Host | Kind::Pinned => memory == Memory::PINNED && self.device.maps_host_memory,
            Kind::Pool | Kind::Vmm => memory.device == self.device.ordinal,
            Kind::Device | Kind::Managed => memory.context == self.context,
        }
    }

    pub(super) fn stream(&self, lane: Lane) -> &Stream {
        &self.streams[lane as usize]
    }

    /// Every use of a handle goes through here: after a reset, the driver crashes on them.
    pub(super) fn enter(&self) -> Result<Entered> {
        if self.is_live() {
            context::enter(self.context)
        } else {
            Err(Error::Reset)
        }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        let Ok(entered) = self.enter() else { return };
        self.streams
            .drain(..)
            .for_each(|stream| stream.destroy(&entered));
        self.mover.free(&entered);
        self.modules.unload(&entered);
        self.spares.free(&entered);
        if self.flags.as_ref().map(Pages::address) != Some(self.canary.address) {
            // SAFETY: allocated in `start`, and used for nothing.
            let _ = unsafe { driver::cuMemFree_v2(self.canary.address) };
        }
        self.flags
            .take()
            .into_iter()
            .for_each(|pages| pages.unpin(&entered));
    }
}

pub(super) fn for_each(action: impl FnMut(&Arc<Gpu>)) {
    GPUS.read().iter().for_each(action);
}

/// Lets go of every GPU. Safe after the driver has shut down.
pub fn shutdown() {
    for gpu in std::mem::take(&mut *GPUS.write()) {
        // A process that exits with a kernel running can take its MPS server down with it.
        if let Ok(entered) = gpu.enter() {
            for stream in &gpu.streams {
                let _ = stream.synchronize(&entered);
            }
        }
    }
}
