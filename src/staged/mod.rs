//! The staged route: the whole message goes through a pool block, and is an ordinary host message
//! on the wire.

mod buffer;
mod call;
pub mod epoch;
pub mod exposed;
mod pending;
mod pieces;
mod shadow;
mod stand_in;
mod usage;

pub use buffer::{Staging, after_caller, complete};
pub use call::Staged;
pub use pending::{Pending, Persistent, Shared, Underway};
pub use usage::{Use, Which};

type Transfers = smallvec::SmallVec<crate::transfer::Transfer, 4>;
