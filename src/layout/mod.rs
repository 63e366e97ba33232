//! MPI datatypes as byte ranges (MPI 4.1, chapter 5).

mod buffer;
mod cache;
mod decode;
mod definition;
mod homes;
mod inquiry;
mod list;
mod region;
#[cfg(test)]
pub(crate) mod samples;
mod shape;
#[cfg(test)]
mod tests;
mod twin;

use std::ops::Range;

pub use buffer::{describe, is_predefined, locate, packed_twin, size};
pub use cache::{forget, forget_all};
pub use homes::RESERVATION;
pub use region::{Region, Strided};
pub use shape::{Entry, Form, Node, Overflow, Shape};
pub use twin::Twin;

use crate::cuda::Memory;

/// One element of a datatype in canonical form.
#[derive(Clone, Debug)]
pub struct Layout {
    shape: Shape,
    extent: isize,
    /// Set only in the copy made for a message that lies in several allocations.
    homes: Vec<Home>,
    mixed: bool,
}

/// A device allocation that holds part of a message.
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
            mixed: false,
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
