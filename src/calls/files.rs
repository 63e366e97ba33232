//! Reading and writing files (MPI 4.1, section 14.4).

use super::buffers;
use crate::abi::{Arg, Call, Handle, Result};
use crate::parts::{Buffer, Parts};
use crate::request;
use crate::route::Class;
use crate::staged::{Staged, Use};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

/// Each file's split collective access, of which it has at most one.
static BEGUN: Mutex<FxHashMap<Handle, Staged>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));
const FILE: Arg = Arg(0);

#[derive(Clone, Copy)]
pub enum Access {
    Read,
    Write,
}

fn usage(call: Call, access: Access, buffer: Buffer) -> Use<'static> {
    let parts = Parts::new(call, buffer, 1);
    match access {
        // The status does not tell which bytes a read has left alone: past the end of a file, a
        // collective one reports them all as read.
        Access::Read => Use::updated(parts),
        Access::Write => Use::read(parts),
    }
}

pub fn access(call: Call, access: Access, buffer: Buffer) -> Result<()> {
    let uses = [usage(call, access, buffer)];
    buffers::run(call, buffers::choose(call, Class::File, &uses), &uses)
}

pub fn begin(call: Call, access: Access, buffer: Buffer) -> Result<()> {
    let uses = [usage(call, access, buffer)];
    let way = buffers::choose(call, Class::File, &uses);
    let Some(mut staged) = buffers::prepare(call, way, &uses)? else {
        return call.forward();
    };
    staged.fill(call.mpi)?;
    call.forward_with(staged.changes())?;
    let _dropped_unlocked = BEGUN.lock().insert(call.handle(FILE), staged);
    Ok(())
}

pub fn end(call: Call, pointer: Arg) -> Result<()> {
    let Some(mut staged) = BEGUN.lock().remove(&call.handle(FILE)) else {
        return call.forward();
    };
    let address = staged.first_address().unwrap_or(call.word(pointer));
    call.forward_with(&[(pointer, address)])?;
    staged.land(call.mpi)
}

pub fn close(call: Call, file: Arg) -> Result<()> {
    if let Some(file) = call.slots(file) {
        request::forget_scope(file.handle(0));
    }
    call.forward()
}
