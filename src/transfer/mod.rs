//! Moving bytes between any two memories, with the engine that is fastest for them: the CPU, the card's
//! copy engines, or the mover kernel. Whatever a kernel does can also be done without one.

mod combine;
mod copy;
mod handle;
mod put;
mod slot;
mod take;

pub use combine::{Operand, combine};
pub use copy::copy;
pub use handle::{Transfer, Work};
pub use put::put;
pub use slot::{Place, Progress, Slot};
pub use take::take;

pub use crate::cuda::{Element, Op, Reduction};

mod packed {
    use crate::cuda::{Error, Queue, Result};
    use crate::layout::Region;

    pub fn copy(_: &Region, _: &Region) -> Result<super::Transfer> {
        Err(Error::Other("layouts cannot be copied yet"))
    }

    pub fn enqueue(_: &mut Queue, _: &Region, _: &Region) -> Result<bool> {
        Ok(false)
    }
}
