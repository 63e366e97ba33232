//! Telling notices from real empty messages, and finding the payload of each.
//!
//! MPI does the matching. A sender announces a payload only while none of its real empty messages
//! with that tag is unseen, so among the empty messages from one source with one tag, the notices
//! come first. The receives that got them were posted in the same order. So when a receive ends
//! empty and payloads wait, the earlier receives that could have got a notice are settled first.

use super::comm::Comm;
use super::inbox::{self, Address, Incoming};
use super::views;
use crate::abi::{Envelope, Handle, Message, Mpi, Result, Status};
use crate::request;
use slab::Slab;
use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

/// How a real receive ended.
pub struct Arrival {
    pub status: Status,
    pub result: Result<()>,
    /// What its notice stood for.
    pub payload: Option<Incoming>,
}

enum State {
    Pending(Handle),
    /// Some thread is in a real call on its request.
    Claimed,
    /// It got an empty message from a rank that may send notices.
    Empty(Status),
    Settled(Arrival),
}

struct Receive {
    state: State,
    /// Source, tag and the order of posting. Once it is `Empty`, no wildcards.
    key: (i32, i32, u64),
    /// Its place in `Receives::unindexed`.
    unindexed_at: Option<usize>,
}

/// A communicator's receives that a notice could match.
#[derive(Default)]
pub struct Receives {
    all: Slab<Receive>,
    /// Those not settled. They are indexed only once a notice needs it, to keep host traffic fast.
    index: BTreeMap<(i32, i32, u64), usize>,
    unindexed: Vec<usize>,
    posted: u64,
}

impl Receives {
    #[inline]
    fn add(&mut self, source: i32, tag: i32, state: State) -> usize {
        self.posted += 1;
        let unindexed_at = Some(self.unindexed.len());
        let place = self.all.insert(Receive {
            state,
            key: (source, tag, self.posted),
            unindexed_at,
        });
        self.unindexed.push(place);
        place
    }

    #[inline]
    fn unlist(&mut self, place: usize) {
        let Some(at) = self.all[place].unindexed_at.take() else {
            self.index.remove(&self.all[place].key);
            return;
        };
        self.unindexed.swap_remove(at);
        if let Some(&moved) = self.unindexed.get(at) {
            self.all[moved].unindexed_at = Some(at);
        }
    }

    #[inline]
    fn settle(&mut self, place: usize, arrival: Arrival) {
        self.unlist(place);
        self.all[place].state = State::Settled(arrival);
    }

    fn mark_empty(&mut self, mpi: &Mpi, place: usize, status: Status) {
        self.unlist(place);
        let receive = &mut self.all[place];
        receive.key = (status.source(mpi), status.tag(mpi), receive.key.2);
        receive.state = State::Empty(status);
        receive.unindexed_at = Some(self.unindexed.len());
        self.unindexed.push(place);
    }

    /// The first posted of the unsettled receives that cover this source and tag.
    fn earliest(&mut self, mpi: &Mpi, Address { source, tag, .. }: Address) -> Option<usize> {
        for place in self.unindexed.drain(..) {
            self.all[place].unindexed_at = None;
            self.index.insert(self.all[place].key, place);
        }
        let (any_source, any_tag) = (mpi.numbers.any_source, mpi.numbers.any_tag);
        [
            (source, tag),
            (source, any_tag),
            (any_source, tag),
            (any_source, any_tag),
        ]
        .into_iter()
        .filter_map(|(source, tag)| {
            self.index
                .range((source, tag, 0)..=(source, tag, u64::MAX))
                .next()
        })
        .min_by_key(|(key, _)| key.2)
        .map(|(_, &place)| place)
    }

    #[inline]
    fn claim(&mut self, place: usize) -> Option<Handle> {
        let state = &mut self.all.get_mut(place)?.state;
        let State::Pending(request) = *state else {
            return None;
        };
        *state = State::Claimed;
        Some(request)
    }
}

/// What has to happen before the notices from one source with one tag are all accounted for.
enum Next {
    Nothing,
    Test(usize, Handle),
    Wait,
}

impl Comm {
    fn address(&self, mpi: &Mpi, status: &Status) -> Address {
        Address {
            channel: self.id,
            source: status.source(mpi),
            tag: status.tag(mpi),
        }
    }

    /// Whether a receive that ended well may have got a notice.
    #[inline]
    pub fn may_be_notice(&self, mpi: &Mpi, status: &Status) -> bool {
        // MPICH gives a cancelled receive source 0, tag 0 and count 0.
        status.bytes(mpi) == 0 && !status.is_cancelled() && self.is_near(status.source(mpi))
    }

    /// Whether a receive from that rank, which may be a wildcard, can get a notice.
    #[inline]
    pub fn may_notify(&self, mpi: &Mpi, source: i32) -> bool {
        source == mpi.numbers.any_source || self.is_near(source)
    }

    /// Posts a real receive.
    #[inline]
    pub fn post(self: Arc<Self>, mpi: &Mpi, into: Message, from: Envelope) -> Result<Watched> {
        let order = self.order.keep();
        let state = State::Pending(mpi.irecv(into, from)?);
        let place = self
            .receives
            .with(|receives| receives.add(from.peer, from.tag, state));
        drop(order);
        Ok(Watched { comm: self, place })
    }

    /// Takes on an empty message that was matched after all the receives posted so far.
    pub fn adopt(self: Arc<Self>, mpi: &Mpi, status: Status) -> Watched {
        let Address { source, tag, .. } = self.address(mpi, &status);
        let place = self
            .receives
            .with(|receives| receives.add(source, tag, State::Empty(status)));
        Watched { comm: self, place }
    }

    /// Tests a claimed receive.
    #[inline]
    fn test(&self, mpi: &Mpi, place: usize, request: Handle) {
        let ended = mpi.test(request);
        let empty = ended
            .as_ref()
            .is_some_and(|(status, result)| result.is_ok() && self.may_be_notice(mpi, status));
        self.receives.with(|receives| match ended {
            None => receives.all[place].state = State::Pending(request),
            Some((status, _)) if empty => receives.mark_empty(mpi, place, status),
            Some((status, result)) => receives.settle(
                place,
                Arrival {
                    status,
                    result,
                    payload: None,
                },
            ),
        });
    }

    /// Settles an `Empty` receive before which none can have got a notice from the same address.
    fn settle_empty(&self, mpi: &Mpi, receives: &mut Receives, place: usize, mut status: Status) {
        let address = self.address(mpi, &status);
        let payload = inbox::pop(self.board, address);
        match (&payload, self.seat(address.source)) {
            (Some(payload), _) => status.set_bytes(mpi, payload.bytes()),
            (None, Some(seat)) => self
                .board
                .pair(seat, self.board.own)
                .count_empty_seen(address.tag),
            (None, None) => {}
        }
        receives.settle(
            place,
            Arrival {
                status,
                result: Ok(()),
                payload,
            },
        );
    }

    /// Settles, in order, the receives that may hold notices from `address`: up to and with `last`,
    /// or all. False if one of them has not ended yet.
    fn settle_in_order(&self, mpi: &Mpi, address: Address, last: Option<usize>) -> bool {
        let mut tested = None;
        loop {
            let next = self.receives.with(|receives| {
                loop {
                    if last
                        .is_some_and(|last| matches!(receives.all[last].state, State::Settled(_)))
                    {
                        return Next::Nothing;
                    }
                    let no_rival = receives.all.len() == 1 && last.is_some()
                        || inbox::peek(self.board, address).is_none();
                    let first = if no_rival {
                        last
                    } else {
                        receives.earliest(mpi, address)
                    };
                    let Some(place) = first else {
                        return Next::Nothing;
                    };
                    match receives.all[place].state {
                        State::Empty(status) => self.settle_empty(mpi, receives, place, status),
                        _ if tested == Some(place) => return Next::Wait,
                        _ => {
                            return receives
                                .claim(place)
                                .map_or(Next::Wait, |request| Next::Test(place, request));
                        }
                    }
                }
            });
            match next {
                Next::Nothing => return true,
                Next::Wait => return false,
                Next::Test(place, request) => {
                    self.test(mpi, place, request);
                    tested = Some(place);
                }
            }
        }
    }

    /// `MPI_Iprobe`, with a notice's status made that of its payload.
    pub fn probe(&self, mpi: &Mpi, from: Envelope) -> Result<Option<Status>> {
        let _no_new_receives = self.order.keep();
        let Some(mut status) = mpi.iprobe(from)? else {
            return Ok(None);
        };
        if self.may_be_notice(mpi, &status) {
            let address = self.address(mpi, &status);
            if !self.settle_in_order(mpi, address, None) {
                return Ok(None);
            }
            if let Some(bytes) = inbox::peek(self.board, address) {
                status.set_bytes(mpi, bytes);
            }
        }
        Ok(Some(status))
    }

    /// `MPI_Improbe`, which also takes the payload if the message is a notice.
    pub fn take_probe(
        self: &Arc<Self>,
        mpi: &'static Mpi,
        from: Envelope,
    ) -> Result<Option<(Handle, Arrival)>> {
        let order = self.order.keep();
        let Some((message, status)) = mpi.improbe(from)? else {
            return Ok(None);
        };
        if !self.may_be_notice(mpi, &status) {
            return Ok(Some((
                message,
                Arrival {
                    status,
                    result: Ok(()),
                    payload: None,
                },
            )));
        }
        let watched = self.clone().adopt(mpi, status);
        drop(order);
        Ok(Some((
            message,
            request::wait_until(mpi, || watched.poll(mpi)),
        )))
    }
}

/// A real receive that may get a notice. It has to be polled until it has ended.
pub struct Watched {
    comm: Arc<Comm>,
    place: usize,
}

impl Watched {
    #[inline]
    pub fn poll(&self, mpi: &Mpi) -> Option<Arrival> {
        let Self { comm, place } = self;
        if let Some(request) = comm.receives.with(|receives| receives.claim(*place)) {
            comm.test(mpi, *place, request);
        }
        let take = || {
            comm.receives
                .with(|receives| match &mut receives.all[*place].state {
                    State::Empty(status) => Err(Some(*status)),
                    State::Pending(_) | State::Claimed => Err(None),
                    state @ State::Settled(_) => {
                        let State::Settled(arrival) = mem::replace(state, State::Claimed) else {
                            return Err(None);
                        };
                        receives.all.remove(*place);
                        Ok(arrival)
                    }
                })
        };
        match take() {
            Ok(arrival) => Some(arrival),
            Err(None) => {
                views::answer_offers(comm.board);
                None
            }
            Err(Some(status)) => {
                views::answer_offers(comm.board);
                comm.settle_in_order(mpi, comm.address(mpi, &status), Some(*place));
                take().ok()
            }
        }
    }

    pub fn cancel(&self, mpi: &Mpi) -> Result<()> {
        let Self { comm, place } = self;
        loop {
            let (request, claimed) = comm.receives.with(|receives| {
                (
                    receives.claim(*place),
                    matches!(receives.all[*place].state, State::Claimed),
                )
            });
            match request {
                Some(request) => {
                    let result = mpi.cancel(request);
                    comm.receives
                        .with(|receives| receives.all[*place].state = State::Pending(request));
                    return result;
                }
                None if claimed => std::thread::yield_now(),
                None => return Ok(()),
            }
        }
    }
}
