//! What every exported function does around its handler.

use crate::abi::{self, Call, Error, Form, Function, Result};
use crate::request::{self, Operation};
use crate::staged::exposed;
use crate::{job, turns};
use std::ffi::c_int;

/// # Safety
/// The words must be the application's arguments to `function`.
#[inline]
pub unsafe fn enter(
    function: &'static Function,
    words: &[usize],
    handler: fn(Call) -> Result<()>,
) -> c_int {
    let Some(mpi) = abi::mpi() else {
        // SAFETY: passed on as they came.
        return unsafe { pass_to_unknown_mpi(function, words) };
    };
    // SAFETY: as above.
    let call = unsafe { Call::new(mpi, function, words) };
    let in_turn = function.learns && turns::apply();
    if in_turn {
        turns::enter(function.tells);
    }
    let result = handle(call, handler);
    if in_turn {
        turns::leave(|poll| request::wait_until(mpi, poll));
    }
    match result {
        Ok(()) => 0,
        Err(error) => mpi.raise(error, function.real.name(), call.scope()),
    }
}

#[inline]
fn handle(call: Call, handler: fn(Call) -> Result<()>) -> Result<()> {
    let (mpi, function) = (call.mpi, call.function);
    let mut result = if function.tells && exposed::any() {
        exposed::publish_all(mpi).and_then(|()| handler(call))
    } else if job::is_active() || call.needs_narrow_arrays() {
        handler(call)
    } else {
        call.forward()
    };
    if function.learns {
        request::land_freed(mpi);
        if exposed::any() {
            result = result.and(exposed::refresh_all(mpi));
        }
    }
    result
}

/// # Safety
/// As for [`enter`].
#[cold]
unsafe fn pass_to_unknown_mpi(function: &'static Function, words: &[usize]) -> c_int {
    // SAFETY: the caller's promise.
    match unsafe { function.real.call(words) } {
        Ok(()) => 0,
        Err(Error::Raised(code)) => code,
        Err(_) => {
            job::is_active();
            log::error!(
                "{} was called, but no MPI in this process has it",
                function.real.name()
            );
            1
        }
    }
}

/// Ends a call that has started `operation`: a blocking form waits, another gives out a request.
pub fn conclude(call: Call, operation: impl Operation + 'static, has_status: bool) -> Result<()> {
    if call.form() != Form::Blocking {
        let token = request::track(call.mpi, Box::new(operation), call.scope())?;
        call.slots(call.last())
            .inspect(|request| request.set_handle(0, token));
        return Ok(());
    }
    let outcome = request::finish(call.mpi, operation);
    if let Some(status) = call.statuses(call.last()).filter(|_| has_status) {
        status.set_status(&outcome.status);
    }
    outcome.result
}

/// Whether the call has nowhere to put its request, which is MPI's to report.
pub fn lacks_request(call: Call) -> bool {
    call.form() != Form::Blocking && call.word(call.last()) == 0
}
