//! Kernels are PTX text, which the driver compiles on first use and then keeps in its cache.

use std::ffi::CString;
use std::ptr;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::context::Entered;
use super::driver::{self, Error, Result, output};
use super::gpu::Gpu;
use super::ptx::{Ptx, Target};
use crate::report;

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
        let parameters: SmallVec<[*const u64; 32]> = parameters.iter().map(ptr::from_ref).collect();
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

/// Failures are kept too, so that none is tried again for every message.
#[derive(Default)]
pub(super) struct Modules(Mutex<Vec<(&'static str, Result<Function>)>>);

impl Modules {
    pub fn unload(&mut self, _: &Entered) {
        for function in self
            .0
            .get_mut()
            .drain(..)
            .filter_map(|(_, loaded)| loaded.ok())
        {
            // SAFETY: the streams are gone, and with them every launch.
            let _ = unsafe { driver::cuModuleUnload(function.module) };
        }
    }
}

impl Gpu {
    /// The first call for a kernel compiles it, which takes tens of milliseconds.
    pub fn function(&self, kernel: &Kernel) -> Result<Function> {
        let mut modules = self.modules.0.lock();
        if let Some((_, loaded)) = modules.iter().find(|(name, _)| *name == kernel.name) {
            return loaded.clone();
        }
        let loaded = Function::load(kernel, self.device.target, &self.enter()?);
        if let Err(error) = &loaded {
            report::fallback(
                "no kernels",
                format_args!(
                    "{error}; using the slower copy engines. Check that the driver's libnvidia-ptxjitcompiler is installed."
                ),
            );
        }
        modules.push((kernel.name, loaded.clone()));
        loaded
    }
}
