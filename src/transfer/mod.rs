//! Moving bytes between any two memories, with the engine that is fastest for them.

mod handle;

pub use handle::{Transfer, Work};
