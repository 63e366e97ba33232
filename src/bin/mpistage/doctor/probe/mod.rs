//! One rank of one of doctor's jobs.

pub mod collectives;
mod cuda;
pub mod memory;
pub mod one_sided;
pub mod p2p;
mod team;
pub mod timing;

use std::convert::Infallible;
use std::env;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result};
use mpistage::abi::{self, Mpi};
use mpistage::route::{DeviceKind, Extent, Files, Key};
use rustix::process::{Resource, Rlimit, Signal};

use super::catalogue::{self, LATE_CUDA, PROBES};
use super::find;
use super::protocol::{Event, Rank, Subject};
use crate::{library, run};
use cuda::{Gpu, NoMemory};
pub use team::Team;
use team::{created, mpi};

pub type Outcome = Result<()>;

/// The job in which the ranks only say what they are.
pub const SURVEY: &str = "survey";
pub const NATIVE_TIMING: &str = "timing-native";
pub const OWN_TIMING: &str = "timing-mpistage";

/// Set once the library is in `LD_PRELOAD`.
const PRELOADED: &str = "DOCTOR_PRELOADED";

/// All that a rank is told comes this way, since launchers differ in which variables they pass on.
#[derive(clap::Args)]
pub struct Arguments {
    name: String,
    #[arg(long)]
    program: Option<PathBuf>,
    #[arg(long)]
    prefix: Option<PathBuf>,
    /// The rank ends by itself after so many seconds, even where doctor cannot reach it.
    #[arg(long)]
    seconds: u32,
    /// The second rank's GPU. By default it is the last, which is the farthest from the first.
    #[arg(long)]
    gpu: Option<usize>,
    /// The kinds of memory to probe at each extent.
    #[arg(long)]
    node_kind: Vec<DeviceKind>,
    #[arg(long)]
    network_kind: Vec<DeviceKind>,
    /// What to time at each extent, as places in the catalogue's list of subjects.
    #[arg(long)]
    node_subject: Vec<usize>,
    #[arg(long)]
    network_subject: Vec<usize>,
    #[arg(long)]
    unpinned: bool,
}

impl Arguments {
    fn is_timing(&self) -> bool {
        [NATIVE_TIMING, OWN_TIMING].contains(&&*self.name)
    }

    fn kinds(&self, extent: Extent) -> &[DeviceKind] {
        match extent {
            Extent::Node => &self.node_kind,
            Extent::Network => &self.network_kind,
        }
    }

    fn subjects(&self, extent: Extent) -> Vec<Subject> {
        let places = match extent {
            Extent::Node => &self.node_subject,
            Extent::Network => &self.network_subject,
        };
        let subject = |&place: &usize| catalogue::subjects().nth(place);
        places.iter().filter_map(subject).collect()
    }
}

pub fn main(arguments: &Arguments) -> ExitCode {
    let Err(event) = run_rank(arguments) else {
        return ExitCode::SUCCESS;
    };
    event.send();
    // A launcher drops the last output of a rank that fails. Doctor ends the job when it has the line.
    std::thread::sleep(Duration::from_secs(5));
    ExitCode::FAILURE
}

fn run_rank(arguments: &Arguments) -> Result<(), Event> {
    let unable = |error| Event::Unable(format!("{error:#}"));
    confine(arguments);
    if arguments.name == OWN_TIMING && env::var_os(PRELOADED).is_none() {
        restart_with_library(arguments).map_err(unable)?;
    }
    let mpi = find::load_mpi(arguments.program.as_deref(), arguments.prefix.as_deref())
        .map_err(|error| Event::NoMpi(format!("{error:#}")))?;
    let start_gpu = || {
        Gpu::start(|count| match find::launcher_rank() {
            0 => 0,
            1 => arguments.gpu.unwrap_or(count).min(count - 1),
            rank => (rank - 1) % count,
        })
        .map_err(|error| Event::NoGpu(format!("{error:#}")))
    };
    let early = (arguments.name != LATE_CUDA).then(start_gpu).transpose()?;
    *team::STEP.lock() = "MPI_Init".into();
    Event::Starting.send();
    let judged = |error: anyhow::Error| match error.is::<NoMemory>() {
        true => unable(error),
        false => Event::Fault(format!("{error:#}: {}", team::STEP.lock())),
    };
    mpi!(Init(0, 0)).map_err(judged)?;
    if !arguments.is_timing() {
        // Jobs that run side by side are all bound to the same cores.
        let mut all = rustix::thread::CpuSet::new();
        (0..rustix::thread::CpuSet::MAX_CPU).for_each(|cpu| all.set(cpu));
        let _ = rustix::thread::sched_setaffinity(None, &all);
    }
    let gpu = early.map_or_else(start_gpu, Ok)?;
    work(arguments, mpi, &gpu).map_err(judged)
}

/// A probe leaves no core file, does not outlive its launcher, and meets the bare MPI.
fn confine(arguments: &Arguments) {
    let none = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    let _ = rustix::process::setrlimit(Resource::Core, none);
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::KILL));
    // SAFETY: there is no other thread yet, and a preloaded library reads its settings later.
    unsafe {
        libc::alarm(arguments.seconds);
        if arguments.name != OWN_TIMING {
            env::set_var("MPISTAGE_MODE", "off");
        }
    }
}

fn restart_with_library(arguments: &Arguments) -> Result<Infallible> {
    let mut command = Command::new(env::current_exe()?);
    command
        .args(env::args_os().skip(1))
        .envs(run::preload::variables(&library::path()?)?)
        .envs([(PRELOADED, "1"), ("MPISTAGE_MODE", "auto")])
        .envs([("MPISTAGE_SUMMARY", "off"), ("MPISTAGE_LOG_FILE", "")])
        // An earlier verdict would send these calls native.
        .envs(["MPISTAGE_VERDICTS", "XDG_STATE_HOME"].map(|name| (name, "/dev/null")));
    if arguments.unpinned {
        command.env("MPISTAGE_REGISTRATION", "unpinned");
    }
    Err(command.exec().into())
}

fn work(arguments: &Arguments, mpi: &'static Mpi, gpu: &Gpu) -> Outcome {
    let mut teams = Vec::new();
    for extent in [Extent::Node, Extent::Network] {
        teams.extend(Team::form(mpi, gpu, extent, arguments.kinds(extent))?);
    }
    if arguments.name == SURVEY {
        survey(mpi, gpu, &teams)?;
        teams.clear();
    }
    for team in &teams {
        team.step("the start")?;
        if arguments.is_timing() {
            timing::time(team, &arguments.subjects(team.extent))?;
        } else {
            let probe = PROBES.iter().find(|probe| probe.name == arguments.name);
            (probe.context("there is no such probe")?.run)(team)?;
        }
        team.barrier()?;
        if team.rank == 0 {
            Event::Passed(team.extent).send();
        }
    }
    mpi!(Barrier(mpi.handles.comm_world))?;
    if mpi.rank(mpi.handles.comm_world)? == 0 {
        Event::Step("MPI_Finalize".into()).send();
    }
    mpi!(Finalize(0))
}

/// The ranks speak in turn, since a launcher may mix long lines that come at once.
fn survey(mpi: &'static Mpi, gpu: &Gpu, teams: &[Team]) -> Outcome {
    let world = mpi.handles.comm_world;
    let (rank, ranks) = (mpi.rank(world)?, mpi.size(world)?);
    let host = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    let colour = (xxhash_rust::xxh3::xxh3_64(host.as_bytes()) >> 34) as i32;
    let neighbours = created(mpi, |out| mpi!(Comm_split(world, colour, 0, out)))?;
    let cores = std::thread::available_parallelism()?.get();
    let facts = Event::Rank(Box::new(Rank {
        rank,
        ranks,
        host,
        extents: teams.iter().map(|team| team.extent).collect(),
        key: Key::of_this_process(gpu.ordinal).context("the driver does not name its GPU")?,
        files: Files::of_this_process(),
        claims_cuda: abi::claims_cuda(),
        gpus: gpu.count,
        cores_per_rank: cores / mpi.size(neighbours)? as usize,
        locked_memory: rustix::process::getrlimit(Resource::Memlock).current,
    }));
    for turn in 0..ranks {
        if turn == rank {
            facts.send();
            std::thread::sleep(Duration::from_millis(20));
        }
        mpi!(Barrier(world))?;
    }
    Ok(())
}
