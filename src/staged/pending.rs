//! A staged call that goes on after it has returned.

use super::Staged;
use crate::abi::{Handle, Mpi, Result};
use crate::request::{self, Operation, Outcome, Step};
use parking_lot::Mutex;
use std::sync::Arc;

/// Shared with whatever else may end the operation, or start it again.
pub type Shared = Arc<Mutex<Underway>>;

enum Real {
    Running(Handle),
    Ended(Outcome),
}

pub struct Underway {
    pub staged: Staged,
    real: Real,
}

impl Underway {
    /// Without a request, it must not be advanced until MPI is done with the stand-ins.
    pub fn share(mpi: &Mpi, staged: Staged, request: Option<Handle>) -> Shared {
        let real = request.map_or_else(|| Real::Ended(Outcome::of(mpi, Ok(()))), Real::Running);
        Arc::new(Mutex::new(Self { staged, real }))
    }

    /// The real request, while it is active.
    pub fn request(&self) -> Option<Handle> {
        match self.real {
            Real::Running(request) => Some(request),
            Real::Ended(_) => None,
        }
    }

    fn advance(&mut self, mpi: &Mpi) -> Step {
        if let Some((status, result)) = self.request().and_then(|request| mpi.test(request)) {
            self.real = Real::Ended(Outcome { status, result });
        }
        let Real::Ended(Outcome { status, result }) = &self.real else {
            return Step::Waiting;
        };
        match result.clone().and_then(|()| self.staged.poll_landing()) {
            Ok(false) => Step::Moving,
            ended => Step::Done(Outcome {
                status: *status,
                result: ended.map(drop),
            }),
        }
    }
}

/// It never waits for the lock, whose holder may be this very thread, further up.
pub fn advance(mpi: &Mpi, shared: &Shared) -> Step {
    shared
        .try_lock()
        .map_or(Step::Moving, |mut own| own.advance(mpi))
}

pub fn finish(mpi: &'static Mpi, shared: &Shared) -> Result<()> {
    request::step_until_done(mpi, || advance(mpi, shared)).result
}

pub struct Pending {
    shared: Shared,
    delivers: bool,
}

impl Pending {
    pub fn new(shared: Shared) -> Self {
        let delivers = shared.lock().staged.delivers();
        Self { shared, delivers }
    }
}

impl Operation for Pending {
    fn advance(&mut self, mpi: &'static Mpi) -> Step {
        advance(mpi, &self.shared)
    }

    fn cancel(&mut self, mpi: &Mpi) -> Result<()> {
        let own = self.shared.lock();
        own.request().map_or(Ok(()), |request| mpi.cancel(request))
    }

    fn gains_from_polling(&self) -> bool {
        self.delivers
    }

    fn delivers(&self) -> bool {
        self.delivers
    }
}

/// A persistent request of the real MPI that was made for stand-ins.
pub struct Persistent {
    mpi: &'static Mpi,
    request: Mutex<Handle>,
    pub shared: Shared,
}

impl Persistent {
    pub fn new(mpi: &'static Mpi, request: Handle, staged: Staged) -> Self {
        Self {
            mpi,
            request: Mutex::new(request),
            shared: Underway::share(mpi, staged, None),
        }
    }

    pub fn request(&self) -> Handle {
        *self.request.lock()
    }

    /// `prepare` begins the round.
    pub fn start(
        &self,
        prepare: fn(&mut Staged, &'static Mpi) -> Result<()>,
    ) -> Result<Box<dyn Operation>> {
        prepare(&mut self.shared.lock().staged, self.mpi)?;
        let request = self.mpi.start(self.request())?;
        *self.request.lock() = request;
        self.shared.lock().real = Real::Running(request);
        Ok(Box::new(Pending::new(self.shared.clone())))
    }
}

impl Drop for Persistent {
    fn drop(&mut self) {
        let _ = self.mpi.free_request(self.request());
    }
}
