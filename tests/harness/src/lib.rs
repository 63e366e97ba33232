//! Runs the MPI test programs under real launchers. Each file in `cases/` is one group of cases.

mod compile;
mod job;
mod mpi;
mod outcome;
pub mod pack;
pub mod paths;
mod process;
mod suite;

pub mod cases {
    include!(concat!(env!("OUT_DIR"), "/cases.rs"));
}

pub use compile::Source;
pub use job::{Job, Variant};
pub use mpi::{ALL, DEBIAN, Family, Mpi, On};
pub use outcome::{Outcome, Route};
pub use process::run;
pub use suite::Suite;
