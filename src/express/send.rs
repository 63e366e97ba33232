//! Sending by the express route.

use super::board::PINNED_ENVELOPES;
use super::comm::Comm;
use super::inbox::Address;
use super::outbox::{Allowance, Outgoing};
use super::views;
use crate::abi::{Envelope, Handle, Mpi, Result, SendMode};
use crate::cuda::{self, Moment, OneStep};
use crate::layout::Region;
use crate::report::{self, Span};
use crate::request::{Operation, Outcome, Step};
use crate::transfer::Transfer;
use crate::{config, staged};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

/// Called before a real empty message is sent, which must not be taken for a notice.
pub fn note_empty(to: Envelope) {
    if let Some(comm) = Comm::of(to.comm)
        && let Some(seat) = comm.seat(to.peer)
    {
        let _after_notices = comm.order.keep();
        comm.board
            .pair(comm.board.own, seat)
            .count_empty_sent(to.tag);
    }
}

/// Whether the receiver is on this node, and last asked for a message in device memory.
pub fn lands_on_device(to: Envelope) -> bool {
    let hint = |comm: Arc<Comm>| {
        Some(
            comm.board
                .seat(comm.seat(to.peer)?)
                .expects_device
                .load(Relaxed),
        )
    };
    Comm::of(to.comm).and_then(hint) == Some(1)
}

/// Starts the send, or gives `None` where it has to take another route.
pub fn send(
    mpi: &'static Mpi,
    mode: SendMode,
    from: &Region,
    to: Envelope,
) -> Result<Option<Sending>> {
    let Some(comm) = Comm::of(to.comm) else {
        return Ok(None);
    };
    let Some(seat) = comm.seat(to.peer) else {
        return Ok(None);
    };
    let (board, pair) = (comm.board, comm.board.pair(comm.board.own, seat));
    // A buffered send has to use the attached buffer, and a ready send gains nothing.
    let suits = matches!(mode, SendMode::Standard | SendMode::Synchronous);
    if !suits || board.seat(seat).listens.load(Acquire) == 0 || !pair.no_empty_in_flight(to.tag) {
        return Ok(None);
    }
    let step = OneStep::begin();
    views::answer_offers(board);
    let allowance = Allowance {
        host_bytes: config::get().pinned_limit,
        envelopes: PINNED_ENVELOPES,
    };
    let Some(outgoing) = Outgoing::reserve(board, from, &[seat], allowance, false)? else {
        return Ok(None);
    };

    let order = comm.order.keep();
    if !pair.no_empty_in_flight(to.tag) {
        return Ok(None);
    }
    outgoing.announce(
        &[seat],
        Address {
            channel: comm.id,
            source: comm.rank,
            tag: to.tag,
        },
    );
    // The notice goes first, so that it is matched while we ask about the application's kernels.
    let notice = match mpi.isend(mode, mpi.empty_message(), to) {
        Ok(notice) => notice,
        Err(error) => {
            outgoing.withdraw();
            return Err(error);
        }
    };
    drop(order);
    let span = report::message(outgoing.route(), from.bytes);
    let ordered = if cuda::caller_idle(from.memory, Moment::now()) == Ok(true) {
        Ok(())
    } else {
        drop(step);
        staged::after_caller(mpi, from.memory)
    };
    let put = ordered
        .inspect_err(|_| outgoing.fail())
        .and_then(|()| outgoing.put(from))
        .inspect_err(|_| drop(mpi.free_request(notice)))?;
    Ok(Some(Sending {
        notice: Some(notice),
        put,
        result: Ok(()),
        _span: span,
    }))
}

/// It cannot be cancelled.
pub struct Sending {
    notice: Option<Handle>,
    put: Transfer,
    result: Result<()>,
    _span: Span,
}

impl Sending {
    /// Whether the buffer is no longer being read.
    pub fn has_left(&mut self) -> bool {
        self.put.poll().unwrap_or(true)
    }
}

impl Operation for Sending {
    fn advance(&mut self, mpi: &'static Mpi) -> Step {
        if let Some((_, result)) = self.notice.and_then(|notice| mpi.test(notice)) {
            (self.notice, self.result) = (None, result);
        }
        match self.put.poll() {
            Ok(false) => Step::Moving,
            _ if self.notice.is_some() => Step::Waiting,
            put => Step::Done(Outcome::of(
                mpi,
                self.result.clone().and(put.map(drop).map_err(Into::into)),
            )),
        }
    }
}
