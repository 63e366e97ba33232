//! Wait, Test and their kin (MPI 4.1, section 3.7).
//!
//! Tokens are polled here. The real MPI gets the same call with the tokens masked as null requests.

use crate::abi::{Arg, Call, Error, Handle, HandleArray, Result, Slots, Status};
use crate::express::hearing;
use crate::real;
use crate::request::{self, Collect, Polled, Ticket};
use smallvec::SmallVec;

const COUNT: Arg = Arg(0);
const REQUESTS: Arg = Arg(1);
/// The index of the `any` forms, and the count of the `some` forms.
const WHICH: Arg = Arg(2);
const INDICES: Arg = Arg(3);

fn has_ended(call: Call, ticket: Ticket) -> bool {
    matches!(
        request::poll(call.mpi, ticket),
        Polled::Done | Polled::Inactive
    )
}

/// Polls until `ended` is true if the call blocks, and once otherwise.
fn poll_or_wait(call: Call, blocks: bool, mut ended: impl FnMut() -> bool) -> bool {
    if blocks {
        return request::wait_until(call.mpi, || ended().then_some(true));
    }
    ended() || {
        request::sweep(call.mpi);
        false
    }
}

fn set_flag(call: Call, flag: Option<Arg>, value: bool) {
    if let Some(flag) = flag.and_then(|flag| call.slots(flag)) {
        flag.write(0, i32::from(value));
    }
}

/// Gives the handle that the request becomes.
fn deliver(
    call: Call,
    ticket: Ticket,
    how: Collect,
    status: Option<Slots>,
) -> (Handle, Result<()>) {
    let (outcome, handle) = request::collect(call.mpi, ticket, how, call.function.real.name());
    if let Some(status) = status {
        status.set_status(&outcome.status);
    }
    (handle, outcome.result)
}

pub fn one(call: Call, request: Arg, flag: Option<Arg>, how: Collect) -> Result<()> {
    let Some(request) = call.slots(request) else {
        return call.forward();
    };
    let Some(ticket) = request::find(request.handle(0)) else {
        let before = request.handle(0);
        let result = wait_for_real(call, request, flag);
        if hearing::has_unwatched() && request.handle(0) != before {
            hearing::note_ended(before);
        }
        return result;
    };
    let ended = poll_or_wait(call, flag.is_none(), || has_ended(call, ticket));
    set_flag(call, flag, ended);
    if !ended {
        return Ok(());
    }
    let (handle, result) = deliver(call, ticket, how, call.statuses(call.last()));
    request.set_handle(0, handle);
    result
}

fn wait_for_real(call: Call, request: Slots, flag: Option<Arg>) -> Result<()> {
    let mut ended = 0i32;
    while flag.is_none() && request::has_background() {
        // SAFETY: the application's own arguments, and an int output.
        unsafe { real!(Test(request.address(), &mut ended, call.word(call.last()))) }?;
        if ended != 0 {
            return Ok(());
        }
        request::sweep(call.mpi);
    }
    call.forward()
}

pub fn peek(call: Call, request: Arg, flag: Arg) -> Result<()> {
    let Some(ticket) = request::find(call.handle(request)) else {
        return call.forward();
    };
    let ended = poll_or_wait(call, false, || has_ended(call, ticket));
    set_flag(call, Some(flag), ended);
    if !ended {
        return Ok(());
    }
    deliver(call, ticket, Collect::Peek, call.statuses(call.last())).1
}

/// An array of requests with at least one token in it.
struct Mixed<'a> {
    call: Call<'a>,
    how: Collect,
    count: usize,
    requests: Slots,
    tokens: SmallVec<(usize, Ticket), 32>,
    /// A copy with the tokens masked, if there are real requests among them.
    masked: Option<HandleArray>,
}

impl<'a> Mixed<'a> {
    fn of(call: Call<'a>, how: Collect) -> Option<Self> {
        let requests = call.slots(REQUESTS).filter(|_| request::has_tokens())?;
        let count = usize::try_from(call.int(COUNT)).ok()?;
        let null = call.mpi.handles.request_null;
        let (mut tokens, mut has_real) = (SmallVec::new(), false);
        for index in (0..count).filter(|&index| requests.handle(index) != null) {
            match request::find(requests.handle(index)) {
                Some(ticket) => tokens.push((index, ticket)),
                None => has_real = true,
            }
        }
        let masked = (has_real && !tokens.is_empty()).then(|| {
            let mut masked = call.mpi.handle_array(count);
            (0..count).for_each(|index| masked.set(index, requests.handle(index)));
            tokens
                .iter()
                .for_each(|&(index, _)| masked.set(index, null));
            masked
        });
        (!tokens.is_empty()).then_some(Self {
            call,
            how,
            count,
            requests,
            tokens,
            masked,
        })
    }

    /// Makes a real call on the masked copy, if there is one, and takes over what it changed.
    fn with_real(&mut self, real: impl FnOnce(usize) -> Result<()>) -> Option<Result<()>> {
        let masked = self.masked.as_mut()?;
        let result = real(masked.address());
        let mut tokens = self.tokens.iter().map(|&(index, _)| index).peekable();
        for index in (0..self.count).filter(|index| tokens.next_if_eq(index).is_none()) {
            if self.how == Collect::Consume {
                self.requests.set_handle(index, masked.get(index));
            }
        }
        Some(result)
    }

    /// The place in the status array is `position`.
    fn deliver(&self, (index, ticket): (usize, Ticket), position: usize) -> Result<()> {
        let status = self.statuses().map(|statuses| statuses.status_at(position));
        let (handle, result) = deliver(self.call, ticket, self.how, status);
        if self.how == Collect::Consume {
            self.requests.set_handle(index, handle);
        }
        result
    }

    fn statuses(&self) -> Option<Slots> {
        self.call.statuses(self.call.last())
    }

    /// The tokens that are done, `most` at most, and whether any other is active.
    fn poll_tokens(&self, most: usize) -> (SmallVec<(usize, Ticket), 4>, bool) {
        let (mut done, mut active) = (SmallVec::new(), false);
        for &token in &self.tokens {
            match request::poll(self.call.mpi, token.1) {
                Polled::Done => done.push(token),
                Polled::Inactive => {}
                _ => active = true,
            }
            if done.len() == most {
                break;
            }
        }
        (done, active)
    }

    /// Joins the real call's result with the tokens' failures, given by place in the status array.
    fn report(
        &self,
        real: Result<()>,
        filled: usize,
        failures: &[(usize, i32)],
        own: impl Iterator<Item = usize>,
    ) -> Result<()> {
        if failures.is_empty() && real.is_ok() {
            return Ok(());
        }
        if let Some(statuses) = self.statuses() {
            let clear = |position| statuses.status_at(position).set_status_error(0);
            if real.is_ok() {
                (0..filled).for_each(clear)
            } else {
                own.for_each(clear)
            }
            for &(position, code) in failures {
                statuses.status_at(position).set_status_error(code);
            }
        }
        real.and(Err(Error::Raised(self.call.mpi.numbers.err_in_status)))
    }

    /// Delivers each token to its place in the status array, and lists those that failed.
    fn deliver_each(
        &self,
        tokens: impl Iterator<Item = ((usize, Ticket), usize)>,
    ) -> Vec<(usize, i32)> {
        let failure = |(token, position)| match self.deliver(token, position) {
            Err(Error::Raised(code)) => Some((position, code)),
            _ => None,
        };
        tokens.filter_map(failure).collect()
    }
}

/// Runs a completion of several requests, and notes which of the real ones it has ended.
#[inline]
pub fn several(call: Call, complete: impl FnOnce() -> Result<()>) -> Result<()> {
    let Some(requests) = call.slots(REQUESTS).filter(|_| hearing::has_unwatched()) else {
        return complete();
    };
    let count = call.int(COUNT).max(0) as usize;
    let before: SmallVec<Handle, 64> = (0..count).map(|index| requests.handle(index)).collect();
    let result = complete();
    for (index, &handle) in before.iter().enumerate() {
        if requests.handle(index) != handle {
            hearing::note_ended(handle);
        }
    }
    result
}

pub fn all(call: Call, flag: Option<Arg>, how: Collect) -> Result<()> {
    let Some(mut mixed) = Mixed::of(call, how) else {
        return call.forward();
    };
    // Those before the cursor have ended, so a wait takes time in proportion to their number.
    let mut cursor = 0;
    request::sweep(call.mpi);
    let ended = poll_or_wait(call, flag.is_none(), || {
        let rest = mixed.tokens[cursor..].iter();
        cursor += rest.take_while(|token| has_ended(call, token.1)).count();
        cursor == mixed.tokens.len()
    });
    set_flag(call, flag, ended);
    if !ended {
        return Ok(());
    }
    let real = mixed.with_real(|masked| call.forward_with(&[(REQUESTS, masked)]));
    let is_set = |flag| {
        call.slots(flag)
            .is_some_and(|flag| flag.read::<i32>(0) != 0)
    };
    match (&real, mixed.statuses()) {
        (Some(Ok(())), _) if !flag.is_none_or(is_set) => return Ok(()),
        (None, Some(statuses)) => {
            let empty: Status = call.mpi.empty_status();
            (0..mixed.count).for_each(|index| statuses.status_at(index).set_status(&empty));
        }
        _ => {}
    }
    let failures = mixed.deliver_each(mixed.tokens.iter().map(|&token| (token, token.0)));
    let own = mixed.tokens.iter().map(|token| token.0);
    mixed.report(real.unwrap_or(Ok(())), mixed.count, &failures, own)
}

pub fn any(call: Call, flag: Option<Arg>, how: Collect) -> Result<()> {
    let (Some(mut mixed), Some(which)) = (Mixed::of(call, how), call.slots(WHICH)) else {
        return call.forward();
    };
    let (undefined, status) = (call.mpi.numbers.undefined, call.word(call.last()));
    let mut result = Ok(());
    let ended = poll_or_wait(call, flag.is_none(), || {
        let (done, active) = mixed.poll_tokens(1);
        if let Some(&token) = done.first() {
            which.write(0, token.0 as i32);
            result = mixed.deliver(token, 0);
            return true;
        }
        which.write(0, undefined);
        let (mut found, count, index) = (1i32, mixed.count, which.address());
        // SAFETY: the application's own arguments, a copy of its array and an int output.
        let real = mixed.with_real(|masked| unsafe {
            match how {
                Collect::Consume => real!(Testany(count, masked, index, &mut found, status)),
                Collect::Peek => real!(Request_get_status_any(
                    count, masked, index, &mut found, status
                )),
            }
        });
        if let (None, Some(status), false) = (&real, mixed.statuses(), active) {
            status.set_status(&call.mpi.empty_status());
        }
        result = real.unwrap_or(Ok(()));
        result.is_err() || found != 0 && (which.read::<i32>(0) != undefined || !active)
    });
    set_flag(call, flag, ended);
    result
}

pub fn some(call: Call, blocks: bool, how: Collect) -> Result<()> {
    let (Some(mut mixed), Some(total), Some(indices)) =
        (Mixed::of(call, how), call.slots(WHICH), call.slots(INDICES))
    else {
        return call.forward();
    };
    let (undefined, statuses) = (call.mpi.numbers.undefined, call.word(call.last()));
    let mut result = Ok(());
    poll_or_wait(call, blocks, || {
        let (done, active) = mixed.poll_tokens(usize::MAX);
        let (mut found, count, list) = (undefined, mixed.count, indices.address());
        // SAFETY: the application's own arguments, a copy of its array and an int output.
        let real = mixed.with_real(|masked| unsafe {
            match how {
                Collect::Consume => real!(Testsome(count, masked, &mut found, list, statuses)),
                Collect::Peek => real!(Request_get_status_some(
                    count, masked, &mut found, list, statuses
                )),
            }
        });
        let first = found.max(0) as usize;
        let filled = first + done.len();
        for (position, token) in (first..).zip(&done) {
            indices.write(position, token.0 as i32);
        }
        let failures = mixed.deliver_each(done.iter().copied().zip(first..));
        result = mixed.report(real.unwrap_or(Ok(())), filled, &failures, first..filled);
        let none_active = found == undefined && !active && done.is_empty();
        total.write(
            0,
            if none_active {
                undefined
            } else {
                filled as i32
            },
        );
        filled > 0 || none_active || result.is_err()
    });
    result
}
