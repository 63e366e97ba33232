//! A staged call behind a request.

use super::Staged;
use crate::abi::{Handle, Mpi, Result};
use crate::request::{Operation, Outcome, Step};
use parking_lot::Mutex;
use std::sync::Arc;

/// Shared with whatever else may end the operation, or start it again.
pub type Shared = Arc<Mutex<Staged>>;

pub struct Pending {
    request: Handle,
    staged: Shared,
    delivers: bool,
    /// The real request's outcome.
    arrived: Option<Outcome>,
}

impl Pending {
    pub fn new(request: Handle, staged: Shared) -> Self {
        let delivers = staged.lock().delivers();
        Self {
            request,
            staged,
            delivers,
            arrived: None,
        }
    }
}

impl Operation for Pending {
    fn advance(&mut self, mpi: &'static Mpi) -> Step {
        if self.arrived.is_none() {
            let tested = mpi.test(self.request);
            self.arrived = tested.map(|(status, result)| Outcome { status, result });
        }
        let Some(Outcome { status, result }) = self.arrived.clone() else {
            return Step::Waiting;
        };
        let poll = || self.staged.try_lock().map(|mut own| own.poll_landing());
        match result.and_then(|()| poll().unwrap_or(Ok(false))) {
            Ok(false) => Step::Moving,
            ended => Step::Done(Outcome {
                status,
                result: ended.map(drop),
            }),
        }
    }

    fn cancel(&mut self, mpi: &Mpi) -> Result<()> {
        match self.arrived {
            None => mpi.cancel(self.request),
            Some(_) => Ok(()),
        }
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
    pub staged: Shared,
}

impl Persistent {
    pub fn new(mpi: &'static Mpi, request: Handle, staged: Staged) -> Self {
        Self {
            mpi,
            request: Mutex::new(request),
            staged: Arc::new(Mutex::new(staged)),
        }
    }

    pub fn request(&self) -> Handle {
        *self.request.lock()
    }

    pub fn start(&self) -> Result<Box<dyn Operation>> {
        let request = self.mpi.start(self.request())?;
        *self.request.lock() = request;
        Ok(Box::new(Pending::new(request, self.staged.clone())))
    }
}

impl Drop for Persistent {
    fn drop(&mut self) {
        let _ = self.mpi.free_request(self.request());
    }
}
