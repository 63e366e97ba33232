//! Checks and times the transfer layer between two processes, with no MPI.
//!
//! ```text
//! cargo run --release --example transfers -- check
//! cargo run --release --example transfers -- time --only ping-pong linger_ns=0
//! ```
//!
//! Run it with and without MPS. `check` also runs on the simulated driver.

mod checks;
mod memory;
mod rank;
mod timings;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Args, Parser};
use mpistage::cuda::ptx::Target;
use mpistage::cuda::{Tuning, kernels};

use crate::rank::Rank;

#[derive(Parser)]
enum Command {
    /// Compare random transfers and every reduction with what the CPU computes
    Check {
        #[arg(long, default_value_t = 200)]
        cases: usize,
        /// Bytes of the largest message
        #[arg(long, default_value_t = 8 << 20)]
        largest: usize,
        #[arg(long, default_value_t = 1)]
        seed: u64,
        #[command(flatten)]
        setup: Setup,
    },
    /// Print the median microseconds for each shape and size, through a host and a device place
    Time {
        /// Only the rows whose label holds one of these
        #[arg(long, value_delimiter = ',')]
        only: Vec<String>,
        #[command(flatten)]
        setup: Setup,
    },
    /// Write every kernel's PTX, for every target, into a directory
    Ptx { directory: PathBuf },
}

#[derive(Args)]
struct Setup {
    /// Act as if each process had a card to itself
    #[arg(long)]
    alone: bool,
    /// The GPU of the second process
    #[arg(long, default_value_t = 0)]
    second_gpu: i32,
    /// Other values for src/cuda/tuning.rs, as name=value
    tuning: Vec<String>,
}

impl Setup {
    fn run(self, arena_bytes: usize, body: impl FnOnce(&mut Rank) -> Result<()>) -> Result<()> {
        let tuning: Tuning = toml::from_str(&self.tuning.join("\n"))?;
        ensure!(tuning.install(), "the thresholds are already in use");
        mpistage::report::start();
        rank::in_two_processes(arena_bytes, self.second_gpu, |rank| {
            rank.gpu.set_users(if self.alone { 1 } else { 2 });
            body(rank)
        })
    }
}

fn main() -> Result<()> {
    match Command::parse() {
        Command::Check {
            cases,
            largest,
            seed,
            setup,
        } => setup.run(checks::arena_bytes(largest), |rank| {
            checks::run(rank, cases, largest, seed)
        }),
        Command::Time { only, setup } => {
            setup.run(timings::ARENA_BYTES, |rank| timings::run(rank, &only))
        }
        Command::Ptx { directory } => {
            for kernel in kernels::ALL {
                for target in Target::ALL {
                    let name = format!("{}.{}.ptx", kernel.name, target.name());
                    std::fs::write(directory.join(name), kernel.ptx(target))?;
                }
            }
            Ok(())
        }
    }
}
