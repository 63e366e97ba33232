//! What each datatype constructor means (MPI 4.1, sections 5.1.2 to 5.1.4 and 5.1.13).

use rustc_hash::FxHashMap;

use super::shape::{product, sum};
use super::{Layout, Overflow, Shape};

/// A constructor's arguments. Strides and displacements are in elements of the old type or,
/// with `in_bytes`, in bytes.
#[derive(Clone, Debug)]
pub enum Definition {
    /// Duplicated or resized: the same map.
    Same,
    /// Also contiguous, as a vector of one block.
    Vector {
        count: usize,
        length: usize,
        stride: isize,
        in_bytes: bool,
    },
    /// Every indexed form, and struct. One length, or one old type, stands for all blocks.
    Blocks {
        lengths: Vec<usize>,
        displacements: Vec<isize>,
        in_bytes: bool,
    },
    /// Subarray or darray, the fastest axis first.
    Array(Vec<Axis>),
}

/// The part of an array's axis that a type covers: blocks from `start`, one in every `period`.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub size: usize,
    pub start: usize,
    pub block: usize,
    pub period: usize,
}

impl Axis {
    pub fn subarray(size: usize, start: usize, length: usize) -> Axis {
        Axis {
            size,
            start,
            block: length,
            period: size,
        }
    }

    /// The share of the process at `coordinate` when blocks are dealt out in turn.
    pub fn dealt(size: usize, block: usize, processes: usize, coordinate: usize) -> Axis {
        Axis {
            size,
            start: block.saturating_mul(coordinate),
            block,
            period: block.saturating_mul(processes).min(size),
        }
    }

    /// `inner` at each covered index, where neighbouring indices are `step` bytes apart.
    fn cover(&self, inner: &Shape, step: isize) -> Result<Shape, Overflow> {
        if self.start >= self.size || self.block == 0 {
            return Ok(Shape::run(0));
        }
        let earlier_blocks = (self.size - 1 - self.start) / self.period;
        let last_start = self.start + earlier_blocks * self.period;
        let last_length = self.block.min(self.size - last_start);
        let blocks = |count, length, start| {
            inner
                .repeated(length, step)?
                .repeated(count, product(self.period, step)?)?
                .shifted(product(start, step)?)
        };
        if earlier_blocks == 0 || last_length == self.block {
            return blocks(earlier_blocks + 1, last_length, self.start);
        }
        Shape::sequence(vec![
            blocks(earlier_blocks, self.block, self.start)?,
            blocks(1, last_length, last_start)?,
        ])
    }
}

/// The n-th item, or the only one.
pub(super) fn nth_or_only<T>(items: &[T], index: usize) -> &T {
    &items[if items.len() == 1 { 0 } else { index }]
}

impl Definition {
    /// The type map that this makes of the old types.
    pub fn shape(&self, old: &[&Layout]) -> Result<Shape, Overflow> {
        let bytes = |steps: isize, in_bytes: bool| match in_bytes {
            true => Ok(steps),
            false => steps.checked_mul(old[0].extent).ok_or(Overflow),
        };
        match self {
            Definition::Same => Ok(old[0].shape.clone()),
            &Definition::Vector {
                count,
                length,
                stride,
                in_bytes,
            } => old[0]
                .elements(length)?
                .repeated(count, bytes(stride, in_bytes)?),
            Definition::Blocks {
                lengths,
                displacements,
                in_bytes,
            } => {
                // Millions of blocks have few different lengths and types, and share their nodes.
                let mut blocks = FxHashMap::default();
                let mut parts = Vec::with_capacity(displacements.len());
                for (index, &displacement) in displacements.iter().enumerate() {
                    let (length, old) = (*nth_or_only(lengths, index), *nth_or_only(old, index));
                    let block = blocks
                        .entry((length, std::ptr::from_ref(old)))
                        .or_insert_with(|| old.elements(length));
                    parts.push(block.clone()?.shifted(bytes(displacement, *in_bytes)?)?);
                }
                Shape::sequence(parts)
            }
            Definition::Array(axes) => {
                let (mut shape, mut step) = (old[0].shape.clone(), old[0].extent);
                for axis in axes {
                    shape = axis.cover(&shape, step)?;
                    step = product(axis.size, step)?;
                }
                Ok(shape)
            }
        }
    }
}

/// A predefined type's map. Only the value-and-index pairs can have a hole, before their `int`.
pub fn predefined(size: usize, true_extent: usize) -> Result<Shape, Overflow> {
    const INDEX: usize = size_of::<std::ffi::c_int>();
    if true_extent <= size || size < INDEX {
        return Ok(Shape::run(size));
    }
    let index = Shape::run(INDEX).shifted(sum(true_extent as isize, -(INDEX as isize))?)?;
    Shape::sequence(vec![Shape::run(size - INDEX), index])
}
