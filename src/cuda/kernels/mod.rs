//! The kernels' generators.

pub mod pack;

use super::Kernel;

/// Every kernel of the library. `kernel.ptx(target)` is the text that the driver gets.
pub static ALL: &[&Kernel] = &[&pack::PACK];
