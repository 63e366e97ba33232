//! Collective communication (MPI 4.1, chapter 6 and section 8.6).

use super::buffers::{self, Way};
use super::entry::{conclude, lacks_request};
use crate::abi::{Arg, Call, Form, Handle, Result};
use crate::collective::{Buffers, Collective, Description, Pattern};
use crate::parts::{Buffer, Parts};
use crate::route::Class;
use crate::staged::{Use, Which};
use crate::{cuda, express, job};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

#[inline]
pub fn run(call: Call, description: &Description) -> Result<()> {
    if call.needs_narrow_arrays() {
        return narrowed(call, description);
    }
    let collective = Collective::new(call, description);
    if !cuda::in_use() || collective.comm == call.mpi.handles.comm_null {
        return route(call, &collective, Way::AsItIs, &[]);
    }
    let buffers = collective.buffers()?;
    let class = match collective.op {
        Some(_) => Class::Reduction,
        None => Class::Collective,
    };
    let go = |uses: &[Use]| route(call, &collective, buffers::choose(call, class, uses), uses);
    let keeps_layout = class == Class::Reduction;
    if buffers.in_place {
        go(&[in_place(collective.pattern, &buffers).keeping_layout(keeps_layout)])
    } else {
        go(&apart(collective.pattern, &buffers).map(|usage| usage.keeping_layout(keeps_layout)))
    }
}

#[inline]
fn route(call: Call, collective: &Collective, way: Way, uses: &[Use]) -> Result<()> {
    let has_device_buffer = way
        == Way::Withheld {
            has_device_buffer: true,
        };
    if call.form() != Form::Persistent
        && !lacks_request(call)
        && let Some(running) =
            express::collective(call.mpi, collective, call.form(), has_device_buffer)?
    {
        return conclude(call, running, false);
    }
    buffers::run(call, way, uses)
}

#[inline]
fn apart(pattern: Pattern, buffers: &Buffers) -> [Use<'_>; 2] {
    let sources = Which::Linked(&buffers.neighbours.sources);
    let (reads, writes) = match pattern {
        Pattern::NeighbourAllgather => (Which::All, sources),
        Pattern::NeighbourAlltoall => (Which::Linked(&buffers.neighbours.destinations), sources),
        _ => (Which::All, Which::All),
    };
    [
        Use::new(buffers.sends, reads, Which::None),
        Use::new(buffers.receives, Which::None, writes),
    ]
}

fn in_place(pattern: Pattern, buffers: &Buffers) -> Use<'static> {
    let (own, others) = (Which::Only(buffers.rank), Which::AllBut(buffers.rank));
    match pattern {
        Pattern::Gather => Use::new(buffers.receives, Which::None, others),
        Pattern::Scatter => Use::new(buffers.sends, others, Which::None),
        Pattern::Allgather => Use::new(buffers.receives, own, others),
        Pattern::ReduceScatter | Pattern::Exscan => Use {
            result: buffers.receives.get(0),
            ..Use::read(buffers.sends)
        },
        _ => Use::updated(buffers.receives),
    }
}

/// A large-count form with arrays, on an MPI that only has the `int` form.
#[cold]
fn narrowed(call: Call, description: &Description) -> Result<()> {
    /// MPI may read the arrays until the request ends, which it has once its handle comes again.
    static LENT: Mutex<FxHashMap<Handle, Vec<Vec<i32>>>> =
        Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

    let buffers = Collective::new(call, description).buffers()?;
    let (sent, received) = match description.pattern {
        Pattern::ReduceScatter => (buffers.sends.len(), buffers.sends.len()),
        Pattern::Scatter => (buffers.sends.len(), 0),
        _ if buffers.in_place => (0, buffers.receives.len()),
        _ => (buffers.sends.len(), buffers.receives.len()),
    };
    let is_sent = |arg| match description.send {
        Buffer::V(_, counts, places, _)
        | Buffer::W(_, counts, places, _)
        | Buffer::AintW(_, counts, places, _) => arg == counts || arg == places,
        _ => false,
    };
    let arrays = call.narrowed(
        |arg| if is_sent(arg) { sent } else { received },
        |call| match job::is_active() {
            true => run(call, description),
            false => call.forward(),
        },
    )?;
    if call.form() != Form::Blocking {
        LENT.lock().insert(buffers::request_of(call), arrays);
    }
    Ok(())
}

/// `MPI_Reduce_local`
pub fn reduce_here(call: Call, [input, inout, count, datatype]: [Arg; 4]) -> Result<()> {
    let parts = |pointer| Parts::new(call, Buffer::Plain(pointer, count, datatype), 1);
    let uses = [Use::read(parts(input)), Use::updated(parts(inout))];
    let uses = uses.map(|usage| usage.keeping_layout(true));
    buffers::run(call, buffers::choose(call, Class::Reduction, &uses), &uses)
}
