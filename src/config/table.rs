//! The one table of settings. The parser, `mpistage config` and `docs/settings.md` come from it.

use std::path::PathBuf;

use log::LevelFilter;

use super::value::{Mode, Registration, SummaryFormat, Value};

/// One row of the table.
pub struct Setting {
    /// The key in a file.
    pub name: &'static str,
    pub default: &'static str,
    help: &'static str,
    pub allowed: fn() -> String,
    pub show: fn(&Settings) -> String,
    pub(super) set: fn(&mut Settings, &str) -> Option<()>,
}

impl Setting {
    /// The name in the environment.
    pub fn variable(&self) -> String {
        format!("{}{}", super::PREFIX, self.name.to_ascii_uppercase())
    }

    /// What it does and when to change it, as one paragraph of Markdown.
    pub fn help(&self) -> &'static str {
        self.help.trim()
    }
}

macro_rules! settings {
    ($($(#[doc = $help:literal])+ $name:ident: $type:ty = $default:literal,)+) => {
        /// The value of every setting.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Settings { $($(#[doc = $help])+ pub $name: $type,)+ }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($name: <$type>::parse($default).expect("defaults are readable"),)+ }
            }
        }

        pub const TABLE: &[Setting] = &[$(Setting {
            name: stringify!($name),
            default: $default,
            help: concat!($($help),+),
            allowed: <$type>::allowed,
            show: |settings| settings.$name.show(),
            set: |settings, text| <$type>::parse(text).map(|value| settings.$name = value),
        },)+];
    };
}

settings! {
    /// Which routes device buffers take. `auto` picks the best route that is known to be right.
    /// `stage` sends everything through host buffers as ordinary MPI messages. `native` hands device
    /// pointers to the MPI, which must be CUDA-aware. `off` makes the library do nothing, whatever
    /// is wrong with the other settings.
    mode: Mode = "auto",

    /// The most pinned host memory that a rank keeps in its staging pool, and again in its host
    /// arena. Messages beyond it go through pageable memory, which is slower. Lower it on nodes
    /// that are short of memory.
    pinned_limit: usize = "4GiB",

    /// The most device memory that a rank takes for messages within a node. Lower it for a program
    /// that fills the card. With `0` such messages go through host memory.
    device_limit: usize = "1GiB",

    /// Whether a transfer waits for earlier work on the legacy default stream, as programs such as
    /// LAMMPS and PyTorch expect. Turn it off only for a program that keeps a kernel running on a
    /// blocking stream while it communicates, and that synchronises its buffers itself.
    stream_order: bool = "on",

    /// Whether ranks that share a card without MPS may take turns to compute, which saves context
    /// switches. The library tries it now and then, and keeps to it while the program runs faster.
    /// Turn it off to profile a program's own timing.
    take_turns: bool = "on",

    /// Whether the MPI may be given host memory that CUDA has pinned. Some networks cannot register
    /// such memory: `unpinned` gives them memory that CUDA has never seen, at the cost of a copy.
    /// `pinned` never makes that copy. `auto` lets the library decide.
    registration: Registration = "auto",

    /// Where `mpistage doctor` keeps its verdicts. A site sets it to a place that every node can
    /// read.
    verdicts: Option<PathBuf> = "",

    /// How much is logged. A healthy job prints nothing at `warn`. At `info` each rank says that
    /// it has the library, and why it takes a slower route.
    log: LevelFilter = "warn",

    /// A file to append the log to, in place of standard error; errors go to both. In the name `%h`
    /// is the host, `%r` the rank, `%p` the process id, `%j` the batch job's id and `%%` a percent
    /// sign.
    log_file: Option<PathBuf> = "",

    /// The summary that each rank writes in `MPI_Finalize`: messages, bytes and time per route,
    /// fallbacks and peak memory. With `auto` there is one only if `summary_file` is set: JSON if
    /// that name ends in `.json`, else text.
    summary: SummaryFormat = "auto",

    /// A file for the summary, in place of standard error, with the same `%` fields as `log_file`.
    /// A name with `%r` or `%p` is overwritten. To any other name each rank appends.
    summary_file: Option<PathBuf> = "",

    /// Whether each message is an NVTX range when the program runs under Nsight Systems. Turn it
    /// off to keep a profile small.
    nvtx: bool = "on",
}
