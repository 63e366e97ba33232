//! Carrying out an express collective: rounds of payloads given, taken and combined.
//!
//! A round's payloads are all on their way before it waits for any, so a collective of one round
//! needs nothing more from this rank once it has started.

use super::board::{ENVELOPES, Pass};
use super::comm::{Comm, hash};
use super::inbox::{self, Address, Incoming};
use super::outbox::{Allowance, Outgoing};
use super::views;
use crate::abi::{Error, Mpi, Result};
use crate::cuda::OneStep;
use crate::layout::Region;
use crate::report::{self, Span};
use crate::request::{self, Operation, Outcome, Step};
use crate::transfer::{self, Operand, Reduction, Transfer};
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

/// The other ranks count on our part, so no setting may keep it back.
const ALL_IT_TAKES: Allowance = Allowance {
    host_bytes: usize::MAX / 2,
    envelopes: ENVELOPES,
};
/// Polls between turns of MPI's progress, which a program that only tests this request relies on.
const DRIVE_EVERY: u32 = 32;

pub type Ranks = SmallVec<i32, 8>;

#[derive(Default)]
pub struct Round {
    pub gives: Vec<(Region, Ranks)>,
    /// Payloads from one rank are taken in the order in which it gave them.
    pub takes: Vec<(i32, Region)>,
    pub copy: Option<(Region, Region)>,
    pub fold: Option<Fold>,
    /// Whether the takes overwrite what the gives read.
    pub in_place: bool,
    /// Whether the readers combine what is given with a kernel.
    pub for_kernels: bool,
}

pub struct Fold {
    /// The ranks whose payloads are combined, in order.
    pub ranks: Ranks,
    /// Stands in for this rank's payload.
    pub own: Option<Region>,
    pub how: Reduction,
    pub to: Region,
}

pub struct Running {
    comm: Arc<Comm>,
    pass: &'static Pass,
    channel: u64,
    /// The current one last.
    rounds: Vec<Round>,
    /// The payloads that have come for the current fold, by its ranks.
    operands: Vec<Option<Incoming>>,
    transfers: Vec<Transfer>,
    has_given: bool,
    spans: SmallVec<Span, 2>,
    polls: u32,
}

impl Running {
    /// Starts the first round. An error in `rounds` or here ends the collective on every rank.
    pub fn start(
        comm: Arc<Comm>,
        pass: &'static Pass,
        number: u64,
        rounds: Result<Vec<Round>>,
    ) -> Result<Self> {
        let channel = hash(!comm.id, number);
        let (operands, transfers, spans) = Default::default();
        let mut running = Self {
            comm,
            pass,
            channel,
            rounds: Vec::new(),
            operands,
            transfers,
            has_given: false,
            spans,
            polls: 0,
        };
        let started = rounds.and_then(|rounds| {
            running.rounds.extend(rounds.into_iter().rev());
            running.give()
        });
        started
            .inspect_err(|_| pass.failed.store(1, Release))
            .map(|()| running)
    }

    fn address(&self, source: i32) -> Address {
        Address {
            channel: self.channel,
            source,
            tag: self.rounds.len() as i32,
        }
    }

    fn give(&mut self) -> Result<()> {
        let (board, address) = (self.comm.board, self.address(self.comm.rank));
        let Some(round) = self.rounds.last_mut() else {
            return Ok(());
        };
        let _step = OneStep::begin();
        views::answer_offers(board);
        for (from, ranks) in round
            .gives
            .iter()
            .filter(|(from, ranks)| from.bytes > 0 && !ranks.is_empty())
        {
            let seats: SmallVec<usize, 8> = ranks
                .iter()
                .filter_map(|&rank| self.comm.seat(rank))
                .collect();
            let outgoing = Outgoing::reserve(board, from, &seats, ALL_IT_TAKES, round.for_kernels)?.ok_or_else(|| {
                Error::failed("no shared memory is left for a collective. MPISTAGE_MODE=stage needs none.")
            })?;
            outgoing.announce(&seats, address);
            self.spans
                .push(report::message(outgoing.route(), from.bytes));
            self.transfers.push(outgoing.put(from)?);
        }
        if let Some((from, to)) = round.copy.take() {
            self.transfers.push(transfer::copy(&from, &to)?);
        }
        round.takes.retain(|(_, to)| to.bytes > 0);
        round.fold.take_if(|fold| fold.to.bytes == 0);
        self.has_given = !round.in_place;
        Ok(())
    }

    /// Starts landing the payloads that have come.
    fn take(&mut self, mpi: &Mpi) -> Result<()> {
        let (board, address) = (self.comm.board, self.address(0));
        let Some(round) = self.rounds.last_mut() else {
            return Ok(());
        };
        let mut awaited = Ranks::new();
        let mut arrived = SmallVec::<_, 4>::new();
        round.takes.retain(|(source, to)| {
            let is_next = !awaited.contains(source);
            let payload = is_next
                .then(|| {
                    inbox::pop(
                        board,
                        Address {
                            source: *source,
                            ..address
                        },
                    )
                })
                .flatten();
            let is_awaited = payload.is_none();
            awaited.extend(is_awaited.then_some(*source));
            arrived.extend(payload.map(|payload| (payload, to.clone())));
            is_awaited
        });
        for (payload, to) in arrived {
            if payload.bytes() > to.bytes {
                return Err(Error::Class(mpi.numbers.err_truncate));
            }
            let to = to.truncated(payload.bytes());
            self.spans.push(report::message(payload.route(), to.bytes));
            self.transfers.push(payload.land(to)?);
        }
        Ok(())
    }

    /// Starts the fold once all its payloads have come.
    fn fold(&mut self, mpi: &Mpi) -> Result<()> {
        let (board, address, rank) = (self.comm.board, self.address(0), self.comm.rank);
        let Some(Round { fold: pending, .. }) = self.rounds.last_mut() else {
            return Ok(());
        };
        let Some(fold) = pending else { return Ok(()) };
        while let Some(&source) = fold.ranks.get(self.operands.len()) {
            if source == rank && fold.own.is_some() {
                self.operands.push(None);
                continue;
            }
            let Some(payload) = inbox::pop(board, Address { source, ..address }) else {
                return Ok(());
            };
            if payload.bytes() != fold.to.bytes {
                return Err(Error::Class(mpi.numbers.err_truncate));
            }
            self.spans
                .push(report::message(payload.route(), fold.to.bytes));
            self.operands.push(Some(payload));
        }
        let (mut operands, mut mappings) = (Vec::new(), Vec::new());
        for payload in &self.operands {
            let Some(payload) = payload else {
                operands.extend(fold.own.clone().map(Operand::Local));
                continue;
            };
            let (slot, mapping) = payload.open(fold.to.memory)?;
            operands.push(Operand::Slot(slot, 0));
            mappings.extend(mapping);
        }
        let combining = transfer::combine(&operands, fold.how, &fold.to)?;
        self.transfers
            .push(combining.keeping((std::mem::take(&mut self.operands), mappings)));
        *pending = None;
        Ok(())
    }

    fn step(&mut self, mpi: &Mpi) -> Result<Step> {
        loop {
            if self.has_given {
                let _step = OneStep::begin();
                self.take(mpi)?;
                self.fold(mpi)?;
            }
            let mut failure = None;
            self.transfers.retain_mut(|transfer| {
                !transfer
                    .poll()
                    .unwrap_or_else(|error| failure.replace(error).is_none())
            });
            if let Some(error) = failure {
                return Err(error.into());
            }
            let awaits = self
                .rounds
                .last()
                .is_some_and(|round| !round.takes.is_empty() || round.fold.is_some());
            if self.transfers.is_empty() && !self.has_given {
                self.has_given = true;
            } else if awaits && self.pass.failed.load(Acquire) != 0 {
                return Err(Error::failed(
                    "another rank could not give its part of the collective",
                ));
            } else if awaits || !self.transfers.is_empty() {
                return Ok(if awaits { Step::Waiting } else { Step::Moving });
            } else if self.rounds.pop().is_none() || self.rounds.is_empty() {
                return Ok(Step::Done(Outcome::of(mpi, Ok(()))));
            } else {
                self.give()?;
            }
        }
    }
}

impl Operation for Running {
    fn advance(&mut self, mpi: &'static Mpi) -> Step {
        views::answer_offers(self.comm.board);
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(DRIVE_EVERY) {
            request::drive_mpi(mpi);
        }
        self.step(mpi).unwrap_or_else(|error| {
            self.pass.failed.store(1, Release);
            Step::Done(Outcome::of(mpi, Err(error)))
        })
    }

    fn gains_from_polling(&self) -> bool {
        true
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        // Others may be following what we give, so it must not be abandoned.
        for transfer in self.transfers.drain(..) {
            let _ = transfer.wait();
        }
        self.pass.unfinished.fetch_sub(1, AcqRel);
    }
}
