//! Asks the real MPI about a datatype (MPI 4.1, sections 5.1.5 to 5.1.8 and 5.1.13).

use std::ops::Range;

use super::Overflow;
use super::definition::{Axis, Definition};
use crate::abi::{Abi, Error, Handle, Mpi, Result, Symbol, Word};
use crate::real;

static LARGE_ENVELOPE: Symbol = Symbol::new("PMPI_Type_get_envelope_c\0");

/// Open MPI's `MPI_Type_get_contents` returns a fresh copy of a subtype for each mention, which
/// hides that it is shared and makes decoding exponential. This function, which it is built on,
/// returns the originals. Its signature is the same in all releases that lack large counts.
static OPEN_MPI_CONTENTS: Symbol = Symbol::new("ompi_datatype_get_args\0");

/// What MPI tells of a type in constant time.
pub struct Facts {
    pub size: usize,
    pub extent: isize,
    /// These may also cover blocks of no length.
    pub true_bounds: Range<isize>,
    envelope: Envelope,
}

#[derive(Clone, Copy)]
struct Envelope {
    combiner: i32,
    integers: usize,
    addresses: usize,
    counts: usize,
    types: usize,
}

/// A derived type's constructor call.
pub struct Contents {
    pub definition: Definition,
    pub old: Vec<Handle>,
    /// Whether the caller must free those of `old` that are derived.
    pub owned: bool,
}

impl Envelope {
    fn of(datatype: Handle) -> Result<Envelope> {
        // An `int` output fills the low half of a zeroed word.
        let (mut integers, mut addresses, mut counts, mut types) = (0usize, 0usize, 0usize, 0usize);
        let mut combiner = 0i32;
        let (i, a, t, c) = (&mut integers, &mut addresses, &mut types, &mut combiner);
        // SAFETY: a handle, which MPI checks, and outputs that are wide enough.
        unsafe {
            if LARGE_ENVELOPE.exists() {
                real!(Type_get_envelope_c(datatype, i, a, &mut counts, t, c))?;
            } else {
                real!(Type_get_envelope(datatype, i, a, t, c))?;
            }
        }
        Ok(Envelope {
            combiner,
            integers,
            addresses,
            counts,
            types,
        })
    }

    fn is_predefined(&self, mpi: &Mpi) -> bool {
        let n = &mpi.numbers;
        let unnamed = [
            n.combiner_f90_real,
            n.combiner_f90_complex,
            n.combiner_f90_integer,
        ];
        // Only MPI_COMBINER_VALUE_INDEX, which older headers lack, has two types and no number.
        let value_and_index = self.types == 2 && self.integers + self.counts == 0;
        self.combiner == n.combiner_named || unnamed.contains(&self.combiner) || value_and_index
    }
}

/// Frees a handle that `MPI_Type_get_contents` returned, unless it is predefined.
pub fn release(mpi: &Mpi, datatype: Handle) {
    if Envelope::of(datatype).is_ok_and(|envelope| !envelope.is_predefined(mpi)) {
        let _ = mpi.free_datatype(datatype);
    }
}

impl Facts {
    pub fn of(datatype: Handle) -> Result<Facts> {
        let envelope = Envelope::of(datatype)?;
        let [
            mut size,
            mut lower,
            mut extent,
            mut true_lower,
            mut true_extent,
        ] = [0isize; 5];
        // SAFETY: a valid handle, and `MPI_Count` outputs.
        unsafe {
            real!(Type_size_x(datatype, &mut size))?;
            real!(Type_get_extent_x(datatype, &mut lower, &mut extent))?;
            real!(Type_get_true_extent_x(
                datatype,
                &mut true_lower,
                &mut true_extent
            ))?;
        }
        Ok(Facts {
            size: size.try_into().map_err(|_| Overflow)?,
            extent,
            true_bounds: true_lower..true_lower.wrapping_add(true_extent),
            envelope,
        })
    }

    /// Whether the handle stands for this type for as long as the process lives.
    pub fn is_named(&self, mpi: &Mpi) -> bool {
        self.envelope.combiner == mpi.numbers.combiner_named
    }

    pub fn is_predefined(&self, mpi: &Mpi) -> bool {
        self.envelope.is_predefined(mpi)
    }

    /// Whether the constructor is one by which programs join separate variables.
    pub fn may_join_variables(&self, mpi: &Mpi) -> bool {
        let n = &mpi.numbers;
        let joining = [
            n.combiner_struct,
            n.combiner_hindexed,
            n.combiner_hindexed_block,
        ];
        let wrapping = [n.combiner_resized, n.combiner_dup, n.combiner_contiguous];
        joining.contains(&self.envelope.combiner) || wrapping.contains(&self.envelope.combiner)
    }

    /// The constructor call that made `datatype`, a derived type of which these are the facts.
    pub fn contents(&self, mpi: &Mpi, datatype: Handle) -> Result<Contents> {
        let mut envelope = self.envelope;
        let Envelope {
            integers: ni,
            addresses: na,
            counts: nc,
            types: nt,
            combiner,
        } = &mut envelope;
        let mut integers = vec![0i32; *ni];
        let (mut addresses, mut counts) = (vec![0isize; *na], vec![0isize; *nc]);
        let mut types = mpi.handle_array(*nt);
        let (i, a, c) = (
            integers.as_mut_ptr(),
            addresses.as_mut_ptr(),
            counts.as_mut_ptr(),
        );
        let t = types.address();
        let large = LARGE_ENVELOPE.exists();
        let originals = mpi.abi == Abi::OpenMpi && !large && OPEN_MPI_CONTENTS.exists();
        // SAFETY: each array has the length that the envelope gave.
        unsafe {
            if large {
                real!(Type_get_contents_c(
                    datatype, *ni, *na, *nc, *nt, i, a, c, t
                ))?;
            } else if originals {
                let (ni, na, nt) = (ni.word(), na.word(), nt.word());
                let words = [
                    datatype.0,
                    1,
                    ni,
                    i.word(),
                    na,
                    a.word(),
                    nt,
                    t,
                    combiner.word(),
                ];
                OPEN_MPI_CONTENTS.call(&words)?;
            } else {
                real!(Type_get_contents(datatype, *ni, *na, *nt, i, a, t))?;
            }
        }

        // Put the numbers in the order of the constructor's arguments.
        let combiner = self.envelope.combiner;
        let mut numbers: Vec<isize> = integers.into_iter().map(|n| n as isize).collect();
        let place = match combiner {
            c if c == mpi.numbers.combiner_subarray => 1,
            c if c == mpi.numbers.combiner_darray => 3,
            _ => numbers.len(),
        };
        numbers.splice(place..place, counts);
        numbers.extend(addresses);
        let definition = definition(mpi, combiner, Arguments(&numbers)).ok_or_else(|| {
            Error::failed(format_args!(
                "cannot read a datatype made by constructor {combiner} of this MPI; \
                 pack the data into a contiguous buffer"
            ))
        })?;
        Ok(Contents {
            definition,
            old: (0..self.envelope.types)
                .map(|index| types.get(index))
                .collect(),
            owned: !originals,
        })
    }
}

/// The numbers of a constructor call that are not yet read.
struct Arguments<'a>(&'a [isize]);

impl<'a> Arguments<'a> {
    fn array(&mut self, length: usize) -> Option<&'a [isize]> {
        self.0.split_off(..length)
    }

    fn number(&mut self) -> Option<isize> {
        self.0.split_off_first().copied()
    }

    fn count(&mut self) -> Option<usize> {
        self.number()?.try_into().ok()
    }

    fn counts(&mut self, length: usize) -> Option<Vec<usize>> {
        (0..length).map(|_| self.count()).collect()
    }
}

fn definition(mpi: &Mpi, combiner: i32, mut arguments: Arguments) -> Option<Definition> {
    let n = &mpi.numbers;
    let is = |these: &[i32]| these.contains(&combiner);
    let one_length = is(&[n.combiner_indexed_block, n.combiner_hindexed_block]);
    let in_bytes = !is(&[
        n.combiner_vector,
        n.combiner_indexed,
        n.combiner_indexed_block,
    ]);
    Some(if is(&[n.combiner_dup, n.combiner_resized]) {
        Definition::Same
    } else if is(&[n.combiner_contiguous]) {
        Definition::Vector {
            count: 1,
            length: arguments.count()?,
            stride: 0,
            in_bytes,
        }
    } else if is(&[n.combiner_vector, n.combiner_hvector]) {
        Definition::Vector {
            count: arguments.count()?,
            length: arguments.count()?,
            stride: arguments.number()?,
            in_bytes,
        }
    } else if one_length || is(&[n.combiner_indexed, n.combiner_hindexed, n.combiner_struct]) {
        let count = arguments.count()?;
        Definition::Blocks {
            lengths: arguments.counts(if one_length { 1 } else { count })?,
            displacements: arguments.array(count)?.to_vec(),
            in_bytes,
        }
    } else {
        let mut axes = match combiner {
            c if c == n.combiner_subarray => subarray(&mut arguments)?,
            c if c == n.combiner_darray => darray(mpi, &mut arguments)?,
            _ => return None,
        };
        if arguments.number()? == n.order_c as isize {
            axes.reverse();
        }
        Definition::Array(axes)
    })
}

fn subarray(arguments: &mut Arguments) -> Option<Vec<Axis>> {
    let rank = arguments.count()?;
    let sizes = arguments.counts(rank)?;
    let lengths = arguments.counts(rank)?;
    let starts = arguments.counts(rank)?;
    let axis = |axis: usize| Axis::subarray(sizes[axis], starts[axis], lengths[axis]);
    Some((0..rank).map(axis).collect())
}

fn darray(mpi: &Mpi, arguments: &mut Arguments) -> Option<Vec<Axis>> {
    let n = &mpi.numbers;
    let (mut processes, mut process) = (arguments.count()?, arguments.count()?);
    let rank = arguments.count()?;
    let sizes = arguments.counts(rank)?;
    let distributions = arguments.array(rank)?;
    let blocks = arguments.array(rank)?;
    let grid = arguments.counts(rank)?;
    // The grid of processes is in row-major order, whatever the array's.
    let axis = |axis: usize| {
        let (size, distribution) = (sizes[axis], distributions[axis] as i32);
        processes = processes.checked_div(grid[axis])?;
        let coordinate = process.checked_div(processes)?;
        process %= processes;
        let block = match blocks[axis] {
            _ if distribution == n.distribute_none => size,
            block if block != n.distribute_dflt_darg as isize => block.try_into().ok()?,
            _ if distribution == n.distribute_cyclic => 1,
            _ => size.div_ceil(grid[axis]),
        };
        Some(Axis::dealt(size, block, grid[axis], coordinate))
    };
    (0..rank).map(axis).collect()
}
