//! What the library tells its user: the log, counters, the summary at exit and NVTX ranges.

mod counters;
pub mod identity;
mod logger;
mod nvtx;
mod output;
mod summary;
mod unwinder;

use once_cell::sync::OnceCell;

pub use counters::{Pool, Route, Span, detour, fallback, fallbacks, held, message};
pub use summary::{Summary, Traffic};

use crate::config::{self, Mode};
use identity::BUILD;

/// Set by [`start`].
static SUMMARY: OnceCell<Option<summary::Request>> = OnceCell::new();
static WORLD_SIZE: OnceCell<u32> = OnceCell::new();

/// Sets up the log. Called at the first MPI call; further calls do nothing.
pub fn start() {
    SUMMARY.get_or_init(|| {
        unwinder::prepare();
        let settings = config::get();
        logger::install(settings);
        log::info!("version {BUILD}, mode {}", settings.mode);
        if settings.mode == Mode::Off {
            return None;
        }
        if settings.nvtx {
            nvtx::attach();
        }
        summary::Request::of(settings).inspect(|_| counters::start_timing())
    });
}

/// Gives the rank in `MPI_COMM_WORLD`. Until then the process id stands for it.
pub fn set_rank(rank: i32) {
    output::set_rank(rank);
}

/// Gives the size of `MPI_COMM_WORLD`, by which a merge knows which summaries belong together.
pub fn set_world_size(size: i32) {
    let _ = WORLD_SIZE.set(size.unsigned_abs());
}

/// Writes the summary if one was asked for. Called in `MPI_Finalize`.
pub fn finish() {
    if let Some(Some(request)) = SUMMARY.get() {
        request.write(&Summary::of_this_process());
    }
}

/// A number of bytes for people to read, such as `4 KiB` or `1.5 MiB`.
pub fn size(bytes: usize) -> String {
    bytesize::ByteSize(bytes as u64)
        .to_string()
        .replace(".0", "")
}
