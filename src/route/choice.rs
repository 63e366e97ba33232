//! This job's verdicts, read at the first need and kept as a table.

use super::driver::Driver;
use super::store::{self, Holding, Ignored};
use super::{Class, DeviceKind, Extent, Key, LARGEST_NATIVE, Question, Reach, refusal};
use crate::abi;
use crate::cuda::Memory;
use once_cell::sync::OnceCell;

const CLASSES: usize = Class::Pack as usize + 1;

/// By class, kind of memory, derived or not, and extent: bit n stands for sizes of n binary digits.
#[derive(Default)]
pub(super) struct Table([[[[u32; 2]; 2]; DeviceKind::ALL.len()]; CLASSES]);

impl Table {
    pub fn of(holding: &Holding) -> Self {
        let mut table = Self::default();
        for (extent, proof) in holding.native() {
            let is_faster = |digits: &u32| {
                let (first, last) = ((1u64 << digits) / 2, (1u64 << digits) - 1);
                let covers = |range: &(u64, u64)| range.0 <= first && last <= range.1;
                proof.faster.iter().any(covers)
            };
            let sizes = (0..u32::BITS).filter(is_faster).map(|digits| 1 << digits);
            table.0[proof.class as usize][proof.memory as usize][usize::from(proof.derived)]
                [extent as usize] = sizes.sum();
        }
        table
    }

    #[inline]
    pub fn allows(&self, question: Question) -> bool {
        let Some(kind) = DeviceKind::of(question.memory.kind) else {
            return false;
        };
        let extent = match question.reach {
            Reach::Node => Extent::Node,
            Reach::Anywhere => Extent::Network,
        };
        let sizes = self.0[question.class as usize][kind as usize][usize::from(question.derived)]
            [extent as usize];
        question.bytes as u64 <= LARGEST_NATIVE
            && sizes >> (usize::BITS - question.bytes.leading_zeros()) & 1 != 0
    }
}

struct Native {
    table: Table,
    /// Which of the GPUs are of the model that was tested.
    devices: Vec<bool>,
}

impl Native {
    #[inline]
    fn allows(&self, question: Question) -> bool {
        let device = question.memory.device().unwrap_or(-1) as usize;
        self.devices.get(device) == Some(&true)
            && self.table.allows(question)
            && !refusal::has_refused_device()
    }
}

#[inline]
pub(super) fn is_native(question: impl FnOnce() -> Question) -> bool {
    static NATIVE: OnceCell<Option<Native>> = OnceCell::new();
    match NATIVE.get() {
        Some(native) => native.as_ref().is_some_and(|it| it.allows(question())),
        None => {
            let question = question();
            let native = NATIVE.get_or_init(|| decide(question.memory));
            native.as_ref().is_some_and(|it| it.allows(question))
        }
    }
}

#[cold]
fn decide(memory: Memory) -> Option<Native> {
    let holding = holding(memory)?;
    let Some(stored) = holding.stored().next() else {
        if abi::claims_cuda() {
            let cause = holding.void.as_deref();
            log::log!(
                level_once_a_job(),
                "this MPI claims CUDA support, but {}; running `mpistage doctor` may make the job \
                 faster",
                cause.unwrap_or("there is no verdict on it with these settings")
            );
        }
        return None;
    };
    for (extent, proof) in holding.native() {
        log::info!("native {extent}: {proof}");
    }
    holding.native().next()?;
    let driver = Driver::loaded()?;
    let is_tested = |device| driver.model(device).as_ref() == Some(&stored.verdict.key.gpu);
    Some(Native {
        table: Table::of(holding),
        devices: (0..driver.devices()).map(is_tested).collect(),
    })
}

/// `None` if a file had to be ignored.
pub(super) fn holding(memory: Memory) -> Option<&'static Holding> {
    static HOLDING: OnceCell<Option<Holding>> = OnceCell::new();
    let report = |ignored: &Ignored| {
        let level = level_once_a_job();
        log::log!(level, "{ignored}; run `mpistage doctor` for a new one");
    };
    let load = || search(memory).inspect_err(report).ok();
    HOLDING.get_or_init(load).as_ref()
}

fn search(memory: Memory) -> Result<Holding, Ignored> {
    let mut places = store::places();
    places.retain(|place| place.is_dir());
    let key = || {
        let current = || Driver::loaded()?.current_device();
        Key::of_this_process(memory.device().or_else(current).unwrap_or(0))
    };
    let Some(key) = (!places.is_empty()).then(key).flatten() else {
        return Ok(Holding::default());
    };
    log::info!("looking for a verdict on {key:?}");
    Holding::find(&key, &places)
}

/// For what every rank would say.
pub(super) fn level_once_a_job() -> log::Level {
    let mpi = abi::mpi().filter(|mpi| mpi.is_running());
    match mpi.map(|mpi| mpi.rank(mpi.handles.comm_world)) {
        Some(Ok(0)) => log::Level::Warn,
        _ => log::Level::Info,
    }
}
