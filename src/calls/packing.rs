//! `MPI_Pack`, `MPI_Unpack` and their external forms (MPI 4.1, sections 5.2 and 5.3).

use super::buffers::{self, Way};
use crate::abi::{Arg, Call, Error, Result, Scope, Slots};
use crate::layout::{self, Region};
use crate::parts::{Buffer, Parts};
use crate::report::{self, Route};
use crate::route::Class;
use crate::staged::{self, Use};
use crate::{cuda, real, transfer};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Pack,
    Unpack,
}

/// The packed buffer's pointer, size and position.
type Packed = [Arg; 3];

/// `representation` is an argument of the external forms, whose sizes always have 64 bits.
pub fn convert(
    call: Call,
    direction: Direction,
    typed: Buffer,
    [pointer, size, position]: Packed,
    representation: Option<Arg>,
) -> Result<()> {
    let Some(slot) = call.slots(position).filter(|_| cuda::in_use()) else {
        return call.forward();
    };
    let position = Position {
        slot,
        is_wide: call.is_large() || representation.is_some(),
    };
    let size = match position.is_wide {
        true => call.word(size) as i64,
        false => call.count(size),
    };
    let (typed, start) = (Parts::new(call, typed, 1), position.get());
    let needed = match representation {
        Some(name) => external_size(call, name, &typed)?,
        None => typed.packed_bytes() as i64,
    };
    let room = if start < 0 {
        0
    } else {
        size.saturating_sub(start)
    };
    let packed = Parts::bytes(call, pointer, start as usize, needed.min(room));
    // Only MPI knows which bytes a conversion leaves alone.
    let output = match representation {
        Some(_) => Use::updated,
        None => Use::written,
    };
    let uses = match direction {
        Direction::Pack => [Use::read(typed), output(packed)],
        Direction::Unpack => [Use::read(packed), output(typed)],
    };
    let class = representation.map_or(Class::Pack, |_| Class::Unprobed);
    let way = buffers::choose(call, class, &uses);
    // MPICH does not check this, and would run past the end of a stand-in.
    if needed > room && matches!(way, Way::Withheld { .. }) {
        return Err(Error::refused(
            call.mpi.numbers.err_truncate,
            format_args!(
                "{needed} bytes do not fit at position {start} of a packed buffer of {size} bytes."
            ),
        ));
    }
    match (call.scope(), way) {
        // Every MPI's own packed form is the bytes of the type map, in its order.
        (Scope::Comm(comm), Way::Withheld { has_device_buffer }) if has_device_buffer => {
            typed
                .iter()
                .try_for_each(|message| call.mpi.validate(message, comm))?;
            copy(call, &uses)?;
            position.set(start + needed);
            Ok(())
        }
        _ => buffers::run(call, way, &uses),
    }
}

fn copy(call: Call, uses: &[Use; 2]) -> Result<()> {
    let region = |usage: &Use| -> Result<Region> {
        staged::after_caller(call.mpi, usage.memory)?;
        let own = usage.parts.whole().unwrap_or(call.mpi.empty_message());
        layout::describe(call.mpi, own.address, own.count, own.datatype, usage.memory)
    };
    let (from, to) = (region(&uses[0])?, region(&uses[1])?);
    let _span = report::message(Route::Staged, from.bytes);
    staged::complete(call.mpi, transfer::copy(&from, &to)?)
}

fn external_size(call: Call, representation: Arg, typed: &Parts) -> Result<i64> {
    let Some(message) = typed.whole().filter(|_| typed.packed_bytes() > 0) else {
        return Ok(0);
    };
    let (name, mut size) = (call.word(representation), 0i64);
    // SAFETY: the application's string, a valid type and an MPI_Aint output.
    unsafe { real!(Pack_external_size(name, 1, message.datatype, &mut size)) }?;
    Ok(size.saturating_mul(message.count))
}

struct Position {
    slot: Slots,
    is_wide: bool,
}

impl Position {
    fn get(&self) -> i64 {
        match self.is_wide {
            true => self.slot.read(0),
            false => self.slot.read::<i32>(0).into(),
        }
    }

    fn set(&self, position: i64) {
        match self.is_wide {
            true => self.slot.write(0, position),
            false => self.slot.write(0, position as i32),
        }
    }
}
