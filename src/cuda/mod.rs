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
mod pin;
pub mod ptx;
mod queue;
mod segment;
mod stream;

pub use buffer::Buffer;
pub use caller::{caller_idle, order_after};
pub use driver::{Error, Result};
pub use gpu::{Gpu, shutdown};
pub use kernel::{Function, Kernel};
pub use memory::{Kind, Memory, allocation, classify, in_use};
pub use pin::Pin;
pub use queue::{Queue, Rows, Ticket};
pub use segment::Segment;
pub use stream::{Lane, spin_until};
