//! Makes any MPI take CUDA device pointers, through `LD_PRELOAD`.
//!
//! The modules are public for the `mpistage` command and the tests. The stable interfaces are MPI's
//! and `mpistage.h`. `docs/architecture.md` follows a message through the layers.

pub mod abi;
mod calls;
mod capi;
mod collective;
pub mod config;
pub mod cuda;
mod express;
mod job;
pub mod layout;
mod p2p;
mod parts;
mod pool;
pub mod report;
mod request;
pub mod route;
mod staged;
mod sync;
pub mod transfer;
mod turns;
