//! The choice of route.

use crate::abi::Mpi;
use crate::config::{self, Mode, Registration};
use crate::cuda::Memory;

/// The families of calls that an MPI gets right or wrong together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    PointToPoint,
    Collective,
    Reduction,
    OneSided,
    Window,
    File,
    Pack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Every rank involved is known to be on this node.
    Node,
    Anywhere,
}

/// A device buffer in a call.
#[derive(Clone, Copy, Debug)]
pub struct Question {
    pub class: Class,
    pub memory: Memory,
    pub bytes: usize,
    /// Whether its datatype is not predefined.
    pub derived: bool,
    pub reach: Reach,
}

/// Whether the buffer goes to MPI untouched. The question is only asked if its answer can matter.
#[inline]
pub fn is_native(_: &Mpi, _question: impl FnOnce() -> Question) -> bool {
    config::get().mode == Mode::Native
}

/// Whether MPI may be given host memory that is registered with CUDA. `memory` is a buffer's, on a
/// device or pinned.
#[inline]
pub fn pinned_is_safe(_memory: Memory) -> bool {
    config::get().registration != Registration::Unpinned
}
