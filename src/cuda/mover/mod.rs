//! The mover: one kernel that works through a ring of jobs in pinned host memory.
//!
//! A job that arrives while the kernel runs costs no driver call, so a window of messages, or a send
//! and a receive, is one launch. The kernel ends when it runs out of jobs: it announces that it is
//! closed and then looks at the ring once more, while the host writes a job and then looks for the
//! announcement. So either the kernel sees the job or the host launches again.

mod job;
mod linger;
pub(super) mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering, fence};
use std::time::Instant;

use once_cell::sync::OnceCell;
use parking_lot::Mutex;

pub use self::job::{Gaps, Job, Source, Stamps};
use self::linger::Linger;
use self::wire::{IN_FLIGHT, JOB_BYTES, RING, THREADS, mode};
use super::context::Entered;
use super::driver::{self, Error, Result, output};
use super::kernels::MOVER;
use super::pin::Pages;
use super::stream::{Watch, spin_until};
use super::{Function, Gpu, Lane, tuning};
use crate::report;

/// When the mover beats the copy engines.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Worth {
    ALaunch,
    /// Only if the launch serves other jobs too.
    ASharedLaunch,
}

/// Starts the mover once the copy engines have done enough in its place to be worth the compilation.
#[derive(Default)]
pub(super) struct LazyMover {
    passed_up: AtomicUsize,
    started: OnceCell<Option<Mover>>,
}

impl LazyMover {
    fn get(&self, gpu: &Gpu, bytes: usize) -> Option<&Mover> {
        if let Some(started) = self.started.get() {
            return started.as_ref();
        }
        if self
            .passed_up
            .fetch_add(1 + (bytes >> 20), Ordering::Relaxed)
            < tuning().compile_after
        {
            return None;
        }
        // The kernel outlives its jobs, and must not keep the CPU from managed memory meanwhile.
        let supported = gpu.device.maps_host_memory && gpu.device.shares_managed_memory;
        let function = supported.then(|| gpu.function(&MOVER).ok())??;
        self.started
            .get_or_init(|| Mover::start(gpu, function).inspect_err(report_failure).ok())
            .as_ref()
    }

    /// The mover's stream must be idle.
    pub fn free(&mut self, entered: &Entered) {
        if let Some(Some(mover)) = self.started.take() {
            mover.host.unpin(entered);
            // SAFETY: allocated in `start`, and no kernel runs.
            let _ = unsafe { driver::cuMemFree_v2(mover.device) };
        }
    }
}

fn report_failure(error: &Error) {
    report::fallback(
        "no mover kernel",
        format_args!("{error}; using the slower copy engines."),
    );
}

struct Mover {
    function: Function,
    workers: u32,
    host: Pages,
    device: usize,
    state: Mutex<State>,
    /// The results of the jobs before this one may have been overwritten.
    retired: AtomicU64,
    /// One past the last of those that gave up.
    retired_giving_up: AtomicU64,
}

#[derive(Default)]
struct State {
    jobs: u64,
    launches: u32,
    next_worker: u32,
    linger: Linger,
    /// The count of jobs when a wait last found them all done.
    idle_at: u64,
    broken: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// A source's stamps did not come in time. Part of the job may be undone.
    GaveUp,
}

impl Gpu {
    /// Gives `job` to the mover, unless that is unavailable or not worth it. `queued` is called before
    /// any launch, once no later job can get ahead of this one.
    pub fn submit(
        self: &Arc<Self>,
        job: &Job,
        worth: Worth,
        queued: impl FnOnce(),
    ) -> Option<Submitted> {
        let mover = job
            .is_possible()
            .then(|| self.mover.get(self, job.bytes))??;
        let mut state = mover.state.lock();
        if state.broken {
            return None;
        }
        let now = Instant::now();
        let was_open = mover.is_open(&state);
        let lingers = !self.time_sliced() && (was_open || state.linger.decide(now));
        state.linger.note_activity(now);
        if worth == Worth::ASharedLaunch && !lingers {
            return None;
        }
        if self.time_sliced() {
            HOLDS_CARD.store(true, Ordering::Relaxed);
        }
        let number = state.jobs;
        if was_open && mover.outcome(number - 1).is_some() {
            state.linger.paid_off();
        }
        let sent = mover.make_room(self, number).and_then(|()| {
            mover.write(&mut state, job);
            queued();
            fence(Ordering::SeqCst);
            if mover.is_open(&state) {
                Ok(())
            } else {
                mover.launch(self, &mut state, lingers)
            }
        });
        if let Err(error) = sent {
            report_failure(&error);
            state.broken = true;
            // The last launch may still take the job.
            self.enter()
                .and_then(|entered| self.stream(Lane::Mover).synchronize(&entered))
                .ok()?;
            mover.outcome(number)?;
        }
        Some(Submitted {
            gpu: self.clone(),
            number,
            watch: Watch::default(),
            ended: None,
        })
    }
}

/// Whether a mover may be lingering on a time-sliced card.
static HOLDS_CARD: AtomicBool = AtomicBool::new(false);

/// For a rank that waits: ends a kernel that keeps a time-sliced card from the rank that it waits for.
/// Unless `at_once`, that takes two calls, so that the wait for a job's end does not count.
#[inline]
pub fn release_card(at_once: bool) {
    if HOLDS_CARD.load(Ordering::Relaxed) {
        HOLDS_CARD.store(false, Ordering::Relaxed);
        super::gpu::for_each(|gpu| {
            if let Some(Some(mover)) = gpu.mover.started.get()
                && !mover.dismiss(at_once)
            {
                HOLDS_CARD.store(true, Ordering::Relaxed);
            }
        });
    }
}

impl Mover {
    /// False if it has to be tried again.
    fn dismiss(&self, at_once: bool) -> bool {
        let Some(mut state) = self.state.try_lock() else {
            return false;
        };
        let jobs = state.jobs;
        let is_idle = || self.outcome(jobs.saturating_sub(1)).is_some();
        let is_due = at_once || is_idle() && std::mem::replace(&mut state.idle_at, jobs) == jobs;
        if is_due {
            self.word(wire::host::DISMISSED)
                .store(jobs, Ordering::Relaxed);
        }
        is_due || !self.is_open(&state)
    }

    fn start(gpu: &Gpu, function: Function) -> Result<Mover> {
        let entered = gpu.enter()?;
        let stream = gpu.stream(Lane::Mover);
        let host = Pages::pinned(wire::host::BYTES)?;
        // SAFETY: the memory is new, and is cleared before the first launch on the same stream.
        let device = unsafe {
            output(|address| driver::cuMemAlloc_v2(address, wire::device::BYTES)).and_then(
                |address| {
                    driver::cuMemsetD8Async(address, 0, wire::device::BYTES, stream.handle)
                        .inspect_err(|_| drop(driver::cuMemFree_v2(address)))
                        .map(|()| address)
                },
            )
        };
        let blocks = tuning().mover_blocks(gpu);
        match device {
            Ok(device) => Ok(Mover {
                function,
                workers: (blocks - 1).clamp(1, mode::WORKERS.max() as u32),
                host,
                device,
                state: Mutex::default(),
                retired: AtomicU64::new(0),
                retired_giving_up: AtomicU64::new(0),
            }),
            Err(error) => {
                host.unpin(&entered);
                Err(error)
            }
        }
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        debug_assert!(offset < wire::host::BYTES);
        // SAFETY: within the pages, which live as long as `self`.
        unsafe { AtomicU64::from_ptr((self.host.address() + offset) as _) }
    }

    fn is_open(&self, state: &State) -> bool {
        self.word(wire::host::CLOSED).load(Ordering::Relaxed) != u64::from(state.launches)
    }

    fn write(&self, state: &mut State, job: &Job) {
        let (words, occupied) = job.encode(state.next_worker, self.workers);
        let place = state.jobs as usize % RING * JOB_BYTES;
        for (index, value) in words.into_iter().enumerate() {
            self.word(place + index * 8)
                .store(value | wire::tag(state.jobs), Ordering::Release);
        }
        state.jobs += 1;
        state.next_worker = (state.next_worker + occupied) % self.workers;
    }

    fn launch(&self, gpu: &Gpu, state: &mut State, lingers: bool) -> Result<()> {
        state.launches = state.launches.wrapping_add(1);
        let tuning = tuning();
        let parameters = [
            self.host.address() as u64,
            self.device as u64,
            state.launches.into(),
            match (gpu.time_sliced(), lingers) {
                (true, _) => tuning.sliced_linger_ns,
                (false, true) => tuning.linger_ns,
                (false, false) => 0,
            },
            tuning.lifetime_ns,
            tuning.patience_ns,
            gpu.time_sliced().into(),
        ];
        self.function.launch(
            gpu.stream(Lane::Mover).handle,
            self.workers + 1,
            THREADS as u32,
            &parameters,
            &gpu.enter()?,
        )
    }

    fn make_room(&self, gpu: &Gpu, number: u64) -> Result<()> {
        let Some(oldest) = number.checked_sub(IN_FLIGHT as u64) else {
            return Ok(());
        };
        let mut watch = Watch::default();
        spin_until(|| Ok(self.poll(gpu, oldest, &mut watch)?.is_some()))?;
        if self.outcome(oldest) == Some(Outcome::GaveUp) {
            self.retired_giving_up.store(oldest + 1, Ordering::Relaxed);
        }
        self.retired.store(oldest + 1, Ordering::Release);
        Ok(())
    }

    /// A job whose result is overwritten counts as having given up if that cannot be ruled out.
    fn outcome(&self, number: u64) -> Option<Outcome> {
        let result = self
            .word(wire::host::RESULTS + number as usize % RING * 8)
            .load(Ordering::Acquire);
        let gave_up = if result & !wire::GAVE_UP
            == u64::from(number as u32) << wire::RESULT_SHIFT | wire::ENDED
        {
            result & wire::GAVE_UP != 0
        } else if number < self.retired.load(Ordering::Acquire) {
            number < self.retired_giving_up.load(Ordering::Relaxed)
        } else {
            return None;
        };
        Some(if gave_up {
            Outcome::GaveUp
        } else {
            Outcome::Done
        })
    }

    fn poll(&self, gpu: &Gpu, number: u64, watch: &mut Watch) -> Result<Option<Outcome>> {
        let outcome = self.outcome(number);
        if outcome.is_none() && watch.is_due() {
            gpu.stream(Lane::Mover).is_idle(&gpu.enter()?)?;
        }
        Ok(outcome)
    }
}

/// A job in the ring. Dropping it waits for the job, which never takes longer than its copy and one
/// bounded wait.
pub struct Submitted {
    gpu: Arc<Gpu>,
    number: u64,
    watch: Watch,
    ended: Option<Result<Outcome>>,
}

impl Submitted {
    /// `GaveUp` means nothing for a job without gates.
    pub fn poll(&mut self) -> Result<Option<Outcome>> {
        if let (None, Some(Some(mover))) = (&self.ended, self.gpu.mover.started.get()) {
            self.ended = mover
                .poll(&self.gpu, self.number, &mut self.watch)
                .transpose();
            if let Some(mut state) = self.ended.as_ref().and_then(|_| mover.state.try_lock()) {
                state.linger.note_activity(Instant::now());
            }
        }
        self.ended.clone().transpose()
    }
}

impl Drop for Submitted {
    fn drop(&mut self) {
        let _ = spin_until(|| Ok(self.poll()?.is_some()));
    }
}
