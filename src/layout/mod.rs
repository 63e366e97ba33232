//! MPI datatypes as byte ranges (MPI 4.1, chapter 5).

mod definition;
mod homes;
mod list;
mod region;
#[cfg(test)]
pub(crate) mod samples;
mod shape;
#[cfg(test)]
mod tests;

use std::ops::Range;

pub use region::{Region, Strided};
pub use shape::{Entry, Form, Node, Overflow, Shape};

use crate::cuda::Memory;

/// One element of a datatype in canonical form.
#[derive(Clone, Debug)]
pub struct Layout {
    shape: Shape,
    extent: isize,
    /// Set only in the copy made for a message that lies in several allocations.
    homes: Vec<Home>,
}

/// A range of addresses in which all of a message's data is in the same memory.
#[derive(Clone, Debug)]
pub struct Home {
    pub addresses: Range<usize>,
    pub memory: Memory,
}

impl Layout {
    pub fn new(shape: Shape, extent: isize) -> Layout {
        Layout {
            shape,
            extent,
            homes: Vec::new(),
        }
    }

    /// Packed bytes.
    pub fn size(&self) -> usize {
        self.shape.size()
    }

    /// The distance from one element to the next.
    pub fn extent(&self) -> isize {
        self.extent
    }

    /// From the lowest byte of data to just past the highest.
    pub fn true_bounds(&self) -> Range<isize> {
        self.shape.span()
    }

    /// The map of `count` consecutive elements.
    pub fn elements(&self, count: usize) -> Result<Shape, Overflow> {
        self.shape.repeated(count, self.extent)
    }
}
