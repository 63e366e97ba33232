//! One-sided communication (MPI 4.1, chapter 12).

use super::{buffers, reach};
use crate::abi::{self, Arg, Call, Error, Form, Handle, Result, Scope};
use crate::layout::{self, Region};
use crate::parts::{Buffer, Parts};
use crate::route::{self, Class, Question};
use crate::staged::{Underway, Use, after_caller, epoch, exposed};
use crate::{cuda, express, job, request};
use std::ops::Range;

fn window_of(call: Call) -> Handle {
    match call.scope() {
        Scope::Window(window) => window,
        _ => unreachable!("the table gives these calls a window"),
    }
}

/// What an operation does with a buffer at its origin.
#[derive(Clone, Copy)]
pub enum Role {
    Source(Buffer),
    /// The source of an accumulation, with its operation.
    Operand(Buffer, Arg),
    Destination(Buffer),
    /// The destination of an accumulation's earlier values.
    Fetched(Buffer),
}

impl Role {
    fn usage(self, call: Call, remote: Parts) -> Use<'static> {
        let parts = |buffer| Parts::new(call, buffer, 1);
        // A destination may be longer than what it gets, and no status tells.
        let filled = |own: Parts| match own.packed_bytes() == remote.packed_bytes() {
            true => Use::written(own),
            false => Use::updated(own),
        };
        match self {
            Self::Source(buffer) => Use::read(parts(buffer)),
            Self::Operand(buffer, op) => {
                let is_significant = call.handle(op) != call.mpi.handles.no_op;
                Use::read(Parts::new(call, buffer, is_significant.into())).keeping_layout(true)
            }
            Self::Destination(buffer) => filled(parts(buffer)),
            Self::Fetched(buffer) => filled(parts(buffer)).keeping_layout(true),
        }
    }
}

/// A buffer that is written comes last in `roles`. `at_target` starts with its displacement.
#[inline]
pub fn operate<const N: usize>(
    call: Call,
    roles: [Role; N],
    target: Arg,
    at_target: Buffer,
) -> Result<()> {
    let (window, rank) = (window_of(call), call.int(target));
    if !cuda::in_use() || rank == call.mpi.numbers.proc_null {
        return call.forward();
    }
    // Open MPI's UCX component reads the operand of `MPI_NO_OP` unless it is null.
    if let Role::Operand(buffer, op) = roles[0]
        && call.handle(op) == call.mpi.handles.no_op
    {
        let pointer = Parts::new(call, buffer, 0).pointer;
        if call.word(pointer) != 0 {
            return call.changed(&[(pointer, 0)], |call| {
                operate(call, roles, target, at_target)
            });
        }
    }
    let remote = Parts::new(call, at_target, 1);
    let mut uses = roles.map(|role| Use {
        is_one_of_many: epoch::is_crowded(),
        ..role.usage(call, remote)
    });
    // Other ranks may read a result in a window as soon as the fence that completes it has returned
    // to them. So it goes straight to the memory that MPI has for that window.
    let result = &mut uses[N - 1];
    if let Some(addresses) = written_on_device(call, result)? {
        if let Some(shift) = exposed::lend(call.mpi, addresses.clone())? {
            let pointer = result.parts.pointer;
            let change = (pointer, call.word(pointer).wrapping_add(shift));
            return call.changed(&[change], |call| operate(call, roles, target, at_target));
        } else if exposed::is_native(&addresses) {
            after_caller(call.mpi, result.memory)?;
            result.memory = cuda::Memory::HOST;
        }
    }
    let way = buffers::choose_with_target(call, Class::OneSided, &uses, Some(&remote));
    let Some(mut staged) = buffers::prepare(call, way, &uses)? else {
        return call.forward();
    };
    staged.fill(call.mpi)?;
    call.forward_with(staged.changes())?;
    if !staged.has_stand_ins() {
        return Ok(());
    }
    let request = (call.form() != Form::Blocking).then(|| buffers::request_of(call));
    let underway = Underway::share(call.mpi, staged, request);
    epoch::add(window, rank, &underway, request.is_some());
    if request.is_none() {
        return Ok(());
    }
    // With gaps on either side, that MPI's request is complete before the data has moved.
    if abi::is_old_mpich_on_ucx()
        && (remote.has_derived_type() || uses.iter().any(|own| own.parts.has_derived_type()))
    {
        call.mpi.flush_locally(rank, window)?;
    }
    buffers::give_request(call, underway)
}

/// The device addresses that a buffer gets written at, if they could lie in a window.
fn written_on_device(call: Call, usage: &Use) -> Result<Option<Range<usize>>> {
    let is_candidate = exposed::any() && usage.memory.on_device() && usage.writes.has(0);
    let Some(own) = usage.parts.whole().filter(|_| is_candidate) else {
        return Ok(None);
    };
    let region = layout::describe(call.mpi, own.address, own.count, own.datatype, usage.memory)?;
    Ok(Some(region.span()))
}

/// A call that completes this rank's operations on one target, or on all.
#[inline]
pub fn complete(call: Call, target: Option<Arg>) -> Result<()> {
    let target = target.map(|target| call.int(target));
    epoch::complete(call.mpi, window_of(call), target, || call.forward())
}

/// The device memory that a window is to expose, and whether MPI may have it.
fn device_memory(call: Call, base: Arg, size: Arg) -> Option<(Region, bool)> {
    let bytes = usize::try_from(call.word(size) as isize).ok()?;
    let memory = cuda::classify(call.word(base));
    if bytes == 0 || !memory.on_device() {
        return None;
    }
    job::admit_device_buffer(call.mpi);
    express::introduce(memory);
    let is_native = route::is_native(|| Question {
        class: Class::Window,
        memory,
        bytes,
        derived: false,
        reach: reach::of(call, Class::Window),
    });
    Some((
        Region::contiguous(call.word(base), bytes, memory),
        is_native,
    ))
}

pub fn create(call: Call, base: Arg, size: Arg, window: Arg) -> Result<()> {
    let (Some((region, is_native)), Some(window)) =
        (device_memory(call, base, size), call.slots(window))
    else {
        return call.forward();
    };
    let memory = exposed::Exposed::new(call.mpi, region, is_native)?;
    call.forward_with(&[(base, memory.address_for_mpi())])?;
    exposed::add(window.handle(0), memory);
    Ok(())
}

pub fn attach(call: Call, base: Arg, size: Arg) -> Result<()> {
    match device_memory(call, base, size) {
        None => call.forward(),
        Some((region, true)) => {
            let memory = exposed::Exposed::new(call.mpi, region, true)?;
            call.forward()?;
            exposed::add(window_of(call), memory);
            Ok(())
        }
        Some(_) => Err(Error::refused(
            call.mpi.numbers.err_rma_attach,
            "device memory cannot be attached to a dynamic window, since other ranks name it by \
             its address. Give it to MPI_Win_create instead.",
        )),
    }
}

pub fn detach(call: Call, base: Arg) -> Result<()> {
    call.forward()?;
    exposed::detach(window_of(call), call.word(base));
    Ok(())
}

pub fn free(call: Call, window: Arg) -> Result<()> {
    let Some(window) = call.slots(window).map(|window| window.handle(0)) else {
        return call.forward();
    };
    request::forget_scope(window);
    reach::forget_window(window);
    exposed::free(call.mpi, window, || {
        epoch::complete(call.mpi, window, None, || call.forward())
    })
}

/// `MPI_Win_get_attr` tells of the application's memory, not of its shadow.
pub fn attribute(call: Call, key: Arg, value: Arg, flag: Arg) -> Result<()> {
    call.forward()?;
    let (numbers, key) = (&call.mpi.numbers, call.int(key));
    if (key == numbers.win_base || key == numbers.win_model)
        && let Some(base) = exposed::shadowed_base(window_of(call))
        && let (Some(value), Some(flag)) = (call.slots(value), call.slots(flag))
    {
        let model = &raw const numbers.win_separate as usize;
        value.write(0, if key == numbers.win_base { base } else { model });
        flag.write(0, 1i32);
    }
    Ok(())
}
