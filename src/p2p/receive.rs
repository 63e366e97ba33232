//! The receiving side.

use super::{bytes_of, describe, locate, withheld};
use crate::abi::{Envelope, Error, Handle, Message, Mpi, Result, Status};
use crate::cuda::{self, Kind, Memory, Moment, OneStep};
use crate::express::{Arrival, Comm, HOST_SEND_FROM, Watched, hearing};
use crate::layout::{self, Region};
use crate::report::{self, Route, Span};
use crate::request::{Hold, Operation, Outcome, Step};
use crate::route;
use crate::staged::Staging;
use crate::transfer::Transfer;
use std::mem;
use std::sync::Arc;

/// A receive that is about to be posted.
pub struct Inbound {
    message: Message,
    memory: Memory,
    withheld: Option<Region>,
    /// Its communicator, if a notice could match it.
    watch: Option<Arc<Comm>>,
}

impl Inbound {
    /// `from` is `None` for a message that a probe has matched.
    #[inline]
    pub fn new(mpi: &'static Mpi, message: Message, from: Option<Envelope>) -> Result<Self> {
        if from.is_some_and(|from| from.peer == mpi.numbers.proc_null) {
            return Ok(Self {
                message,
                memory: Memory::HOST,
                withheld: None,
                watch: None,
            });
        }
        hearing::review();
        let memory = locate(mpi, message);
        let is_taken = || {
            let takes = |bytes| route::takes_receive(mpi, message, memory, bytes);
            memory.kind == Kind::Host || bytes_of(mpi, message).is_none_or(takes)
        };
        let withheld = match withheld(mpi, message, memory, from)? {
            None if !is_taken() => withheld(mpi, message, memory, from)?,
            region => region,
        };
        let watch = from
            .and_then(|from| Comm::of(from.comm).filter(|comm| comm.may_notify(mpi, from.peer)));
        let is_large = || bytes_of(mpi, message).is_some_and(|bytes| bytes >= HOST_SEND_FROM);
        if let Some(comm) = watch.as_ref().filter(|_| memory.on_device() || is_large()) {
            comm.expect(memory);
        }
        Ok(Self {
            message,
            memory,
            withheld,
            watch,
        })
    }

    /// Whether MPI may write to the application's buffer.
    #[inline]
    pub fn is_direct(&self) -> bool {
        self.withheld.is_none()
    }

    /// Whether the application's call can go to MPI as it is.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.is_direct() && self.watch.is_none()
    }

    #[inline]
    pub fn post(mut self, mpi: &'static Mpi, from: Envelope) -> Result<Receive> {
        let watch = self.watch.take();
        self.begin(mpi, |into| match watch {
            Some(comm) => comm.post(mpi, into, from).map(Match::Watched),
            None if from.peer == mpi.numbers.proc_null => {
                mpi.receive_nothing(into, from).map(Match::Ended)
            }
            None => mpi.irecv(into, from).map(Match::Real),
        })
    }

    /// After a blocking receive that MPI made directly: what is left to do if it got a notice.
    #[inline]
    pub fn follow_up(mut self, mpi: &'static Mpi, status: Status) -> Result<Option<Receive>> {
        let Some(comm) = self
            .watch
            .take()
            .filter(|comm| comm.may_be_notice(mpi, &status))
        else {
            return Ok(None);
        };
        self.begin(mpi, |_| Ok(Match::Watched(comm.adopt(mpi, status))))
            .map(Some)
    }

    #[inline]
    pub(super) fn begin(
        self,
        mpi: &'static Mpi,
        post: impl FnOnce(Message) -> Result<Match>,
    ) -> Result<Receive> {
        let Self {
            message,
            memory,
            withheld,
            ..
        } = self;
        let (target, into) = match withheld {
            Some(region) => {
                let mut staging = Staging::new(mpi, message, region)?;
                let bytes = staging.region.bytes;
                if !route::takes_receive(mpi, staging.message(), staging.memory(), bytes) {
                    staging = Staging::new(mpi, message, staging.region)?;
                }
                let into = staging.message();
                (Target::Staged(Box::new(staging)), into)
            }
            None => {
                let is_derived = message.count > 0 && !layout::is_predefined(mpi, message.datatype);
                (
                    Target::Direct(
                        message,
                        is_derived.then(|| Hold::new(mpi, message.datatype)),
                    ),
                    message,
                )
            }
        };
        Ok(Receive {
            memory,
            unordered: memory.on_device().then(Moment::now),
            state: State::Matching(post(into)?, target),
        })
    }
}

pub(super) enum Match {
    Real(Handle),
    Watched(Watched),
    Ended(Status),
    /// The real receive of a notice that a probe has matched, and what the notice stands for.
    Probed(Handle, Box<Option<Arrival>>),
}

impl Match {
    #[inline]
    fn poll(&mut self, mpi: &Mpi) -> Option<Arrival> {
        match self {
            Self::Real(request) => mpi.test(*request).map(|(status, result)| Arrival {
                status,
                result,
                payload: None,
            }),
            Self::Watched(watched) => watched.poll(mpi),
            Self::Ended(status) => Some(Arrival {
                status: *status,
                result: Ok(()),
                payload: None,
            }),
            Self::Probed(request, arrival) => {
                let (_, result) = mpi.test(*request)?;
                arrival.take().map(|arrival| Arrival { result, ..arrival })
            }
        }
    }
}

enum Target {
    /// The type is held, since a payload is unpacked with it.
    Direct(Message, Option<Hold>),
    Staged(Box<Staging>),
}

enum State {
    Matching(Match, Target),
    /// It waits for the kernels of either rank's application.
    Arrived(Arrival, Target),
    Landing(Transfer, Outcome, Span),
    Ended,
}

pub struct Receive {
    memory: Memory,
    /// When it was posted, until the application's kernels from before then are known to have ended.
    unordered: Option<Moment>,
    state: State,
}

impl Receive {
    fn is_ordered(&mut self) -> Result<bool> {
        if let Some(posted) = self.unordered
            && cuda::caller_idle(self.memory, posted)?
        {
            self.unordered = None;
        }
        Ok(self.unordered.is_none())
    }

    /// Starts moving what has arrived to the application's buffer.
    fn land(&self, mpi: &Mpi, arrival: Arrival, target: Target) -> Result<State> {
        let Arrival {
            mut status,
            mut result,
            payload,
        } = arrival;
        let (span, transfer) = match (payload, target) {
            (Some(payload), target) => {
                let region = match target {
                    Target::Direct(message, _hold) => describe(mpi, message, self.memory)?,
                    Target::Staged(staging) => staging.region,
                };
                if payload.bytes() > region.bytes {
                    result = Err(Error::Class(mpi.numbers.err_truncate));
                    status.set_bytes(mpi, region.bytes);
                }
                let region = region.truncated(payload.bytes());
                (
                    report::message(payload.route(), region.bytes),
                    payload.land(region)?,
                )
            }
            (None, Target::Staged(staging)) => {
                let bytes = status.bytes(mpi);
                (report::message(Route::Staged, bytes), staging.land(bytes)?)
            }
            (None, Target::Direct(..)) => unreachable!("nothing is left to land"),
        };
        Ok(State::Landing(transfer, Outcome { status, result }, span))
    }
}

fn has_data_to_land(mpi: &Mpi, arrival: &Arrival, target: &Target) -> bool {
    let Arrival {
        status,
        result,
        payload,
    } = arrival;
    let has_bytes = || {
        result
            .as_ref()
            .err()
            .is_none_or(|error| mpi.is_class(error, mpi.numbers.err_truncate))
    };
    payload.is_some()
        || matches!(target, Target::Staged(_))
            && has_bytes()
            && !status.is_cancelled()
            && status.bytes(mpi) > 0
}

impl Operation for Receive {
    #[inline]
    fn advance(&mut self, mpi: &'static Mpi) -> Step {
        if let State::Matching(matching, target) = &mut self.state {
            let Some(arrival) = matching.poll(mpi) else {
                // The time is free now. An error shows again once the message has come.
                let _ = self.is_ordered();
                return Step::Waiting;
            };
            if !has_data_to_land(mpi, &arrival, target) {
                return Step::Done(Outcome {
                    status: arrival.status,
                    result: arrival.result,
                });
            }
            if let State::Matching(_, target) = mem::replace(&mut self.state, State::Ended) {
                self.state = State::Arrived(arrival, target);
            }
        }
        if let State::Arrived(
            Arrival {
                status,
                ref payload,
                ..
            },
            _,
        ) = self.state
        {
            if payload
                .as_ref()
                .is_some_and(|payload| !payload.is_under_way())
            {
                let _ = self.is_ordered();
                return Step::Waiting;
            }
            let _step = OneStep::begin();
            let idle = self.is_ordered();
            if matches!(idle, Ok(false)) {
                return Step::Moving;
            }
            if let State::Arrived(arrival, target) = mem::replace(&mut self.state, State::Ended) {
                match idle.and_then(|_| self.land(mpi, arrival, target)) {
                    Ok(landing) => self.state = landing,
                    Err(error) => {
                        return Step::Done(Outcome {
                            status,
                            result: Err(error),
                        });
                    }
                }
            }
        }
        let State::Landing(transfer, outcome, _span) = &mut self.state else {
            unreachable!("a receive is not advanced after its end")
        };
        match transfer.poll() {
            Ok(false) => Step::Moving,
            Ok(true) => Step::Done(outcome.clone()),
            Err(error) => Step::Done(Outcome {
                status: outcome.status,
                result: Err(error.into()),
            }),
        }
    }

    fn cancel(&mut self, mpi: &Mpi) -> Result<()> {
        match &self.state {
            State::Matching(Match::Real(request), _) => mpi.cancel(*request),
            State::Matching(Match::Watched(watched), _) => watched.cancel(mpi),
            _ => Ok(()),
        }
    }

    fn gains_from_polling(&self) -> bool {
        self.memory.on_device()
    }

    fn delivers(&self) -> bool {
        true
    }
}
