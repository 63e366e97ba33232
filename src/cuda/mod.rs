//! The CUDA driver, as far as the library needs it. Nothing here loads or initialises the driver, and
//! no call leaves the thread in another context.

mod buffer;
mod caller;
mod context;
mod device;
mod driver;
mod gpu;
mod kernel;
pub mod kernels;
mod memory;
mod mover;
mod pin;
pub mod ptx;
mod queue;
mod reduction;
mod segment;
mod stream;
mod tuning;

pub use buffer::Buffer;
pub use caller::{Moment, caller_idle, order_after};
pub use driver::{Error, Result};
pub use gpu::{Gpu, OneStep, shutdown};
pub use kernel::{Function, Kernel};
pub use memory::{Kind, Memory, allocation, classify, in_use};
pub use mover::{Gaps, Job, Outcome, Source, Stamps, Submitted, Worth, release_card};
pub use pin::Pin;
pub use queue::{Queue, Rows, Ticket};
pub use reduction::{Element, Op, Reduction};
pub use segment::Segment;
pub use stream::{Lane, spin_until};
pub use tuning::{Tuning, tuning};
