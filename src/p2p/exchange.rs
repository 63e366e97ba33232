//! The Sendrecv forms, made of a receive and a send. Open MPI's own call back in, and a notice
//! would be settled twice.

use super::{Inbound, Outbound};
use crate::abi::{Envelope, Mpi, Result, Scope};
use crate::request::{self, Operation, Outcome, Step};

enum Half {
    Running(Box<dyn Operation>),
    Done(Outcome),
}

pub struct Exchange {
    send: Half,
    receive: Half,
}

/// Leaves one half to end by itself, after the other has failed to start.
fn abandon(mpi: &'static Mpi, mut half: Box<dyn Operation>) {
    let _ = half.cancel(mpi);
    if let Some(ticket) = request::track(mpi, half, Scope::World)
        .ok()
        .and_then(request::find)
    {
        request::free(ticket);
    }
}

pub fn exchange(
    mpi: &'static Mpi,
    outbound: Outbound,
    inbound: Inbound,
    from: Envelope,
) -> Result<Exchange> {
    let receive = Box::new(inbound.post(mpi, from)?);
    match outbound.start(mpi) {
        Ok(send) => Ok(Exchange {
            send: Half::Running(send),
            receive: Half::Running(receive),
        }),
        Err(error) => {
            abandon(mpi, receive);
            Err(error)
        }
    }
}

pub fn exchange_in_place(
    mpi: &'static Mpi,
    outbound: Outbound,
    inbound: Inbound,
    from: Envelope,
) -> Result<Exchange> {
    let send = outbound.start_detached(mpi)?;
    match inbound.post(mpi, from) {
        Ok(receive) => Ok(Exchange {
            send: Half::Running(send),
            receive: Half::Running(Box::new(receive)),
        }),
        Err(error) => {
            abandon(mpi, send);
            Err(error)
        }
    }
}

impl Half {
    fn advance(&mut self, mpi: &'static Mpi) -> Step {
        let step = match self {
            Self::Running(operation) => operation.advance(mpi),
            Self::Done(outcome) => return Step::Done(outcome.clone()),
        };
        if let Step::Done(outcome) = &step {
            *self = Self::Done(outcome.clone());
        }
        step
    }
}

impl Operation for Exchange {
    fn advance(&mut self, mpi: &'static Mpi) -> Step {
        match (self.send.advance(mpi), self.receive.advance(mpi)) {
            (Step::Done(sent), Step::Done(received)) => Step::Done(Outcome {
                result: sent.result.and(received.result),
                ..received
            }),
            (_, Step::Moving) => Step::Moving,
            _ => Step::Waiting,
        }
    }

    fn gains_from_polling(&self) -> bool {
        matches!(&self.receive, Half::Running(receive) if receive.gains_from_polling())
    }

    fn delivers(&self) -> bool {
        true
    }
}
