//! A datatype's packed twin: the same sequence of predefined types, with no gaps.

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::inquiry::Facts;
use crate::abi::{Handle, Mpi, Result};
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
    Sequence(Arc<[Signature]>),
}

impl Unit {
    fn is(&self, other: &Unit) -> bool {
        match (self, other) {
            (Unit::Predefined(a), Unit::Predefined(b)) => a == b,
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
        let bytes = |count| Signature::one(handles.byte, 1).times(count);
        if facts.size == 0 {
            return bytes(0);
        }
        if facts.extent == facts.size as isize {
            return Signature::one(datatype, facts.size);
        }
        let pairs = [
            (handles.short_int, handles.short),
            (handles.long_int, handles.long),
            (handles.double_int, handles.double),
        ];
        let index = Signature::one(handles.int, size_of::<std::ffi::c_int>());
        match pairs.iter().find(|(pair, _)| *pair == datatype) {
            Some(&(_, value)) => {
                Signature::sequence([Signature::one(value, facts.size - index.size()), index])
            }
            None => bytes(facts.size),
        }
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

    pub(super) fn build(mpi: &Mpi, signature: &Signature) -> Result<Twin> {
        let mut builder = Builder {
            mpi,
            made: Vec::new(),
            sequences: FxHashMap::default(),
        };
        let twin = builder.committed(signature);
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
    fn committed(&mut self, signature: &Signature) -> Result<Handle> {
        let (count, unit) = self.block(signature)?;
        let twin = self.contiguous(count, unit)?;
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
        // SAFETY: a valid type, two `MPI_Aint` values and a handle output.
        let resize = |out: &mut _| unsafe { real!(Type_create_resized(padded, 0isize, size, out)) };
        let packed = self.mpi.new_handle(resize)?;
        self.made.push(packed);
        Ok(packed)
    }
}
