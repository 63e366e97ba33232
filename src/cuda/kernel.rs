//! Kernels are PTX text, which the driver compiles on first use and then keeps in its cache.

use std::collections::hash_map::Entry;
use std::ffi::CString;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{ptr, thread};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::context::{self, Entered};
use super::driver::{self, Error, Result, output};
use super::gpu::Gpu;
use super::ptx::{Ptx, Target};
use crate::report;

const LOAD_PATIENCE: Duration = Duration::from_secs(2);

pub struct Kernel {
    pub name: &'static str,
    body: fn(&mut Ptx),
}

impl Kernel {
    pub const fn new(name: &'static str, body: fn(&mut Ptx)) -> Kernel {
        Kernel { name, body }
    }

    /// A module that holds this kernel alone.
    pub fn ptx(&self, target: Target) -> String {
        let mut ptx = Ptx::new(target);
        (self.body)(&mut ptx);
        ptx.module(self.name)
    }
}

/// A kernel loaded on one `Gpu`.
#[derive(Clone, Copy)]
pub struct Function {
    module: usize,
    handle: usize,
}

impl Function {
    fn load(kernel: &Kernel, target: Target, _: &Entered) -> Result<Function> {
        let text = |text: &str| {
            CString::new(text).map_err(|_| Error::Other("a kernel's text holds a NUL"))
        };
        let (ptx, name) = (text(&kernel.ptx(target))?, text(kernel.name)?);
        // SAFETY: both strings end in NUL, and the module is ours.
        unsafe {
            let module = output(|module| driver::cuModuleLoadData(module, ptx.as_ptr()))?;
            let handle =
                output(|function| driver::cuModuleGetFunction(function, module, name.as_ptr()))
                    .inspect_err(|_| drop(driver::cuModuleUnload(module)))?;
            Ok(Function { module, handle })
        }
    }

    pub(super) fn launch(
        self,
        stream: usize,
        blocks: u32,
        threads: u32,
        parameters: &[u64],
        _: &Entered,
    ) -> Result<()> {
        let parameters: SmallVec<*const u64, 32> = parameters.iter().map(ptr::from_ref).collect();
        // SAFETY: `Ptx` declares only 64-bit parameters, and the driver copies them before it returns.
        unsafe {
            driver::cuLaunchKernel(
                self.handle,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                parameters.as_ptr(),
                ptr::null(),
            )
        }
    }
}

/// Empty while it loads. A failure is kept too, so that it is not tried again for every message.
type Module = Arc<OnceCell<Result<Function>>>;

#[derive(Default)]
pub(super) struct Modules(Mutex<FxHashMap<&'static str, Module>>);

impl Modules {
    pub fn unload(&mut self, _: &Entered) {
        for (_, module) in self.0.get_mut().drain() {
            if let Some(Ok(function)) = module.get() {
                // SAFETY: the streams are gone, and with them every launch.
                let _ = unsafe { driver::cuModuleUnload(function.module) };
            }
        }
    }
}

impl Gpu {
    /// The first call for a kernel compiles it, which takes about a tenth of a second.
    ///
    /// The driver loads a module only once every kernel in the context has ended, and one of the
    /// application's may be waiting for this very message. So another thread does the loading, and
    /// if that takes long, this fails until it is done.
    pub fn function(&self, kernel: &'static Kernel) -> Result<Function> {
        let mut modules = self.modules.0.lock();
        let module = match modules.entry(kernel.name) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(self.load(kernel)?),
        };
        module
            .get()
            .cloned()
            .unwrap_or(Err(Error::Other("a kernel is still being loaded")))
    }

    fn load(&self, kernel: &'static Kernel) -> Result<Module> {
        self.enter()?;
        let (context, target) = (self.memory().context, self.device.target);
        let module = Module::default();
        let result = module.clone();
        let loader = thread::Builder::new()
            .name("mpistage-load".into())
            .spawn(move || {
                let loaded = context::enter(context)
                    .and_then(|entered| Function::load(kernel, target, &entered));
                result.get_or_init(|| loaded.inspect_err(report_failure));
            });
        let deadline = Instant::now() + LOAD_PATIENCE;
        match loader {
            Ok(loader) => {
                while !loader.is_finished() && Instant::now() < deadline {
                    thread::sleep(Duration::from_micros(200));
                }
            }
            Err(_) => drop(
                module.set(
                    Err(Error::Other("no thread could be started to load a kernel"))
                        .inspect_err(report_failure),
                ),
            ),
        }
        Ok(module)
    }
}

fn report_failure(error: &Error) {
    report::fallback(
        "no kernels",
        format_args!(
            "{error}; using the slower copy engines. Check that the driver's libnvidia-ptxjitcompiler is installed."
        ),
    );
}
