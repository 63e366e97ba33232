//! Contexts, and each thread's stack of them.

use crate::driver::{Driver, Guard, new_handle};
use crate::error::*;
use crate::memory::{MEMORY, View};
use crate::queue::{self, Stream};
use std::cell::RefCell;
use std::collections::HashMap;
use std::mem::ManuallyDrop;

#[derive(Default)]
pub struct Context {
    pub device: usize,
    pub flags: u32,
    pub retained: usize,
    /// The legacy default stream, new after each reset. None while the context is not active.
    pub legacy: Option<usize>,
    pub per_thread: HashMap<libc::pthread_t, usize>,
    pub peers: Vec<usize>,
    /// A failed kernel fails every later call.
    pub failure: Option<Error>,
}

pub fn with_stack<T>(use_it: impl FnOnce(&mut Vec<usize>) -> T) -> T {
    // No destructor: programs call the driver from `atexit`.
    thread_local!(static STACK: ManuallyDrop<RefCell<Vec<usize>>> =
        const { ManuallyDrop::new(RefCell::new(Vec::new())) });
    STACK.with(|stack| use_it(&mut stack.borrow_mut()))
}

pub fn top() -> usize {
    with_stack(|stack| stack.last().copied().unwrap_or(0))
}

impl Driver {
    pub fn new_context(&mut self, device: usize) -> usize {
        let handle = new_handle();
        self.contexts.insert(
            handle,
            Context {
                device,
                ..Context::default()
            },
        );
        handle
    }

    pub fn primary(&mut self, device: usize) -> usize {
        if !self.primaries.contains_key(&device) {
            let handle = self.new_context(device);
            self.primaries.insert(device, handle);
        }
        self.primaries[&device]
    }

    pub fn any_context(&mut self, handle: usize) -> Result<&mut Context> {
        self.contexts.get_mut(&handle).ok_or(INVALID_CONTEXT)
    }

    pub fn activate(&mut self, handle: usize) -> Result {
        if self.any_context(handle)?.legacy.is_none() {
            let legacy = self.add_stream(Stream::new(handle, true));
            self.any_context(handle)?.legacy = Some(legacy);
        }
        Ok(())
    }

    /// A context that can take work.
    pub fn context(&mut self, handle: usize) -> Result<&mut Context> {
        let context = self.any_context(handle)?;
        require(context.legacy.is_some(), CONTEXT_IS_DESTROYED)?;
        context.failure.map_or(Ok(context), Err)
    }

    /// The calling thread's context and its device.
    pub fn current(&mut self) -> Result<(usize, usize)> {
        let handle = top();
        Ok((handle, self.context(handle)?.device))
    }

    pub fn view(&self, handle: usize) -> View {
        let context = &self.contexts[&handle];
        View {
            device: context.device,
            contexts: [&[handle], &context.peers[..]].concat(),
        }
    }
}

/// Destroys all that the context owns. Work that has not started never runs.
pub fn reset(driver: &mut Guard, handle: usize) -> Result {
    queue::abandon(driver, handle);
    let context = driver.any_context(handle)?;
    *context = Context {
        device: context.device,
        retained: context.retained,
        ..Context::default()
    };
    for other in driver.contexts.values_mut() {
        other.peers.retain(|&peer| peer != handle);
    }
    driver.events.retain(|_, event| event.context != handle);
    let Driver {
        modules, functions, ..
    } = &mut **driver;
    modules.retain(|_, context| *context != handle);
    functions.retain(|_, (module, _)| modules.contains_key(module));
    MEMORY.write().free_context(handle)
}
