//! The choice of route, and the verdicts of `mpistage doctor` that it rests on.

mod choice;
mod driver;
mod key;
mod loader;
mod refusal;
mod registration;
pub mod store;
#[cfg(test)]
mod tests;
mod verbs;
mod verdict;

pub use key::{Files, Key};
pub use refusal::{has_other_route, offer_send, takes_receive};
pub use verdict::{DeviceKind, Extent, LARGEST_NATIVE, Proof, Verdict};

use crate::config::{self, Mode, Registration};
use crate::cuda::Memory;
use serde::{Deserialize, Serialize};

/// The families of calls that an MPI gets right or wrong together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    PointToPoint,
    Collective,
    Reduction,
    OneSided,
    Window,
    File,
    /// What no probe makes: persistent collectives, partitioned messages, `MPI_Pack_external`, and a
    /// buffer in several kinds of memory.
    Unprobed,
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
    /// Whether a datatype that the call applies to its data is not predefined.
    pub derived: bool,
    pub reach: Reach,
}

/// Whether the buffer goes to MPI untouched. The question is only asked if its answer can matter.
#[inline]
pub fn is_native(question: impl FnOnce() -> Question) -> bool {
    match config::get().mode {
        Mode::Auto => choice::is_native(question),
        mode => mode == Mode::Native,
    }
}

/// Whether MPI may be given host memory that is registered with CUDA. `memory` is a buffer's: for
/// pinned memory the answer is about that, and for device memory about the pool block it would get.
#[inline]
pub fn pinned_is_safe(memory: Memory) -> bool {
    match config::get().registration {
        Registration::Auto => registration::is_safe(memory),
        setting => setting == Registration::Pinned,
    }
}
