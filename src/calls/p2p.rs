//! Point-to-point communication (MPI 4.1, chapter 3).

use super::entry::{conclude, lacks_request};
use crate::abi::{Arg, Call, Envelope, Form, Message, Mpi, Result, SendMode, Word};
use crate::express::{Comm, hearing};
use crate::p2p::{self, Inbound, Outbound};
use crate::request::{self, Hold, Operation};
use crate::{cuda, layout, sync};
use std::sync::Arc;

/// Buffer, count, datatype, peer and tag.
type Side = [Arg; 5];
const ONLY_SIDE: Side = [Arg(0), Arg(1), Arg(2), Arg(3), Arg(4)];
const COMM: Arg = Arg(5);

#[inline]
fn read(call: Call, [buffer, count, datatype, peer, tag]: Side, comm: Arg) -> (Message, Envelope) {
    (
        call.message(buffer, count, datatype),
        envelope(call, [peer, tag, comm]),
    )
}

#[inline]
fn envelope(call: Call, [peer, tag, comm]: [Arg; 3]) -> Envelope {
    Envelope {
        peer: call.int(peer),
        tag: call.int(tag),
        comm: call.handle(comm),
    }
}

/// A call that blocks in MPI advances none of our operations.
#[inline]
fn may_forward(call: Call) -> bool {
    call.form() != Form::Blocking || !request::has_background()
}

/// The short way, for a job without CUDA.
#[inline]
fn is_none_of_ours(call: Call) -> bool {
    hearing::is_deaf() && call.form() != Form::Persistent && may_forward(call)
}

/// An empty message has to be counted, since it may be received once notices are sent.
#[inline]
fn has_bytes(call: Call, [_, count, datatype, ..]: Side) -> bool {
    call.count(count) > 0 && layout::size(call.mpi, call.handle(datatype)) > Some(0)
}

#[inline]
pub fn send(call: Call, mode: SendMode) -> Result<()> {
    if is_none_of_ours(call) && has_bytes(call, ONLY_SIDE) {
        return call.forward();
    }
    route_send(call, mode)
}

#[inline(never)]
fn route_send(call: Call, mode: SendMode) -> Result<()> {
    let (message, to) = read(call, ONLY_SIDE, COMM);
    if lacks_request(call) {
        return call.forward();
    }
    if call.form() == Form::Persistent {
        return persistent(call, true, move |mpi| {
            Outbound::new(mpi, mode, message, to)?.start(mpi)
        });
    }
    let outbound = Outbound::new(call.mpi, mode, message, to)?;
    if outbound.is_plain() && may_forward(call) {
        return call.forward();
    }
    conclude(call, outbound.start(call.mpi)?, false)
}

#[inline]
pub fn receive(call: Call) -> Result<()> {
    if !is_none_of_ours(call) {
        return route_receive(call);
    }
    call.forward()?;
    if let Some(request) = call
        .slots(call.last())
        .filter(|_| call.form() != Form::Blocking)
    {
        hearing::note_unwatched(request.handle(0));
    }
    Ok(())
}

#[inline(never)]
fn route_receive(call: Call) -> Result<()> {
    let (mpi, (message, from)) = (call.mpi, read(call, ONLY_SIDE, COMM));
    if lacks_request(call) {
        return call.forward();
    }
    if call.form() == Form::Persistent {
        return persistent(call, false, move |mpi| {
            Ok(Box::new(
                Inbound::new(mpi, message, Some(from))?.post(mpi, from)?,
            ))
        });
    }
    let inbound = Inbound::new(mpi, message, Some(from))?;
    if inbound.is_plain() && may_forward(call) {
        return call.forward();
    }
    // With one thread, no other receive can be posted while this one blocks.
    if call.form() == Form::Blocking
        && inbound.is_direct()
        && may_forward(call)
        && !sync::is_threaded()
    {
        return receive_directly(call, inbound);
    }
    conclude(call, inbound.post(mpi, from)?, true)
}

#[inline]
fn receive_directly(call: Call, inbound: Inbound) -> Result<()> {
    cuda::release_card(true);
    // After a user's error handler, MPI may report success and leave the status alone. Zeros would
    // read as an empty message from rank 0.
    let mut status = call.mpi.empty_status();
    let result = call.forward_with(&[(call.last(), (&mut status).word())]);
    if result.is_ok()
        && let Some(rest) = inbound.follow_up(call.mpi, status)?
    {
        return conclude(call, rest, true);
    }
    call.statuses(call.last())
        .inspect(|out| out.set_status(&status));
    result
}

/// MPI checks the arguments now. Each start is then an ordinary nonblocking call.
fn persistent(
    call: Call,
    sends: bool,
    start: impl Fn(&'static Mpi) -> Result<Box<dyn Operation>> + Send + Sync + 'static,
) -> Result<()> {
    let (mpi, (message, other)) = (call.mpi, read(call, ONLY_SIDE, COMM));
    let Some(request) = call
        .slots(call.last())
        .filter(|_| p2p::concerns_us(mpi, message, other, sends))
    else {
        return call.forward();
    };
    mpi.rehearse(sends, message, other)?;
    let is_derived = !layout::is_predefined(mpi, message.datatype);
    let holds = (
        Hold::new(mpi, other.comm),
        is_derived.then(|| Hold::new(mpi, message.datatype)),
    );
    let restart = Arc::new(move |mpi| {
        let _kept = &holds;
        start(mpi)
    });
    request.set_handle(0, request::track_persistent(mpi, restart, call.scope())?);
    Ok(())
}

pub fn exchange(call: Call, sending: Side, receiving: Side, comm: Arg) -> Result<()> {
    if call.form() == Form::Blocking && is_none_of_ours(call) && has_bytes(call, sending) {
        return call.forward();
    }
    let (mpi, (outgoing, to), (incoming, from)) = (
        call.mpi,
        read(call, sending, comm),
        read(call, receiving, comm),
    );
    if lacks_request(call) {
        return call.forward();
    }
    let outbound = Outbound::new(mpi, SendMode::Standard, outgoing, to)?;
    let inbound = Inbound::new(mpi, incoming, Some(from))?;
    // Open MPI's Sendrecv_replace calls Sendrecv, which would count an empty message again.
    let in_place = sending[0] == receiving[0];
    let is_near = || Comm::of(to.comm).is_some_and(|comm| comm.is_near(to.peer));
    // Programs call the nonblocking forms once their symbols exist, also where the real MPI lacks them.
    let is_plain = outbound.is_plain() && inbound.is_plain() && call.is_in_mpi();
    if is_plain && may_forward(call) && !(in_place && is_near()) {
        return call.forward();
    }
    let exchange = if in_place {
        p2p::check(mpi, false, incoming, from)?;
        p2p::exchange_in_place(mpi, outbound, inbound, from)?
    } else {
        p2p::check(mpi, true, outgoing, to)?;
        p2p::exchange(mpi, outbound, inbound, from)?
    };
    conclude(call, exchange, true)
}

pub fn probe(call: Call, flag: Option<Arg>, matched: Option<Arg>) -> Result<()> {
    let (mpi, from) = (call.mpi, envelope(call, [Arg(0), Arg(1), Arg(2)]));
    let has_outputs = [flag, matched]
        .into_iter()
        .flatten()
        .all(|arg| call.word(arg) != 0);
    let Some(comm) =
        Comm::of(from.comm).filter(|comm| has_outputs && comm.may_notify(mpi, from.peer))
    else {
        return call.forward();
    };
    let look = || match matched {
        Some(_) => p2p::take_probe(mpi, &comm, from),
        None => p2p::probe(mpi, &comm, from),
    };
    let found = match flag.and_then(|flag| call.slots(flag)) {
        Some(flag) => look().inspect(|found| flag.write(0, i32::from(found.is_some())))?,
        None => Some(request::wait_until(mpi, || look().transpose())?),
    };
    if let Some(out) = matched.and_then(|matched| call.slots(matched)) {
        out.set_handle(
            0,
            found
                .and_then(|found| found.0)
                .unwrap_or(mpi.handles.message_null),
        );
    }
    if let (Some((_, status)), Some(out)) = (found, call.statuses(call.last())) {
        out.set_status(&status);
    }
    Ok(())
}

pub fn receive_matched(call: Call, matched: Arg) -> Result<()> {
    let Some(matched) = call.slots(matched).filter(|_| !lacks_request(call)) else {
        return call.forward();
    };
    let message = call.message(Arg(0), Arg(1), Arg(2));
    let Some(receive) = p2p::receive_matched(call.mpi, message, matched.handle(0))? else {
        return call.forward();
    };
    matched.set_handle(0, call.mpi.handles.message_null);
    conclude(call, receive, true)
}
