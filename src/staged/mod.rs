//! The staged route: the whole message goes through a pool block, and is an ordinary host message
//! on the wire.

mod buffer;

pub use buffer::{Staging, after_caller, caller_is_idle, complete};
