//! Partitioned communication (MPI 4.1, chapter 4). Each partition is copied when it is marked
//! ready, or found to have arrived.

use super::buffers;
use crate::abi::{Arg, Call, Handle, Result};
use crate::parts::{Buffer, Parts};
use crate::request;
use crate::route::Class;
use crate::staged::{Persistent, Staged, Use};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::ops::Range;
use std::sync::{Arc, Weak};

static BY_TOKEN: Mutex<FxHashMap<Handle, Weak<Persistent>>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

/// `direction` is [`Use::read`] or [`Use::written`].
pub fn init(
    call: Call,
    direction: fn(Parts) -> Use<'static>,
    [pointer, partitions, count, datatype, peer]: [Arg; 5],
) -> Result<()> {
    if call.int(peer) == call.mpi.numbers.proc_null {
        return call.forward();
    }
    let partitions = call.int(partitions).max(0) as usize;
    let parts = Parts::new(call, Buffer::Element(pointer, datatype), partitions);
    let uses = [Use {
        is_partitioned: true,
        ..direction(parts.with_count(call.word(count) as i64))
    }];
    let way = buffers::choose(call, Class::Unprobed, &uses);
    let Some(staged) = buffers::prepare(call, way, &uses)? else {
        return call.forward();
    };
    call.forward_with(staged.changes())?;
    let persistent = Arc::new(Persistent::new(call.mpi, buffers::request_of(call), staged));
    let known = Arc::downgrade(&persistent);
    let restart = move |_| persistent.start(Staged::begin_partitioned);
    let token = buffers::give_persistent(call, Arc::new(restart))?;
    BY_TOKEN.lock().insert(token, known);
    Ok(())
}

fn find(token: Handle) -> Option<Arc<Persistent>> {
    request::find(token)?;
    BY_TOKEN.lock().get(&token)?.upgrade()
}

/// A negative number gives a partition that does not exist, which is MPI's to report.
fn between(first: i32, last: i32) -> Range<usize> {
    first as u32 as usize..last as u32 as usize + 1
}

pub fn ready(call: Call, first: Arg, last: Arg, request: Arg) -> Result<()> {
    let partitions = between(call.int(first), call.int(last));
    mark(call, std::iter::once(partitions), request)
}

pub fn ready_list(call: Call, length: Arg, list: Arg, request: Arg) -> Result<()> {
    let listed = (0..call.int(length).max(0) as usize).filter_map(|index| {
        let partition = call.slots(list)?.read(index);
        Some(between(partition, partition))
    });
    mark(call, listed, request)
}

fn mark(call: Call, partitions: impl Iterator<Item = Range<usize>>, request: Arg) -> Result<()> {
    let Some(own) = find(call.handle(request)) else {
        return call.forward();
    };
    own.shared
        .lock()
        .staged
        .fill_partitions(call.mpi, partitions)?;
    call.forward_with(&[(request, own.request().0)])
}

pub fn arrived(call: Call, request: Arg, partition: Arg, flag: Arg) -> Result<()> {
    let (Some(own), Some(flag)) = (find(call.handle(request)), call.slots(flag)) else {
        return call.forward();
    };
    let mut underway = own.shared.lock();
    // The real request may have ended in the background, and MPICH 4.0 refuses an inactive one.
    match underway.request() {
        Some(real) => call.forward_with(&[(request, real.0)])?,
        None => flag.write(0, 1i32),
    }
    if flag.read::<i32>(0) == 0 {
        return Ok(());
    }
    let partition = call.int(partition);
    underway
        .staged
        .land_partitions(call.mpi, between(partition, partition))
}
