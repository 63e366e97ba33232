//! A datatype's packed twin: the same sequence of predefined types, with no gaps.

use std::ffi::{c_int, c_short};
use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::inquiry::Facts;
use crate::abi::{self, Handle, Mpi, Result};
use crate::real;

/// A type signature (MPI 4.1, section 5.1): `count` times `unit`.
#[derive(Clone)]
pub struct Signature {
    count: usize,
    unit_size: usize,
    unit: Unit,
}

#[derive(Clone)]
enum Unit {
    Predefined(Handle),
    /// A value-and-index pair without the padding at its end.
    Unpadded(Handle),
    Sequence(Arc<[Signature]>),
}

impl Unit {
    fn is(&self, other: &Unit) -> bool {
        match (self, other) {
            (Unit::Predefined(a), Unit::Predefined(b)) | (Unit::Unpadded(a), Unit::Unpadded(b)) => {
                a == b
            }
            (Unit::Sequence(a), Unit::Sequence(b)) => Arc::ptr_eq(a, b),
            _ => false,
        }
    }
}

impl Signature {
    fn one(datatype: Handle, size: usize) -> Signature {
        Signature {
            count: 1,
            unit_size: size,
            unit: Unit::Predefined(datatype),
        }
    }

    pub fn predefined(mpi: &Mpi, datatype: Handle, facts: &Facts) -> Signature {
        let handles = &mpi.handles;
        if facts.size == 0 {
            Signature::one(handles.byte, 1).times(0)
        } else if facts.extent == facts.size as isize {
            Signature::one(datatype, facts.size)
        } else if facts.true_bounds.len() == facts.size {
            Signature {
                unit: Unit::Unpadded(datatype),
                ..Signature::one(datatype, facts.size)
            }
        } else if datatype == handles.short_int {
            let value = Signature::one(handles.short, size_of::<c_short>());
            Signature::sequence([value, Signature::one(handles.int, size_of::<c_int>())])
        } else {
            Signature::one(handles.byte, 1).times(facts.size)
        }
    }

    /// Whether a cut at a multiple of eight bytes can fall inside a predefined type.
    fn straddles_words(&self) -> bool {
        !matches!(self.unit, Unit::Predefined(_)) || self.unit_size > 8
    }

    fn size(&self) -> usize {
        self.count * self.unit_size
    }

    pub fn times(&self, count: usize) -> Signature {
        Signature {
            count: self.count * count,
            ..self.clone()
        }
    }

    pub fn sequence(members: impl IntoIterator<Item = Signature>) -> Signature {
        let mut joined: Vec<Signature> = Vec::new();
        for member in members.into_iter().filter(|member| member.count > 0) {
            match joined.last_mut() {
                Some(last) if last.unit.is(&member.unit) => last.count += member.count,
                _ => joined.push(member),
            }
        }
        if joined.len() == 1 {
            return joined.remove(0);
        }
        Signature {
            count: 1,
            unit_size: joined.iter().map(Signature::size).sum(),
            unit: Unit::Sequence(joined.into()),
        }
    }
}

/// A committed datatype with no gaps, which lives as long as any clone of this.
#[derive(Clone, Debug)]
pub struct Twin {
    handle: Handle,
    _owner: Option<Arc<Owner>>,
}

impl Twin {
    #[inline]
    pub fn handle(&self) -> Handle {
        self.handle
    }

    #[inline]
    pub(super) fn predefined(handle: Handle) -> Twin {
        Twin {
            handle,
            _owner: None,
        }
    }

    /// `has_gaps` is about the type that the twin stands in for.
    pub(super) fn build(mpi: &Mpi, signature: &Signature, has_gaps: bool) -> Result<Twin> {
        let mut builder = Builder {
            mpi,
            made: Vec::new(),
            sequences: FxHashMap::default(),
        };
        // That MPI reports truncation when a fragment for a receive with gaps ends inside a
        // predefined type. It cuts only the messages of contiguous types in that way, so the twin
        // of a type with gaps must not look contiguous to it.
        let as_if_gapped = has_gaps && signature.straddles_words() && abi::is_old_mpich_on_ucx();
        let twin = builder.committed(signature, as_if_gapped);
        for part in builder.made {
            let _ = mpi.free_datatype(part);
        }
        let (handle, era) = (twin?, UNUSED.lock().era);
        Ok(Twin {
            handle,
            _owner: Some(Arc::new(Owner { handle, era })),
        })
    }
}

#[derive(Debug)]
struct Owner {
    handle: Handle,
    era: usize,
}

/// Twins wait here to be freed, since the last clone may go inside MPI or after it has ended.
struct Unused {
    handles: Vec<Handle>,
    /// How often MPI has been finalised. The handles of an earlier era are void.
    era: usize,
}

static UNUSED: Mutex<Unused> = Mutex::new(Unused {
    handles: Vec::new(),
    era: 0,
});

impl Drop for Owner {
    fn drop(&mut self) {
        let mut unused = UNUSED.lock();
        if unused.era == self.era {
            unused.handles.push(self.handle);
        }
    }
}

pub(super) fn free_unused(mpi: &Mpi) {
    let handles = std::mem::take(&mut UNUSED.lock().handles);
    for handle in handles {
        let _ = mpi.free_datatype(handle);
    }
}

/// Leaves the twins that are still in use to MPI's own finalisation.
pub(super) fn end_era(mpi: &Mpi) {
    UNUSED.lock().era += 1;
    free_unused(mpi);
}

struct Builder<'a> {
    mpi: &'a Mpi,
    made: Vec<Handle>,
    sequences: FxHashMap<*const Signature, Handle>,
}

impl Builder<'_> {
    fn committed(&mut self, signature: &Signature, as_if_gapped: bool) -> Result<Handle> {
        let (count, unit) = self.block(signature)?;
        let mut twin = self.contiguous(count, unit)?;
        if as_if_gapped {
            // MPICH never takes a type for contiguous if the one that it was resized from is not.
            let padded = self.resized(twin, signature.size() + 1)?;
            twin = self.resized(padded, signature.size())?;
        }
        // SAFETY: a pointer to a handle.
        let commit = |twin: &mut _| unsafe { real!(Type_commit(twin)) };
        let twin = self.mpi.with_handle(twin, commit)?;
        self.made.pop();
        Ok(twin)
    }

    /// The signature as a count that fits an `int`, and a type.
    fn block(&mut self, signature: &Signature) -> Result<(i32, Handle)> {
        const STEP: usize = 1 << 30;
        let unit = self.unit(signature)?;
        if let Ok(count) = signature.count.try_into() {
            return Ok((count, unit));
        }
        let steps = Signature {
            count: signature.count / STEP,
            unit_size: signature.unit_size * STEP,
            unit: Unit::Predefined(self.contiguous(STEP as i32, unit)?),
        };
        let rest = Signature {
            count: signature.count % STEP,
            ..signature.clone()
        };
        Ok((1, self.packed_struct(&[steps, rest])?))
    }

    fn unit(&mut self, signature: &Signature) -> Result<Handle> {
        match &signature.unit {
            Unit::Predefined(datatype) => Ok(*datatype),
            Unit::Unpadded(pair) => self.resized(*pair, signature.unit_size),
            Unit::Sequence(members) => {
                if let Some(&built) = self.sequences.get(&members.as_ptr()) {
                    return Ok(built);
                }
                let built = self.packed_struct(members)?;
                self.sequences.insert(members.as_ptr(), built);
                Ok(built)
            }
        }
    }

    fn contiguous(&mut self, count: i32, unit: Handle) -> Result<Handle> {
        // SAFETY: a count, a valid type and a handle output.
        let create = |out: &mut _| unsafe { real!(Type_contiguous(count, unit, out)) };
        let handle = self.mpi.new_handle(create)?;
        self.made.push(handle);
        Ok(handle)
    }

    fn packed_struct(&mut self, members: &[Signature]) -> Result<Handle> {
        let (mut lengths, mut offsets, mut size) = (Vec::new(), Vec::new(), 0usize);
        let mut types = self.mpi.handle_array(members.len());
        for (index, member) in members.iter().enumerate() {
            let (length, datatype) = self.block(member)?;
            lengths.push(length);
            offsets.push(size);
            types.set(index, datatype);
            size += member.size();
        }
        let (lengths, offsets, types) = (lengths.as_ptr(), offsets.as_ptr(), types.address());
        // SAFETY: three arrays of `members.len()` items, and a handle output.
        let padded = self.mpi.new_handle(|out| unsafe {
            real!(Type_create_struct(
                members.len(),
                lengths,
                offsets,
                types,
                out
            ))
        })?;
        self.made.push(padded);
        self.resized(padded, size)
    }

    fn resized(&mut self, datatype: Handle, extent: usize) -> Result<Handle> {
        // SAFETY: a valid type, two `MPI_Aint` values and a handle output.
        let resize =
            |out: &mut _| unsafe { real!(Type_create_resized(datatype, 0isize, extent, out)) };
        let handle = self.mpi.new_handle(resize)?;
        self.made.push(handle);
        Ok(handle)
    }
}
