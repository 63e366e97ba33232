//! Making and freeing communicators, and freeing datatypes (MPI 4.1, chapters 5, 7 and 8).

use crate::abi::{Arg, Call, Handle, Mpi, Result};
use crate::express::{self, Comm};
use crate::{layout, request};

pub fn create(call: Call, parent: Arg, child: Arg) -> Result<()> {
    let result = call.forward();
    if let Some(parent) = Comm::of(call.handle(parent)) {
        let child = call
            .slots(child)
            .filter(|_| result.is_ok())
            .map(|child| child.handle(0));
        parent.beget(
            call.mpi,
            child.filter(|&child| child != call.mpi.handles.comm_null),
        );
    }
    result
}

/// Runs `free` on a communicator. Its attributes' callbacks may still communicate on it, and once
/// it is gone another thread may get the same handle.
fn end_comm(comm: Handle, free: impl FnOnce() -> Result<()>) -> Result<()> {
    let known = Comm::of(comm);
    request::forget_scope(comm);
    free()?;
    known.inspect(|known| express::forget(comm, known));
    Ok(())
}

pub fn free(call: Call, comm: Arg) -> Result<()> {
    let Some(comm) = call.slots(comm) else {
        return call.forward();
    };
    let handles = &call.mpi.handles;
    if [handles.comm_world, handles.comm_self].contains(&comm.handle(0)) {
        return call.forward();
    }
    let free = |mpi: &Mpi, comm| end_comm(comm, || mpi.free_comm(comm).map(drop));
    request::free_when_unheld(call.mpi, comm.handle(0), free)?;
    comm.set_handle(0, handles.comm_null);
    Ok(())
}

pub fn disconnect(call: Call, comm: Arg) -> Result<()> {
    match call.slots(comm) {
        Some(comm) => end_comm(comm.handle(0), || call.forward()),
        None => call.forward(),
    }
}

pub fn free_datatype(call: Call, datatype: Arg) -> Result<()> {
    let Some(datatype) = call.slots(datatype) else {
        return call.forward();
    };
    let free = |mpi: &Mpi, datatype| {
        layout::forget(mpi, datatype);
        mpi.free_datatype(datatype).map(drop)
    };
    request::free_when_unheld(call.mpi, datatype.handle(0), free)?;
    datatype.set_handle(0, call.mpi.handles.datatype_null);
    Ok(())
}
