//! Pending operations and their completion.
//!
//! An operation that the library has to finish stands behind a token: a request handle of our own.
//! MPI's handles will not do, since sends that end at once share one, and since another thread may
//! have to look at a receive while its owner waits for it.

mod held;
mod progress;
mod table;

pub use held::{Hold, free_when_unheld};
pub use progress::{
    drive_mpi, finish, land_freed, own_comm, start_driving, step_until_done, sweep, wait_until,
    wind_up,
};
pub use table::{
    Collect, Polled, Ticket, cancel, collect, find, forget_scope, free, has_background, has_tokens,
    poll, start, track, track_persistent,
};

use crate::abi::{Handle, Mpi, Result, Status};

#[derive(Clone)]
pub struct Outcome {
    pub status: Status,
    pub result: Result<()>,
}

impl Outcome {
    /// For an operation whose status says nothing.
    pub fn of(mpi: &Mpi, result: Result<()>) -> Self {
        Self {
            status: mpi.empty_status(),
            result,
        }
    }
}

pub enum Step {
    /// It depends on another rank.
    Waiting,
    /// Its data is on the way, and will arrive whatever other ranks do.
    Moving,
    Done(Outcome),
}

pub trait Operation: Send {
    /// Does what can be done without blocking. It is not called again after `Done`.
    fn advance(&mut self, mpi: &'static Mpi) -> Step;

    fn cancel(&mut self, _: &Mpi) -> Result<()> {
        Ok(())
    }

    /// Whether it ends sooner if calls that wait for something else advance it too.
    fn gains_from_polling(&self) -> bool {
        false
    }

    /// Whether it writes the application's memory.
    fn delivers(&self) -> bool {
        false
    }
}

impl Operation for Box<dyn Operation> {
    fn advance(&mut self, mpi: &'static Mpi) -> Step {
        (**self).advance(mpi)
    }

    fn cancel(&mut self, mpi: &Mpi) -> Result<()> {
        (**self).cancel(mpi)
    }

    fn gains_from_polling(&self) -> bool {
        (**self).gains_from_polling()
    }

    fn delivers(&self) -> bool {
        (**self).delivers()
    }
}

/// A request of the real MPI, with what has to live until it ends.
pub struct Real<T>(pub Handle, pub T);

impl<T: Send> Operation for Real<T> {
    fn advance(&mut self, mpi: &'static Mpi) -> Step {
        match mpi.test(self.0) {
            Some((status, result)) => Step::Done(Outcome { status, result }),
            None => Step::Waiting,
        }
    }

    fn cancel(&mut self, mpi: &Mpi) -> Result<()> {
        mpi.cancel(self.0)
    }
}

/// What a persistent request does on each `MPI_Start`.
pub type Restart = dyn Fn(&'static Mpi) -> Result<Box<dyn Operation>> + Send + Sync;
