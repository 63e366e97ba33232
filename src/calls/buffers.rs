//! The route of every call with buffers that is not point-to-point, in each of its forms.

use super::entry::{conclude, lacks_request};
use super::reach;
use crate::abi::{Call, Form, Handle, Message, Mpi, Result};
use crate::parts::{self, Parts};
use crate::route::{self, Class, Question};
use crate::staged::{Pending, Persistent, Shared, Staged, Underway, Use};
use crate::{express, job, layout, request};
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// No buffer is the library's concern.
    AsItIs,
    Native,
    Withheld {
        has_device_buffer: bool,
    },
}

#[inline]
pub fn choose(call: Call, class: Class, uses: &[Use]) -> Way {
    choose_with_target(call, class, uses, None)
}

/// `target` is what a one-sided call names in the other rank's window.
#[inline]
pub fn choose_with_target(call: Call, class: Class, uses: &[Use], target: Option<&Parts>) -> Way {
    if !uses.iter().any(|usage| Staged::concerns(usage.memory)) || lacks_request(call) {
        return Way::AsItIs;
    }
    let on_device = || uses.iter().filter(|usage| usage.memory.on_device());
    if on_device().next().is_none() {
        return Way::Withheld {
            has_device_buffer: false,
        };
    }
    job::admit_device_buffer(call.mpi);
    on_device().for_each(|usage| express::introduce(usage.memory));
    let question = |usage: &Use| {
        let is_probed = call.form() != Form::Persistent && is_in_one_memory(call.mpi, usage);
        // MPI also applies the other side's datatype to this buffer's data.
        let mut sides = uses.iter().map(|side| &side.parts).chain(target);
        Question {
            class: if is_probed { class } else { Class::Unprobed },
            memory: usage.memory,
            bytes: usage.parts.packed_bytes(),
            derived: sides.any(Parts::has_derived_type),
            reach: reach::of(call, class),
        }
    };
    if on_device().all(|usage| route::is_native(|| question(usage))) {
        Way::Native
    } else {
        Way::Withheld {
            has_device_buffer: true,
        }
    }
}

/// A proof is about one kind of memory, and displacements or a datatype can reach into others.
fn is_in_one_memory(mpi: &Mpi, usage: &Use) -> bool {
    let is_there = |part: Message| {
        let memory = parts::locate(mpi, part);
        let region = layout::describe(mpi, part.address, part.count, part.datatype, memory);
        region.is_ok_and(|it| it.bytes == 0 || it.memory == usage.memory && !it.is_mixed())
    };
    let is_used = |index| usage.reads.has(index) || usage.writes.has(index);
    match usage.parts.whole() {
        Some(whole) => is_there(whole),
        None => (usage.parts.iter().enumerate())
            .all(|(index, part)| part.count == 0 || !is_used(index) || is_there(part)),
    }
}

/// `None` if the call can go to MPI as it is.
#[inline]
pub fn prepare(call: Call, way: Way, uses: &[Use]) -> Result<Option<Staged>> {
    match way {
        Way::AsItIs => Ok(None),
        _ => Staged::new(call, uses, way == Way::Native).map(Some),
    }
}

/// Makes a call that is done with its buffers when it returns, or when its request completes.
#[inline]
pub fn run(call: Call, way: Way, uses: &[Use]) -> Result<()> {
    match prepare(call, way, uses)? {
        Some(staged) => run_staged(call, staged),
        None => call.forward(),
    }
}

fn run_staged(call: Call, mut staged: Staged) -> Result<()> {
    if call.form() == Form::Persistent {
        call.forward_with(staged.changes())?;
        let persistent = Persistent::new(call.mpi, request_of(call), staged);
        let restart = move |_| persistent.start(Staged::fill);
        return give_persistent(call, Arc::new(restart)).map(drop);
    }
    staged.fill(call.mpi)?;
    call.forward_with(staged.changes())?;
    match call.form() {
        Form::Blocking => staged.land(call.mpi),
        _ if staged.has_stand_ins() => give_request(
            call,
            Underway::share(call.mpi, staged, Some(request_of(call))),
        ),
        _ => Ok(()),
    }
}

/// The request that the real call has given.
pub fn request_of(call: Call) -> Handle {
    let request = call.slots(call.last());
    request.map_or(call.mpi.handles.request_null, |request| request.handle(0))
}

/// Replaces the real call's request by one that also lands the data.
pub fn give_request(call: Call, staged: Shared) -> Result<()> {
    conclude(call, Pending::new(staged), false)
}

/// Replaces the real call's persistent request, and gives the new one.
pub fn give_persistent(call: Call, restart: Arc<request::Restart>) -> Result<Handle> {
    let token = request::track_persistent(call.mpi, restart, call.scope())?;
    call.slots(call.last())
        .inspect(|request| request.set_handle(0, token));
    Ok(token)
}
