//! Datatypes and communicators that the application may free while we still have to name them.

use crate::abi::{Handle, Mpi, Result};
use crate::sync::Guarded;
use rustc_hash::{FxBuildHasher, FxHashMap};

type Free = fn(&Mpi, Handle) -> Result<()>;

#[derive(Default)]
struct Holders {
    count: usize,
    postponed: Option<Free>,
}

static HELD: Guarded<FxHashMap<Handle, Holders>> =
    Guarded::new(FxHashMap::with_hasher(FxBuildHasher));

/// Keeps a handle valid.
pub struct Hold(&'static Mpi, Handle);

impl Hold {
    pub fn new(mpi: &'static Mpi, handle: Handle) -> Self {
        HELD.with(|held| held.entry(handle).or_default().count += 1);
        Self(mpi, handle)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let postponed = HELD.with(|held| {
            let holders = held.get_mut(&self.1)?;
            holders.count -= 1;
            if holders.count > 0 {
                None
            } else {
                held.remove(&self.1)?.postponed
            }
        });
        if let Some(free) = postponed {
            let _ = free(self.0, self.1);
        }
    }
}

/// Frees the handle now, or once its last [`Hold`] is dropped.
pub fn free_when_unheld(mpi: &Mpi, handle: Handle, free: Free) -> Result<()> {
    let postpone = |holders: &mut Holders| holders.postponed = Some(free);
    match HELD.with(|held| held.get_mut(&handle).map(postpone)) {
        Some(()) => Ok(()),
        None => free(mpi, handle),
    }
}
