//! Waiting, and what goes on meanwhile.

use super::table::{self, FREED_DELIVERIES, Polled, TABLE, Ticket, has_background};
use super::{Operation, Outcome, Step};
use crate::abi::{Envelope, Handle, Mpi};
use crate::{cuda, sync, turns};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Background operations advanced per turn of a wait, which bounds a turn however many are pending.
const SWEEP: usize = 32;
/// Threads that all sweep in every turn mostly keep each other from their own operations.
const THREADED_SWEEP_EVERY: u32 = 16;
/// Turns between looks at whether the card is held in vain.
const RELEASE_EVERY: u32 = 8;
/// Turns between looks at the clock.
const PATIENCE: u32 = 64;
/// After this long, whatever we wait for may need this core.
const YIELD_AFTER: Duration = Duration::from_micros(400);

/// Runs `action` unless this thread is inside another: ROMIO calls back in from MPI's progress.
fn unnested(action: impl FnOnce()) {
    thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });
    if !INSIDE.replace(true) {
        action();
        INSIDE.set(false);
    }
}

/// Advances some of the background operations.
#[inline]
pub fn sweep(mpi: &'static Mpi) {
    if has_background() {
        unnested(|| {
            let next: SmallVec<Ticket, SWEEP> =
                TABLE.with(|table| table.next_in_background(SWEEP).collect());
            for ticket in next {
                table::poll(mpi, ticket);
            }
        });
    }
}

/// Polls until there is an answer, advancing other operations and MPI meanwhile.
#[inline]
pub fn wait_until<T>(mpi: &'static Mpi, mut poll: impl FnMut() -> Option<T>) -> T {
    let mut since = None;
    for turn in (1..=PATIENCE).cycle() {
        if let Some(answer) = poll() {
            return answer;
        }
        if !sync::is_threaded() || turn % THREADED_SWEEP_EVERY == 0 {
            sweep(mpi);
        }
        if turn % RELEASE_EVERY == 0 {
            cuda::release_card(false);
        }
        if turn == PATIENCE {
            drive_mpi(mpi);
            if since.get_or_insert_with(Instant::now).elapsed() > YIELD_AFTER {
                std::thread::yield_now();
            }
        }
    }
    unreachable!("the cycle has no end")
}

/// Waits for an operation that has no token.
#[inline]
pub fn finish(mpi: &'static Mpi, mut operation: impl Operation) -> Outcome {
    step_until_done(mpi, || operation.advance(mpi))
}

#[inline]
pub fn step_until_done(mpi: &'static Mpi, mut step: impl FnMut() -> Step) -> Outcome {
    wait_until(mpi, || match step() {
        Step::Done(outcome) => Some(outcome),
        Step::Moving => {
            turns::note_busy();
            None
        }
        Step::Waiting => None,
    })
}

/// Delivers what has arrived for freed requests. The application can only learn of their end from
/// another operation, so this runs before any call returns that could tell it.
#[inline]
pub fn land_freed(mpi: &'static Mpi) {
    if FREED_DELIVERIES.load(Relaxed) > 0 {
        unnested(|| {
            for ticket in TABLE.with(|table| table.freed_deliveries.clone()) {
                wait_until(mpi, || {
                    (table::poll(mpi, ticket) != Polled::Moving).then_some(())
                });
            }
        });
    }
}

/// A receive that never matches, on a communicator of our own. Testing it drives every MPI's
/// progress, which a probe does not.
struct Driver {
    comm: Handle,
    receive: Option<Handle>,
}

static DRIVER: Mutex<Option<Driver>> = Mutex::new(None);

/// Called in `MPI_Init`, when no other thread can be using `MPI_COMM_SELF`.
pub fn start_driving(mpi: &Mpi) {
    let comm = mpi.duplicate_comm(mpi.handles.comm_self).ok();
    *DRIVER.lock() = comm.map(|comm| Driver {
        comm,
        receive: None,
    });
}

/// A communicator of this rank alone, which the application does not know.
pub fn own_comm() -> Option<Handle> {
    DRIVER.lock().as_ref().map(|driver| driver.comm)
}

/// Lets MPI progress while we wait for something that is not a request.
pub fn drive_mpi(mpi: &Mpi) {
    let Some(mut driver) = DRIVER.try_lock() else {
        return;
    };
    let Some(Driver { comm, receive }) = driver.as_mut() else {
        return;
    };
    let never = Envelope {
        peer: 0,
        tag: 0,
        comm: *comm,
    };
    *receive = receive.or_else(|| mpi.irecv(mpi.empty_message(), never).ok());
    if let Some(receive) = *receive {
        mpi.test(receive);
    }
}

/// Ends what has to end before MPI does, and gives MPI's objects back.
pub fn wind_up(mpi: &'static Mpi) {
    land_freed(mpi);
    for ticket in table::freed_sends() {
        let ended = || matches!(table::poll(mpi, ticket), Polled::Done | Polled::Inactive);
        wait_until(mpi, || ended().then_some(()));
    }
    table::retire_tokens(mpi);
    let driver = DRIVER.lock().take();
    if let Some(Driver { comm, receive }) = driver {
        if let Some(receive) = receive.filter(|&receive| mpi.cancel(receive).is_ok()) {
            wait_until(mpi, || mpi.test(receive).map(drop));
        }
        let _ = mpi.free_comm(comm);
    }
}
