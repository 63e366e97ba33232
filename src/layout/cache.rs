//! What is known of each datatype, for as long as its handle means that type.
//!
//! A derived type's entry is tied to an attribute on the type (MPI 4.1, section 7.7.4). MPI deletes
//! the attribute before it reuses the handle, whichever binding or inner layer frees the type.
//! No lock is held across a call to MPI, which may call back.

use std::borrow::Cow;
use std::ffi::c_int;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::decode::{Decoded, decode};
use super::homes;
use super::inquiry::Facts;
use super::twin::{self, Twin};
use crate::abi::{Error, Handle, Mpi, Result};
use crate::real;

pub struct Known {
    pub handle: Handle,
    pub facts: Facts,
    pub predefined: bool,
    decoded: OnceLock<Decoded>,
    probes: OnceLock<Box<[isize]>>,
    twin: Mutex<Option<Twin>>,
}

/// Several times the number of named types in any MPI.
const SLOTS: usize = 512;

/// A hash table that only grows, so that reading it takes no lock.
static NAMED: [OnceLock<Arc<Known>>; SLOTS] = [const { OnceLock::new() }; SLOTS];
static OTHERS: RwLock<FxHashMap<Handle, Arc<Known>>> =
    RwLock::new(FxHashMap::with_hasher(FxBuildHasher));
static KEYVAL: Mutex<Option<c_int>> = Mutex::new(None);

#[inline]
fn slots(datatype: Handle) -> impl Iterator<Item = &'static OnceLock<Arc<Known>>> {
    let first = datatype.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - SLOTS.ilog2());
    (0..SLOTS).map(move |step| &NAMED[(first + step) % SLOTS])
}

/// A named type that has been seen before.
#[inline]
pub fn named(datatype: Handle) -> Option<&'static Arc<Known>> {
    slots(datatype)
        .map_while(OnceLock::get)
        .find(|known| known.handle == datatype)
}

#[inline]
pub fn known(mpi: &Mpi, datatype: Handle) -> Result<Cow<'static, Arc<Known>>> {
    match named(datatype) {
        Some(known) => Ok(Cow::Borrowed(known)),
        None => other(mpi, datatype).map(Cow::Owned),
    }
}

fn other(mpi: &Mpi, datatype: Handle) -> Result<Arc<Known>> {
    if let Some(known) = OTHERS.read().get(&datatype) {
        return Ok(known.clone());
    }
    // Asking MPI about these would run the world's error handler, and not the call's.
    if datatype == mpi.handles.datatype_null || datatype == Handle(0) {
        return Err(Error::Class(mpi.numbers.err_type));
    }
    let facts = Facts::of(datatype)?;
    let known = Arc::new(Known {
        handle: datatype,
        predefined: facts.is_predefined(mpi),
        facts,
        decoded: OnceLock::new(),
        probes: OnceLock::new(),
        twin: Mutex::new(None),
    });
    if known.facts.is_named(mpi) {
        let mut filled = slots(datatype).map(|slot| slot.get_or_init(|| known.clone()));
        return Ok(filled
            .find(|k| k.handle == datatype)
            .unwrap_or(&known)
            .clone());
    }
    twin::free_unused(mpi);
    // SAFETY: a valid type and key. The value is the handle, and is never used as a pointer.
    unsafe { real!(Type_set_attr(datatype, keyval()?, datatype)) }?;
    OTHERS.write().insert(datatype, known.clone());
    Ok(known)
}

fn keyval() -> Result<c_int> {
    type W = usize;
    extern "C" fn copy(_: W, _: c_int, _: W, _: W, _: W, inherit: &mut c_int) -> c_int {
        *inherit = 0;
        0
    }
    extern "C" fn delete(_: W, _: c_int, handle: W, _: W) -> c_int {
        remove(Handle(handle));
        0
    }

    if let Some(keyval) = *KEYVAL.lock() {
        return Ok(keyval);
    }
    let (copy, delete, mut keyval) = (copy as *const (), delete as *const (), 0);
    // SAFETY: the callbacks have the standard's signatures, with handles passed as words.
    unsafe { real!(Type_create_keyval(copy, delete, &mut keyval, 0usize)) }?;
    let first = *KEYVAL.lock().get_or_insert(keyval);
    if first != keyval {
        free_keyval(keyval);
    }
    Ok(first)
}

fn free_keyval(mut keyval: c_int) {
    // SAFETY: a pointer to a key that this module made.
    let _ = unsafe { real!(Type_free_keyval(&mut keyval)) };
}

fn remove(datatype: Handle) {
    // A large layout is freed after the lock is given up.
    let known = OTHERS.write().remove(&datatype);
    drop(known);
}

/// Drops what is known of a type that is about to be freed.
pub fn forget(mpi: &Mpi, datatype: Handle) {
    remove(datatype);
    twin::free_unused(mpi);
}

/// Gives everything back to MPI before it is finalised.
pub fn forget_all(mpi: &Mpi) {
    drop(std::mem::take(&mut *OTHERS.write()));
    for known in NAMED.iter().filter_map(OnceLock::get) {
        known.twin.lock().take();
    }
    twin::end_era(mpi);
    let keyval = KEYVAL.lock().take();
    if let Some(keyval) = keyval {
        free_keyval(keyval);
    }
}

impl Known {
    /// Predefined, and with no padding: any count of it is one run of bytes.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.predefined && self.facts.extent == self.facts.size as isize
    }

    pub fn decoded(&self, mpi: &Mpi) -> Result<&Decoded> {
        if let Some(decoded) = self.decoded.get() {
            return Ok(decoded);
        }
        let decoded = decode(mpi, self.handle)?;
        Ok(self.decoded.get_or_init(|| decoded))
    }

    /// See [`homes::probes`].
    pub fn probes(&self, mpi: &Mpi) -> Result<&[isize]> {
        let shape = &self.decoded(mpi)?.layout.shape;
        Ok(self.probes.get_or_init(|| homes::probes(shape)))
    }

    pub fn twin(&self, mpi: &Mpi) -> Result<Twin> {
        if let Some(twin) = &*self.twin.lock() {
            return Ok(twin.clone());
        }
        let Decoded {
            layout, signature, ..
        } = self.decoded(mpi)?;
        let has_gaps = !layout.elements(2)?.node.is_run();
        let twin = Twin::build(mpi, signature, has_gaps)?;
        Ok(self.twin.lock().get_or_insert(twin).clone())
    }
}
