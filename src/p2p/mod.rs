//! A point-to-point message on its route: native, express or staged, in that order of choice.

mod exchange;
mod matched;
mod receive;
mod send;

pub use exchange::{exchange, exchange_in_place};
pub use matched::{probe, receive_matched, take_probe};
pub use receive::Inbound;
pub use send::Outbound;

use crate::abi::{Envelope, Message, Mpi, Result};
use crate::cuda::{Kind, Memory};
use crate::express::{self, Comm};
use crate::layout::{self, Region};
use crate::report::{self, Route};
use crate::route::{self, Class, Question, Reach};
use crate::{job, staged};

/// The buffer's region if MPI must not be given it. A device buffer that MPI may have is ready for
/// it on return.
#[inline]
fn withheld(
    mpi: &'static Mpi,
    message: Message,
    memory: Memory,
    other: Option<Envelope>,
) -> Result<Option<Region>> {
    if memory.kind == Kind::Host || memory.kind == Kind::Pinned && route::pinned_is_safe(memory) {
        return Ok(None);
    }
    if memory.on_device() {
        job::admit_device_buffer(mpi);
        express::introduce(memory);
    }
    if let Some(other) = other {
        // The real call, which is given a stand-in, checks the rank and the tag.
        mpi.validate(message, other.comm)?;
    }
    let region = describe(mpi, message, memory)?;
    let is_near =
        |other: Envelope| Comm::of(other.comm).is_some_and(|comm| comm.has_near(mpi, other.peer));
    let question = || Question {
        class: if region.is_mixed() {
            Class::Unprobed
        } else {
            Class::PointToPoint
        },
        memory,
        bytes: region.bytes,
        derived: !layout::is_predefined(mpi, message.datatype),
        reach: if other.is_some_and(is_near) {
            Reach::Node
        } else {
            Reach::Anywhere
        },
    };
    if memory.on_device() && route::is_native(question) {
        let _counted = report::message(Route::Native, region.bytes);
        return staged::after_caller(mpi, memory).map(|()| None);
    }
    Ok(Some(region))
}

#[inline]
fn locate(mpi: &Mpi, message: Message) -> Memory {
    layout::locate(mpi, message.address, message.count, message.datatype)
}

fn describe(mpi: &Mpi, message: Message, memory: Memory) -> Result<Region> {
    layout::describe(
        mpi,
        message.address,
        message.count,
        message.datatype,
        memory,
    )
}

/// `None` where the arguments are invalid, which is MPI's to report.
#[inline]
fn bytes_of(mpi: &Mpi, message: Message) -> Option<usize> {
    match usize::try_from(message.count).ok()? {
        0 => Some(0),
        count => count.checked_mul(layout::size(mpi, message.datatype)?),
    }
}

/// Finds an invalid argument in the half of an exchange that starts second, while nothing has been
/// sent or matched.
#[inline]
pub fn check(mpi: &Mpi, sends: bool, message: Message, other: Envelope) -> Result<()> {
    // The least MPI_TAG_UB that the standard allows.
    let is_surely_valid = (0..=32767).contains(&other.tag)
        && message.count >= 0
        && message.address != 0
        && layout::is_predefined(mpi, message.datatype)
        && Comm::of(other.comm).is_some_and(|comm| comm.is_near(other.peer));
    if is_surely_valid {
        Ok(())
    } else {
        mpi.rehearse(sends, message, other)
    }
}

/// Whether the library has a part in a persistent operation.
pub fn concerns_us(mpi: &Mpi, message: Message, other: Envelope, sends: bool) -> bool {
    let can_be_empty = !sends || bytes_of(mpi, message) == Some(0);
    let is_watched = || Comm::of(other.comm).is_some_and(|comm| comm.may_notify(mpi, other.peer));
    other.peer != mpi.numbers.proc_null
        && (locate(mpi, message).kind != Kind::Host || can_be_empty && is_watched())
}
