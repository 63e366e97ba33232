//! Probes, and receives of what a probe has matched (MPI 4.1, section 3.8).

use super::receive::{Inbound, Match, Receive};
use crate::abi::{Envelope, Handle, Message, Mpi, Result, Status};
use crate::express::{Arrival, Comm};
use crate::sync::Guarded;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::sync::Arc;

/// The notices that have been matched and not yet received, by message handle.
static NOTICES: Guarded<FxHashMap<Handle, Arrival>> =
    Guarded::new(FxHashMap::with_hasher(FxBuildHasher));

pub fn probe(mpi: &Mpi, comm: &Comm, from: Envelope) -> Result<Option<(Option<Handle>, Status)>> {
    Ok(comm.probe(mpi, from)?.map(|status| (None, status)))
}

pub fn take_probe(
    mpi: &'static Mpi,
    comm: &Arc<Comm>,
    from: Envelope,
) -> Result<Option<(Option<Handle>, Status)>> {
    let Some((matched, arrival)) = comm.take_probe(mpi, from)? else {
        return Ok(None);
    };
    let status = arrival.status;
    if arrival.payload.is_some() {
        NOTICES.with(|notices| notices.insert(matched, arrival));
    }
    Ok(Some((Some(matched), status)))
}

/// `None` if the application's call can go to MPI as it is.
pub fn receive_matched(
    mpi: &'static Mpi,
    message: Message,
    matched: Handle,
) -> Result<Option<Receive>> {
    if matched == mpi.handles.message_no_proc {
        return Ok(None);
    }
    let inbound = Inbound::new(mpi, message, None)?;
    let mut notice = NOTICES.with(|notices| notices.remove(&matched));
    if notice.is_none() && inbound.is_direct() {
        return Ok(None);
    }
    let receive = inbound.begin(mpi, |into| {
        let request = mpi.imrecv(into, matched)?;
        Ok(match notice.take() {
            Some(notice) => Match::Probed(request, Box::new(Some(notice))),
            None => Match::Real(request),
        })
    });
    // After an error the message is still there to be received.
    if let Some(notice) = notice {
        NOTICES.with(|notices| notices.insert(matched, notice));
    }
    receive.map(Some)
}
