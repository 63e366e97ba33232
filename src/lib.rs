//! Makes any MPI take CUDA device pointers, through `LD_PRELOAD`.
//!
//! The modules are public for the `mpistage` command and the tests. The stable interfaces are MPI's
//! and `mpistage.h`. `docs/architecture.md` follows a message through the layers.

pub mod abi;
mod capi;
pub mod config;
pub mod cuda;
pub mod layout;
pub mod report;
pub mod route;
pub mod transfer;
