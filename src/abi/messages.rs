//! The real point-to-point and request calls.
//!
//! A [`Message`] is trusted as MPI trusts it: it is the application's own description, or that of
//! a pool block which its maker holds until the request completes.

use super::{Abi, Error, Handle, HandleOut, Mpi, Result, Status};
use crate::real;

#[derive(Clone, Copy, Debug)]
pub struct Message {
    pub address: usize,
    pub count: i64,
    pub datatype: Handle,
}

#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    pub peer: i32,
    pub tag: i32,
    pub comm: Handle,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    Standard,
    Buffered,
    Synchronous,
    Ready,
}

/// Calls the `int` form where the count fits it, since only MPI-4 has the other.
macro_rules! sized {
    ($mpi:expr, $small:ident, $large:ident, $message:expr, $($rest:expr),*) => {{
        let Message { address, count, datatype } = $message;
        // SAFETY: see the module's comment. The other arguments are handles, integers and outputs.
        unsafe {
            if i32::try_from(count).is_ok() {
                real!($small(address, count, datatype, $($rest),*))
            } else {
                real!($large(address, count, datatype, $($rest),*)).map_err(|error| match error {
                    Error::Missing(_) => $mpi.count_too_large(count),
                    error => error,
                })
            }
        }
    }};
}

impl Mpi {
    pub fn count_too_large(&self, count: i64) -> Error {
        let cause = format!("this MPI cannot take a count of {count}; use a larger datatype");
        Error::refused(self.numbers.err_count, cause)
    }

    pub fn empty_message(&self) -> Message {
        Message {
            address: 0,
            count: 0,
            datatype: self.handles.byte,
        }
    }

    /// Runs a real call that makes a request. MPICH 5 returns success from a call that has failed once
    /// the application's error handler has run, so only the output tells.
    #[inline]
    pub fn new_request(&self, call: impl FnOnce(&mut HandleOut) -> Result<()>) -> Result<Handle> {
        match self.new_handle(call)? {
            Handle(0) => Err(Error::Raised(0)),
            request => Ok(request),
        }
    }

    #[inline]
    pub fn isend(&self, mode: SendMode, message: Message, to: Envelope) -> Result<Handle> {
        let Envelope { peer, tag, comm } = to;
        self.new_request(|out| match mode {
            SendMode::Standard => sized!(self, Isend, Isend_c, message, peer, tag, comm, out),
            SendMode::Buffered => sized!(self, Ibsend, Ibsend_c, message, peer, tag, comm, out),
            SendMode::Synchronous => sized!(self, Issend, Issend_c, message, peer, tag, comm, out),
            SendMode::Ready => sized!(self, Irsend, Irsend_c, message, peer, tag, comm, out),
        })
    }

    #[inline]
    pub fn irecv(&self, message: Message, from: Envelope) -> Result<Handle> {
        let Envelope { peer, tag, comm } = from;
        self.new_request(|out| sized!(self, Irecv, Irecv_c, message, peer, tag, comm, out))
    }

    /// Receives from `MPI_PROC_NULL`. MPICH 4.0 gives the right status only to the blocking form.
    pub fn receive_nothing(&self, message: Message, from: Envelope) -> Result<Status> {
        let (Envelope { peer, tag, comm }, mut status) = (from, Status::default());
        sized!(self, Recv, Recv_c, message, peer, tag, comm, &mut status)?;
        // As in `new_request`.
        (status.source(self) == peer)
            .then_some(status)
            .ok_or(Error::Raised(0))
    }

    /// Receives a message that a matched probe took.
    pub fn imrecv(&self, message: Message, matched: Handle) -> Result<Handle> {
        let matched = &mut HandleOut(matched.0);
        self.new_request(|out| sized!(self, Imrecv, Imrecv_c, message, matched, out))
    }

    /// Has MPI check a message's arguments, without touching its memory.
    #[inline]
    pub fn validate(&self, message: Message, comm: Handle) -> Result<()> {
        let (peer, tag) = (self.numbers.proc_null, 0);
        self.receive_nothing(message, Envelope { peer, tag, comm })
            .map(drop)
    }

    /// Completes this rank's operations on `target` at their origin.
    pub fn flush_locally(&self, target: i32, window: Handle) -> Result<()> {
        // SAFETY: an integer and a handle.
        unsafe { real!(Win_flush_local(target, window)) }
    }

    /// Has MPI check all the arguments of a send, or else of a receive, without starting it.
    pub fn rehearse(&self, sends: bool, message: Message, other: Envelope) -> Result<()> {
        let Envelope { peer, tag, comm } = other;
        self.free_request(self.new_request(|out| match sends {
            true => sized!(self, Send_init, Send_init_c, message, peer, tag, comm, out),
            false => sized!(self, Recv_init, Recv_init_c, message, peer, tag, comm, out),
        })?)
    }

    pub fn iprobe(&self, from: Envelope) -> Result<Option<Status>> {
        let (mut flag, mut status) = (0i32, Status::default());
        // SAFETY: integers, a handle, and two outputs of the right size.
        unsafe {
            real!(Iprobe(
                from.peer,
                from.tag,
                from.comm,
                &mut flag,
                &mut status
            ))
        }?;
        Ok((flag != 0).then_some(status))
    }

    pub fn improbe(&self, from: Envelope) -> Result<Option<(Handle, Status)>> {
        let (mut flag, mut status) = (0i32, Status::default());
        // SAFETY: as in `iprobe`, with a handle output.
        let matched = self.new_handle(|out| unsafe {
            real!(Improbe(
                from.peer,
                from.tag,
                from.comm,
                &mut flag,
                out,
                &mut status
            ))
        })?;
        Ok((flag != 0).then_some((matched, status)))
    }

    /// `None` while the request is pending. A request that fails has ended too.
    #[inline]
    pub fn test(&self, request: Handle) -> Option<(Status, Result<()>)> {
        let (mut flag, mut status) = (0i32, Status::default());
        // SAFETY: a pointer to a handle, and two outputs of the right size.
        let result = unsafe { real!(Test(&mut HandleOut(request.0), &mut flag, &mut status)) };
        (flag != 0 || result.is_err()).then_some((status, result))
    }

    pub fn start(&self, request: Handle) -> Result<Handle> {
        // SAFETY: a pointer to a handle.
        self.with_handle(request, |request| unsafe { real!(Start(request)) })
    }

    pub fn cancel(&self, request: Handle) -> Result<()> {
        // SAFETY: a pointer to a handle.
        unsafe { real!(Cancel(&mut HandleOut(request.0))) }
    }

    pub fn free_request(&self, request: Handle) -> Result<()> {
        // SAFETY: a pointer to a handle.
        unsafe { real!(Request_free(&mut HandleOut(request.0))) }
    }

    /// The `index`th request handle of this library's own, which MPI never gives out while it lives.
    pub fn mint_token(&self, index: usize) -> Result<Handle> {
        extern "C" fn succeed() -> i32 {
            0
        }
        if self.abi == Abi::Mpich {
            // MPICH has room for few requests, and uses no other handle of the null handle's kind.
            return Ok(Handle(self.handles.request_null.0 + 1 + index));
        }
        // Open MPI's Fortran layer reads through the handle, so it must be a real request.
        let callback = succeed as *const ();
        // SAFETY: the callbacks read none of their arguments.
        unsafe {
            let token =
                self.new_handle(|out| real!(Grequest_start(callback, callback, callback, 0, out)))?;
            real!(Grequest_complete(token)).map(|()| token)
        }
    }

    pub fn retire_token(&self, token: Handle) {
        if self.abi != Abi::Mpich {
            let _ = self.free_request(token);
        }
    }
}
