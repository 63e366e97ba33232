//! Host memory for staged messages, and the accounts of all memory that the library holds.

mod block;
mod budget;
pub mod janitor;
mod mapping;

pub use block::Block;
pub use budget::{Held, Side};
pub use mapping::{Mapping, Pinning, page_size};
