//! The sending side.

use super::{bytes_of, describe, locate, withheld};
use crate::abi::{Envelope, Message, Mpi, Result, SendMode};
use crate::cuda::Memory;
use crate::express::{self, HOST_SEND_FROM};
use crate::layout::Region;
use crate::report::{self, Route};
use crate::request::{self, Operation, Real};
use crate::route;
use crate::staged::{self, Staging};

/// A send that is about to start.
pub struct Outbound {
    mode: SendMode,
    message: Message,
    to: Envelope,
    way: Way,
}

enum Way {
    AsItIs,
    /// MPI may have this many bytes of such memory, and may yet refuse them.
    Tentative(Memory, usize),
    /// Host memory that is worth sending express, and that MPI may have otherwise.
    Offered(Region),
    Withheld(Region),
    /// MPI may have it, but a receive is about to overwrite it.
    Copied(Region),
}

impl Outbound {
    #[inline]
    pub fn new(mpi: &'static Mpi, mode: SendMode, message: Message, to: Envelope) -> Result<Self> {
        let bytes = bytes_of(mpi, message).filter(|_| to.peer != mpi.numbers.proc_null);
        let way = match bytes {
            None => Way::AsItIs,
            Some(0) => {
                express::note_empty(to);
                Way::AsItIs
            }
            Some(bytes) => {
                let memory = locate(mpi, message);
                match withheld(mpi, message, memory, Some(to))? {
                    Some(region) => Way::Withheld(region),
                    None if bytes >= HOST_SEND_FROM
                        && !memory.on_device()
                        && express::lands_on_device(to) =>
                    {
                        mpi.validate(message, to.comm)?;
                        describe(mpi, message, memory).map_or(Way::AsItIs, Way::Offered)
                    }
                    None if route::has_other_route(memory, bytes) => Way::Tentative(memory, bytes),
                    None => Way::AsItIs,
                }
            }
        };
        Ok(Self {
            mode,
            message,
            to,
            way,
        })
    }

    /// Whether the application's call can go to MPI as it is.
    #[inline]
    pub fn is_plain(&self) -> bool {
        matches!(self.way, Way::AsItIs)
    }

    pub fn start(self, mpi: &'static Mpi) -> Result<Box<dyn Operation>> {
        self.begin(mpi, false)
    }

    /// Starts the send, and returns once the buffer may be overwritten.
    pub(super) fn start_detached(mut self, mpi: &'static Mpi) -> Result<Box<dyn Operation>> {
        let has_data = bytes_of(mpi, self.message).is_some_and(|bytes| bytes > 0);
        let is_direct = matches!(self.way, Way::AsItIs | Way::Tentative(..));
        if is_direct && has_data && self.to.peer != mpi.numbers.proc_null {
            mpi.validate(self.message, self.to.comm)?;
            self.way = Way::Copied(describe(mpi, self.message, locate(mpi, self.message))?);
        } else if let Way::Offered(region) = self.way {
            self.way = Way::Withheld(region);
        }
        self.begin(mpi, true)
    }

    fn begin(self, mpi: &'static Mpi, detach: bool) -> Result<Box<dyn Operation>> {
        let Self {
            mode,
            message,
            to,
            way,
        } = self;
        if let Way::Offered(region) | Way::Withheld(region) = &way {
            let is_worth_it = region.memory.on_device() || region.bytes >= HOST_SEND_FROM;
            if is_worth_it && let Some(mut sending) = express::send(mpi, mode, region, to)? {
                request::wait_until(mpi, || (!detach || sending.has_left()).then_some(()));
                return Ok(Box::new(sending));
            }
            staged::after_caller(mpi, region.memory)?;
        }
        let offer = |message, memory, bytes| {
            route::offer_send(mpi, to.comm, memory, bytes, || mpi.isend(mode, message, to))
        };
        let direct = match way {
            Way::AsItIs => Some(mpi.isend(mode, message, to)?),
            Way::Tentative(memory, bytes) => offer(message, memory, bytes)?,
            Way::Offered(region) => offer(message, region.memory, region.bytes)?,
            Way::Withheld(region) | Way::Copied(region) => loop {
                // The real send starts before the call returns, so order and progress are MPI's own.
                let span = report::message(Route::Staged, region.bytes);
                let mut staging = Staging::new(mpi, message, region.clone())?;
                staged::complete(mpi, staging.fill()?)?;
                if let Some(request) = offer(staging.message(), staging.memory(), region.bytes)? {
                    return Ok(Box::new(Real(request, (staging, span))));
                }
            },
        };
        match direct {
            Some(request) => Ok(Box::new(Real(request, ()))),
            None => Self::new(mpi, mode, message, to)?.start(mpi),
        }
    }
}
