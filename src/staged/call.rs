//! A call whose buffers MPI cannot have as they are: stage in, call, stage out.

use super::buffer::until_true;
use super::stand_in::{Changes, StandIn};
use super::{Transfers, Use, after_caller};
use crate::abi::{Arg, Call, Mpi, Result};
use crate::cuda::{self, Kind, Memory, Moment, OneStep};
use crate::report::{self, Route, Span};
use crate::route;
use smallvec::SmallVec;
use std::ops::Range;

const EVERYTHING: Range<usize> = 0..usize::MAX;

type Memories = SmallVec<Memory, 2>;

enum Phase {
    /// MPI has the stand-ins.
    Lent,
    Landing(Transfers),
    Landed(Result<()>),
}

pub struct Staged {
    // Declared, and so dropped, before the memory that its transfers use.
    phase: Phase,
    stand_ins: SmallVec<StandIn, 2>,
    changes: Changes,
    /// The device memory that is read or written from the start, and that is written at the end.
    before: Memories,
    after: Memories,
    begun: Moment,
    route: Route,
    bytes: usize,
    span: Option<Span>,
}

fn note(memories: &mut Memories, memory: Memory) {
    if memory.on_device() && !memories.contains(&memory) {
        memories.push(memory);
    }
}

fn after_all(mpi: &'static Mpi, memories: &Memories) -> Result<()> {
    memories
        .iter()
        .try_for_each(|&memory| after_caller(mpi, memory))
}

fn all_done(transfers: &mut Transfers) -> Result<bool> {
    // Each is polled, since a poll may start its next step.
    let mut each = transfers.iter_mut();
    each.try_fold(true, |done, transfer| Ok(transfer.poll()? && done))
}

impl Staged {
    /// Whether the library has anything to do for a buffer in this memory.
    #[inline]
    pub fn concerns(memory: Memory) -> bool {
        memory.on_device() || memory.kind == Kind::Pinned && !route::pinned_is_safe(memory)
    }

    /// With `is_native`, device buffers stay as they are, and only wait for the caller's kernels.
    pub fn new(call: Call, uses: &[Use], is_native: bool) -> Result<Staged> {
        let mut this = Staged {
            phase: Phase::Landed(Ok(())),
            stand_ins: SmallVec::new(),
            changes: Changes::new(),
            before: Memories::new(),
            after: Memories::new(),
            begun: Moment::now(),
            route: if is_native {
                Route::Native
            } else {
                Route::Staged
            },
            bytes: 0,
            span: None,
        };
        for usage in uses.iter().filter(|usage| Self::concerns(usage.memory)) {
            if is_native && usage.memory.on_device() {
                note(&mut this.before, usage.memory);
                this.bytes += usage.parts.packed_bytes();
                continue;
            }
            let stand_in = StandIn::new(call, usage, &mut this.changes)?;
            for piece in stand_in.pieces() {
                if piece.is_read {
                    note(&mut this.before, piece.region.memory);
                    this.bytes += piece.region.bytes;
                }
                if piece.is_written {
                    note(&mut this.after, piece.region.memory);
                    this.bytes += piece.region.bytes;
                }
            }
            this.stand_ins.push(stand_in);
        }
        Ok(this)
    }

    /// The arguments that the real call gets in place of the application's.
    pub fn changes(&self) -> &[(Arg, usize)] {
        &self.changes
    }

    pub fn has_stand_ins(&self) -> bool {
        !self.stand_ins.is_empty()
    }

    /// Whether there is anything to land.
    pub fn delivers(&self) -> bool {
        let mut pieces = self.stand_ins.iter().flat_map(StandIn::pieces);
        pieces.any(|piece| piece.is_written)
    }

    /// What MPI is given for the first buffer that has a stand-in.
    pub fn first_address(&self) -> Option<usize> {
        self.changes.first().map(|&(_, address)| address)
    }

    /// Begins a round of the operation, and counts it.
    fn begin(&mut self) {
        self.phase = Phase::Lent;
        self.begun = Moment::now();
        self.span = Some(report::message(self.route, self.bytes));
    }

    /// Begins a round, and returns once MPI may read the buffers.
    pub fn fill(&mut self, mpi: &'static Mpi) -> Result<()> {
        self.begin();
        self.fill_partitions(mpi, std::iter::once(EVERYTHING))
    }

    /// Begins a round in which each partition is filled or landed by a later call.
    pub fn begin_partitioned(&mut self, mpi: &'static Mpi) -> Result<()> {
        self.begin();
        self.stand_ins.iter_mut().for_each(StandIn::expect_all);
        match self.route {
            Route::Native => after_all(mpi, &self.before),
            _ => Ok(()),
        }
    }

    pub fn fill_partitions(
        &mut self,
        mpi: &'static Mpi,
        partitions: impl Iterator<Item = Range<usize>>,
    ) -> Result<()> {
        after_all(mpi, &self.before)?;
        let mut transfers = Transfers::new();
        for partitions in partitions {
            for stand_in in &mut self.stand_ins {
                stand_in.fill(partitions.clone(), &mut transfers)?;
            }
        }
        until_true(mpi, || all_done(&mut transfers))
    }

    /// Lands partitions that have arrived, unless that has been done in this round.
    pub fn land_partitions(&mut self, mpi: &'static Mpi, partitions: Range<usize>) -> Result<()> {
        if !matches!(self.phase, Phase::Lent) {
            return self.land(mpi);
        }
        after_all(mpi, &self.after)?;
        let mut transfers = Transfers::new();
        for stand_in in &mut self.stand_ins {
            stand_in.land_early(partitions.clone(), &mut transfers)?;
        }
        until_true(mpi, || all_done(&mut transfers))
    }

    /// Once MPI is done with the stand-ins: true when the application's buffers hold the results.
    /// It may be called again after that.
    pub fn poll_landing(&mut self) -> Result<bool> {
        let outcome = match self.advance_landing() {
            Ok(false) => return Ok(false),
            ended => ended.map(drop),
        };
        self.phase = Phase::Landed(outcome.clone());
        self.span = None;
        outcome.map(|()| true)
    }

    fn advance_landing(&mut self) -> Result<bool> {
        if matches!(self.phase, Phase::Lent) {
            let _step = OneStep::begin();
            for &memory in &self.after {
                if !cuda::caller_idle(memory, self.begun)? {
                    return Ok(false);
                }
            }
            let mut transfers = Transfers::new();
            for stand_in in &mut self.stand_ins {
                stand_in.land(&mut transfers)?;
            }
            self.phase = Phase::Landing(transfers);
        }
        match &mut self.phase {
            Phase::Lent => Ok(false),
            Phase::Landing(transfers) => all_done(transfers),
            Phase::Landed(outcome) => outcome.clone().map(|()| true),
        }
    }

    pub fn land(&mut self, mpi: &'static Mpi) -> Result<()> {
        until_true(mpi, || self.poll_landing())
    }
}
