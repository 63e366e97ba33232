//! The operations behind the tokens.
//!
//! An operation is taken out of the table while it is advanced, so no lock is held across a real
//! call, and it is never dropped under the lock, since that may call MPI too.

use super::{Operation, Outcome, Restart, Step};
use crate::abi::{Error, Handle, Mpi, Result, Scope};
use crate::sync::Guarded;
use crate::turns;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// A token's place in the table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ticket(usize);

enum State {
    Vacant,
    /// A persistent request that has not been started.
    Inactive,
    Running(Box<dyn Operation>),
    /// Some thread is advancing it.
    Claimed,
    Done(Outcome),
}

struct Entry {
    token: Handle,
    state: State,
    scope: Scope<Handle>,
    restart: Option<Arc<Restart>>,
    /// Whether it counts in `BACKGROUND`.
    in_background: bool,
    /// Whether `Table::background` names this place, maybe on behalf of an earlier operation.
    queued: bool,
    freed: bool,
}

pub(super) struct Table {
    entries: Vec<Entry>,
    vacant: Vec<usize>,
    places: FxHashMap<Handle, usize>,
    background: VecDeque<usize>,
    /// Freed requests that have data to deliver.
    pub(super) freed_deliveries: Vec<Ticket>,
}

pub(super) static TABLE: Guarded<Table> = Guarded::new(Table {
    entries: Vec::new(),
    vacant: Vec::new(),
    places: FxHashMap::with_hasher(FxBuildHasher),
    background: VecDeque::new(),
    freed_deliveries: Vec::new(),
});

// Written under the table's lock, and read without it to skip the table.
static TOKENS: AtomicUsize = AtomicUsize::new(0);
static BACKGROUND: AtomicUsize = AtomicUsize::new(0);
pub(super) static FREED_DELIVERIES: AtomicUsize = AtomicUsize::new(0);

#[inline]
fn add(counter: &AtomicUsize, change: isize) {
    counter.store(counter.load(Relaxed).wrapping_add_signed(change), Relaxed);
}

#[inline]
pub fn has_tokens() -> bool {
    TOKENS.load(Relaxed) > 0
}

/// Whether some operation gains from being advanced while the application waits for another.
#[inline]
pub fn has_background() -> bool {
    BACKGROUND.load(Relaxed) > 0
}

impl Table {
    #[inline]
    fn run(&mut self, place: usize, operation: Box<dyn Operation>) {
        if operation.gains_from_polling() {
            self.put_in_background(place);
        }
        self.entries[place].state = State::Running(operation);
    }

    fn put_in_background(&mut self, place: usize) {
        let entry = &mut self.entries[place];
        if !mem::replace(&mut entry.in_background, true) {
            add(&BACKGROUND, 1);
        }
        if !mem::replace(&mut entry.queued, true) {
            self.background.push_back(place);
        }
    }

    /// Gives what the caller has to drop outside the lock.
    #[inline]
    #[must_use]
    fn vacate(&mut self, place: usize) -> Option<Arc<Restart>> {
        let entry = &mut self.entries[place];
        entry.state = State::Vacant;
        self.vacant.push(place);
        add(&TOKENS, -1);
        if mem::take(&mut entry.freed) {
            self.freed_deliveries.retain(|ticket| ticket.0 != place);
            FREED_DELIVERIES.store(self.freed_deliveries.len(), Relaxed);
        }
        entry.restart.take()
    }

    /// The next background operations in turn.
    pub(super) fn next_in_background(&mut self, most: usize) -> impl Iterator<Item = Ticket> {
        let turns = 0..self.background.len();
        let next = |_| {
            let place = self.background.pop_front()?;
            let entry = &mut self.entries[place];
            entry.queued = entry.in_background;
            entry
                .queued
                .then(|| self.background.push_back(place))
                .map(|()| Ticket(place))
        };
        turns.filter_map(next).take(most)
    }
}

#[inline]
fn occupy(mpi: &Mpi, scope: Scope<Handle>, fill: impl FnOnce(&mut Table, usize)) -> Result<Handle> {
    let mut fill = Some(fill);
    loop {
        let token = TABLE.with(|table| {
            let place = table.vacant.pop()?;
            add(&TOKENS, 1);
            table.entries[place].scope = scope;
            fill.take()?(table, place);
            Some(table.entries[place].token)
        });
        if let Some(token) = token {
            return Ok(token);
        }
        if let Err(error) = grow(mpi) {
            // The operation has begun, so MPI may yet use the memory that it owns.
            mem::forget(fill);
            return Err(error);
        }
    }
}

#[cold]
fn grow(mpi: &Mpi) -> Result<()> {
    static MINTED: AtomicUsize = AtomicUsize::new(0);
    let token = mpi.mint_token(MINTED.fetch_add(1, Relaxed))?;
    TABLE.with(|table| {
        table.places.insert(token, table.entries.len());
        table.vacant.push(table.entries.len());
        table.entries.push(Entry {
            token,
            state: State::Vacant,
            scope: Scope::World,
            restart: None,
            in_background: false,
            queued: false,
            freed: false,
        });
    });
    Ok(())
}

/// Gives a request handle for an operation that has begun.
#[inline]
pub fn track(mpi: &Mpi, operation: Box<dyn Operation>, scope: Scope<Handle>) -> Result<Handle> {
    occupy(mpi, scope, |table, place| table.run(place, operation))
}

/// Gives an inactive persistent request.
pub fn track_persistent(mpi: &Mpi, restart: Arc<Restart>, scope: Scope<Handle>) -> Result<Handle> {
    occupy(mpi, scope, |table, place| {
        table.entries[place].restart = Some(restart);
        table.entries[place].state = State::Inactive;
    })
}

/// `None` for a request of the real MPI.
#[inline]
pub fn find(request: Handle) -> Option<Ticket> {
    if !has_tokens() {
        return None;
    }
    TABLE.with(|table| table.places.get(&request).map(|&place| Ticket(place)))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Polled {
    Inactive,
    Waiting,
    Moving,
    Done,
}

#[inline]
fn claim(place: usize) -> std::result::Result<Box<dyn Operation>, Polled> {
    TABLE.with(|table| {
        let state = &mut table.entries[place].state;
        let polled = match state {
            State::Vacant | State::Inactive => Polled::Inactive,
            State::Done(_) => Polled::Done,
            State::Claimed | State::Running(_) => match mem::replace(state, State::Claimed) {
                State::Running(operation) => return Ok(operation),
                _ => Polled::Moving,
            },
        };
        Err(polled)
    })
}

#[inline]
fn unclaim(place: usize, operation: Box<dyn Operation>) {
    TABLE.with(|table| table.entries[place].state = State::Running(operation));
}

/// Advances one operation.
#[inline]
pub fn poll(mpi: &'static Mpi, Ticket(place): Ticket) -> Polled {
    let mut operation = match claim(place) {
        Ok(operation) => operation,
        Err(polled) => return polled,
    };
    let polled = match operation.advance(mpi) {
        Step::Waiting => Polled::Waiting,
        Step::Moving => {
            turns::note_busy();
            Polled::Moving
        }
        Step::Done(outcome) => {
            drop(operation);
            end(mpi, place, outcome);
            return Polled::Done;
        }
    };
    unclaim(place, operation);
    polled
}

#[inline]
fn end(mpi: &Mpi, place: usize, outcome: Outcome) {
    let unclaimed = TABLE.with(|table| {
        let entry = &mut table.entries[place];
        if mem::take(&mut entry.in_background) {
            add(&BACKGROUND, -1);
        }
        if entry.freed {
            return Some((outcome.result, entry.scope, table.vacate(place)));
        }
        entry.state = State::Done(outcome);
        None
    });
    if let Some((Err(error), scope, _)) = unclaimed {
        mpi.raise(error, "a freed request", scope);
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Collect {
    /// As Wait and Test do.
    Consume,
    /// As `MPI_Request_get_status` does.
    Peek,
}

/// The outcome of a request that is done or inactive, and what its handle becomes. An error has
/// been through its handler.
#[inline]
pub fn collect(mpi: &Mpi, Ticket(place): Ticket, how: Collect, caller: &str) -> (Outcome, Handle) {
    let (outcome, scope, handle) = TABLE.with(|table| {
        let entry = &mut table.entries[place];
        let (scope, mut handle) = (entry.scope, entry.token);
        let State::Done(outcome) = &entry.state else {
            return (None, scope, handle);
        };
        let outcome = outcome.clone();
        if how == Collect::Consume {
            entry.state = State::Inactive;
            if entry.restart.is_none() {
                let _ = table.vacate(place);
                handle = mpi.handles.request_null;
            }
        }
        (Some(outcome), scope, handle)
    });
    let mut outcome = outcome.unwrap_or_else(|| Outcome::of(mpi, Ok(())));
    outcome.result = outcome
        .result
        .map_err(|error| Error::Raised(mpi.raise(error, caller, scope)));
    (outcome, handle)
}

pub fn start(mpi: &'static Mpi, Ticket(place): Ticket) -> Result<()> {
    let (restart, scope) = TABLE.with(|table| {
        let entry = &table.entries[place];
        (
            entry
                .restart
                .clone()
                .filter(|_| matches!(entry.state, State::Inactive)),
            entry.scope,
        )
    });
    let operation = restart
        .ok_or(Error::Class(mpi.numbers.err_request))
        .and_then(|restart| restart(mpi))
        .map_err(|error| Error::Raised(mpi.raise(error, "MPI_Start", scope)))?;
    TABLE.with(|table| table.run(place, operation));
    Ok(())
}

/// Runs `action` on an operation that has not ended, with no other thread advancing it.
fn with_running<R>(place: usize, action: impl FnOnce(&mut dyn Operation) -> R) -> Option<R> {
    loop {
        match claim(place) {
            Ok(mut operation) => {
                let result = action(&mut operation);
                unclaim(place, operation);
                return Some(result);
            }
            Err(Polled::Moving) => std::thread::yield_now(),
            Err(_) => return None,
        }
    }
}

pub fn cancel(mpi: &Mpi, Ticket(place): Ticket) -> Result<()> {
    with_running(place, |operation| operation.cancel(mpi)).unwrap_or(Ok(()))
}

/// An active operation goes on in the background.
pub fn free(Ticket(place): Ticket) {
    let delivers = with_running(place, |operation| operation.delivers());
    let _dropped_unlocked = TABLE.with(|table| match table.entries[place].state {
        State::Vacant => None,
        State::Inactive | State::Done(_) => table.vacate(place),
        State::Running(_) | State::Claimed => {
            table.entries[place].freed = true;
            table.put_in_background(place);
            if delivers == Some(true) {
                table.freed_deliveries.push(Ticket(place));
                FREED_DELIVERIES.store(table.freed_deliveries.len(), Relaxed);
            }
            None
        }
    });
}

/// Called when a communicator, window or file is freed: its error handler is gone with it.
pub fn forget_scope(handle: Handle) {
    if !has_tokens() {
        return;
    }
    TABLE.with(|table| {
        for entry in &mut table.entries {
            if matches!(entry.scope, Scope::Comm(own) | Scope::Window(own) | Scope::File(own) if own == handle)
            {
                entry.scope = Scope::World;
            }
        }
    });
}

/// The freed requests that only send.
pub(super) fn freed_sends() -> Vec<Ticket> {
    TABLE.with(|table| {
        let freed = (0..table.entries.len()).filter(|&place| table.entries[place].freed);
        freed
            .map(Ticket)
            .filter(|ticket| !table.freed_deliveries.contains(ticket))
            .collect()
    })
}

/// Gives the unused tokens back to MPI. Their places are never used again.
pub(super) fn retire_tokens(mpi: &Mpi) {
    let tokens: Vec<_> = TABLE.with(|table| {
        let tokens = table
            .vacant
            .drain(..)
            .map(|place| table.entries[place].token);
        tokens
            .filter(|token| table.places.remove(token).is_some())
            .collect()
    });
    tokens.into_iter().for_each(|token| mpi.retire_token(token));
}
