//! The kernels' generators.

mod mover;
pub mod pack;

pub(super) use self::mover::MOVER;
use super::Kernel;

/// Every kernel of the library. `kernel.ptx(target)` is the text that the driver gets.
pub static ALL: &[&Kernel] = &[&MOVER, &pack::PACK];
