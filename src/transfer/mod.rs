//! Moving bytes between any two memories, with the engine that is fastest for them: the CPU, the card's
//! copy engines, or the mover kernel. Whatever a kernel does can also be done without one.

mod bounce;
mod combine;
mod copy;
mod handle;
mod packed;
mod put;
mod slot;
mod take;

pub use combine::{Operand, combine};
pub use copy::copy;
pub use handle::{Transfer, Work};
pub use packed::forget_tables;
pub use put::put;
pub use slot::{Place, Progress, Slot};
pub use take::take;

pub use crate::cuda::{Element, Op, Reduction};
