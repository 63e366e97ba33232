//! Work in flight.

use crate::cuda::{Result, Ticket, spin_until};

/// A transfer's state. Once it is dropped, nothing may still read or write the transfer's memory.
pub trait Work: Send + Sync + 'static {
    /// Not called again after `Ok(true)` or an error.
    fn poll(&mut self) -> Result<bool>;
}

impl<F: FnMut() -> Result<bool> + Send + Sync + 'static> Work for F {
    fn poll(&mut self) -> Result<bool> {
        self()
    }
}

/// After an error, or a drop, nothing still reads or writes the regions.
#[must_use = "dropping a transfer abandons it"]
pub struct Transfer(State);

enum State {
    Running(Box<dyn Work>),
    Ended(Result<()>),
}

impl Transfer {
    pub fn new(work: impl Work) -> Transfer {
        Transfer(State::Running(Box::new(work)))
    }

    pub fn done() -> Transfer {
        Transfer(State::Ended(Ok(())))
    }

    /// True once every byte has landed and is visible to all streams. Never blocks for long.
    pub fn poll(&mut self) -> Result<bool> {
        let outcome = match &mut self.0 {
            State::Ended(outcome) => return outcome.clone().map(|()| true),
            State::Running(work) => match work.poll() {
                Ok(false) => return Ok(false),
                ended => ended.map(drop),
            },
        };
        self.0 = State::Ended(outcome.clone());
        outcome.map(|()| true)
    }

    pub fn wait(mut self) -> Result<()> {
        spin_until(|| self.poll())
    }

    /// Starts `next` in the poll that sees this transfer succeed, or now if it already has.
    pub fn then(self, next: impl FnOnce() -> Result<Transfer> + Send + Sync + 'static) -> Transfer {
        if let State::Ended(outcome) = self.0 {
            return outcome
                .and_then(|()| next())
                .unwrap_or_else(|error| Transfer(State::Ended(Err(error))));
        }
        // A tuple drops in order: the work ends before what `next` holds is let go.
        let mut state = (self, Some(next));
        Transfer::new(move || {
            let whole = &mut state;
            let (current, next) = whole;
            if !current.poll()? {
                return Ok(false);
            }
            if let Some(next) = next.take() {
                *current = next()?;
            }
            current.poll()
        })
    }

    /// Holds `value` for as long as the work runs.
    pub fn keeping(self, value: impl Send + Sync + 'static) -> Transfer {
        self.then(move || {
            drop(value);
            Ok(Transfer::done())
        })
    }
}

impl From<Ticket> for Transfer {
    fn from(mut ticket: Ticket) -> Transfer {
        Transfer::new(move || ticket.poll())
    }
}
