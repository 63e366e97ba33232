//! Starting, cancelling and freeing requests (MPI 4.1, sections 3.7 to 3.9).

use crate::abi::{Arg, Call, Result};
use crate::express::hearing;
use crate::request;

pub fn start(call: Call, count: Option<Arg>, requests: Arg) -> Result<()> {
    let Some(requests) = call.slots(requests) else {
        return call.forward();
    };
    let indices = 0..count.map_or(1, |count| call.int(count).max(0) as usize);
    if indices
        .clone()
        .all(|index| request::find(requests.handle(index)).is_none())
    {
        return call.forward();
    }
    for index in indices {
        match request::find(requests.handle(index)) {
            Some(ticket) => request::start(call.mpi, ticket)?,
            None => requests.set_handle(index, call.mpi.start(requests.handle(index))?),
        }
    }
    Ok(())
}

pub fn cancel(call: Call, request: Arg) -> Result<()> {
    match call
        .slots(request)
        .and_then(|request| request::find(request.handle(0)))
    {
        Some(ticket) => request::cancel(call.mpi, ticket),
        None => call.forward(),
    }
}

pub fn free(call: Call, request: Arg) -> Result<()> {
    let Some(request) = call.slots(request) else {
        return call.forward();
    };
    let Some(ticket) = request::find(request.handle(0)) else {
        hearing::note_freed(request.handle(0));
        return call.forward();
    };
    request::free(ticket);
    request.set_handle(0, call.mpi.handles.request_null);
    // A program that frees every request may never wait.
    request::sweep(call.mpi);
    Ok(())
}
