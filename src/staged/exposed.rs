//! The device memory in this process's windows.
//!
//! Many programs assume the unified memory model and never call `MPI_Win_sync`. So every window is
//! published before any call that another rank can learn from, and refreshed after any call that
//! this rank can learn from.

use super::after_caller;
use super::shadow::Shadow;
use crate::abi::{Handle, Mpi, Result};
use crate::layout::Region;
use crate::report::{self, Route};
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub struct Exposed {
    region: Region,
    /// `None` where MPI has the device memory itself. A window inside another shares its shadow.
    shadow: Option<Arc<Shadow>>,
}

static WINDOWS: Mutex<Vec<(Handle, Arc<Exposed>)>> = Mutex::new(Vec::new());
static ANY: AtomicBool = AtomicBool::new(false);

impl Exposed {
    pub fn new(mpi: &'static Mpi, region: Region, is_native: bool) -> Result<Exposed> {
        let route = if is_native {
            Route::Native
        } else {
            Route::Staged
        };
        let _span = report::message(route, region.bytes);
        let shadow = match covering(&region.span()) {
            _ if is_native => None,
            Some(shadow) => Some(shadow),
            None => Some(Arc::new(Shadow::new(mpi, region.clone())?)),
        };
        let this = Exposed { region, shadow };
        this.publish(mpi).map(|()| this)
    }

    pub fn address_for_mpi(&self) -> usize {
        let shift = self.shadow.as_ref().map_or(0, |shadow| shadow.shift());
        self.region.address.wrapping_add(shift)
    }

    fn publish(&self, mpi: &'static Mpi) -> Result<()> {
        match &self.shadow {
            Some(shadow) => shadow.publish(mpi, self.region.span()),
            None => after_caller(mpi, self.region.memory),
        }
    }

    fn refresh(&self, mpi: &'static Mpi) -> Result<()> {
        self.shadow
            .as_ref()
            .map_or(Ok(()), |shadow| shadow.refresh(mpi))
    }
}

#[inline]
pub fn any() -> bool {
    ANY.load(Relaxed)
}

fn all() -> Vec<(Handle, Arc<Exposed>)> {
    WINDOWS.lock().clone()
}

fn change(action: impl FnOnce(&mut Vec<(Handle, Arc<Exposed>)>)) {
    let mut windows = WINDOWS.lock();
    action(&mut windows);
    ANY.store(!windows.is_empty(), Relaxed);
}

fn covering(addresses: &Range<usize>) -> Option<Arc<Shadow>> {
    let windows = WINDOWS.lock();
    let mut shadows = windows.iter().filter_map(|(_, own)| own.shadow.as_ref());
    shadows.find(|shadow| shadow.covers(addresses)).cloned()
}

/// Whether MPI has some of these device addresses themselves in a window.
pub fn is_native(addresses: &Range<usize>) -> bool {
    WINDOWS.lock().iter().any(|(_, own)| {
        let span = own.region.span();
        own.shadow.is_none() && span.start < addresses.end && addresses.start < span.end
    })
}

pub fn add(window: Handle, memory: Exposed) {
    change(|windows| windows.push((window, Arc::new(memory))));
}

pub fn detach(window: Handle, address: usize) {
    change(|windows| windows.retain(|(own, at)| (*own, at.region.address) != (window, address)));
}

/// Runs the real call that frees a window, until which other ranks may still write to it.
pub fn free(
    mpi: &'static Mpi,
    window: Handle,
    real_call: impl FnOnce() -> Result<()>,
) -> Result<()> {
    // Found first, since another thread may get the same handle at once.
    let mut ended = all();
    ended.retain(|(own, _)| *own == window);
    real_call()?;
    let has_ended = |memory| ended.iter().any(|(_, own)| Arc::ptr_eq(own, &memory));
    change(|windows| windows.retain(|(_, memory)| !has_ended(memory.clone())));
    ended.iter().try_for_each(|(_, memory)| memory.refresh(mpi))
}

/// The application's base address, for a window that has a shadow.
pub fn shadowed_base(window: Handle) -> Option<usize> {
    let windows = WINDOWS.lock();
    let (_, memory) = windows.iter().rfind(|(own, _)| *own == window)?;
    memory.shadow.as_ref().map(|_| memory.region.address)
}

/// If these device addresses have a shadow: brings it up to date, and gives the shift to it.
pub fn lend(mpi: &'static Mpi, addresses: Range<usize>) -> Result<Option<usize>> {
    let publish = |shadow: Arc<Shadow>| {
        shadow.publish(mpi, addresses.clone())?;
        Ok(shadow.shift())
    };
    covering(&addresses).map(publish).transpose()
}

#[cold]
pub fn publish_all(mpi: &'static Mpi) -> Result<()> {
    all().iter().try_for_each(|(_, memory)| memory.publish(mpi))
}

#[cold]
pub fn refresh_all(mpi: &'static Mpi) -> Result<()> {
    all().iter().try_for_each(|(_, memory)| memory.refresh(mpi))
}
