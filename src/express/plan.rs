//! Collectives on one node: which payloads each rank gives and takes.

use super::ballot::{Voter, Wish};
use super::choice;
use super::comm::Comm;
use super::rounds::{Fold, Ranks, Round, Running};
use crate::abi::{Error, Form, Handle, Message, Mpi, Result};
use crate::collective::{Buffers, Collective, Pattern};
use crate::cuda::Memory;
use crate::layout::{self, Region};
use crate::parts::{self, Parts};
use crate::transfer::{Element, Op, Reduction};
use crate::{job, request, staged};

/// Starts the collective if its ranks agree on the express route. Every blocking and nonblocking
/// collective has to come here, whatever its memory, since the ranks count them.
#[inline]
pub fn collective(
    mpi: &'static Mpi,
    call: &Collective,
    form: Form,
    has_device_buffer: bool,
) -> Result<Option<Running>> {
    let Some(comm) = Comm::of(call.comm).filter(|comm| comm.is_on_node()) else {
        return Ok(None);
    };
    let enrol = || Voter::enrol(comm.board, comm.id, comm.rank as usize, comm.size as usize);
    let Some(voter) = comm.voter.get_or_init(enrol) else {
        return Ok(None);
    };
    let planner = || Planner::new(mpi, call, &comm, form);
    let own_plan = has_device_buffer
        .then(|| planner().and_then(Planner::checked).ok())
        .flatten();
    let wish = own_plan.as_ref().map_or(Wish::No, |plan| plan.wish);
    let Some(number) = voter.arrive(wish) else {
        return Ok(None);
    };
    if !request::wait_until(mpi, || voter.decide(number, wish)) {
        return Ok(None);
    }
    let plan = own_plan.map_or_else(|| planner()?.plan(), Ok);
    let rounds = plan.and_then(|plan| plan.ready(mpi, &comm));
    let given = rounds.iter().flatten().flat_map(|round| &round.gives);
    let lead = choice::lead(given.map(|(from, _)| from.bytes).sum());
    request::wait_until(mpi, || {
        voter
            .may_start(number, form == Form::Blocking, lead)
            .then_some(())
    });
    let pass = voter.pass(number);
    Running::start(comm, pass, number, rounds).map(Some)
}

struct Plan {
    wish: Wish,
    rounds: Vec<Round>,
    /// Of the send and the receive buffer.
    memories: [Memory; 2],
}

impl Plan {
    fn ready(self, mpi: &'static Mpi, comm: &Comm) -> Result<Vec<Round>> {
        let [sent, received] = self.memories;
        if sent.on_device() || received.on_device() {
            job::admit_device_buffer(mpi);
        }
        if self
            .rounds
            .iter()
            .any(|round| !round.takes.is_empty() || round.fold.is_some())
        {
            comm.expect(received);
        }
        staged::after_caller(mpi, sent)?;
        if received != sent {
            staged::after_caller(mpi, received)?;
        }
        Ok(self.rounds)
    }
}

struct Planner<'a> {
    mpi: &'static Mpi,
    call: &'a Collective<'a>,
    buffers: Buffers,
    rank: i32,
    size: i32,
    blocks: bool,
}

fn unsuited() -> Error {
    Error::failed("the ranks' arguments to a collective do not agree")
}

impl<'a> Planner<'a> {
    fn new(mpi: &'static Mpi, call: &'a Collective, comm: &Comm, form: Form) -> Result<Self> {
        let (rank, size, blocks) = (comm.rank, comm.size, form == Form::Blocking);
        if call.root.is_some_and(|root| !(0..size).contains(&root)) {
            return Err(unsuited());
        }
        Ok(Self {
            mpi,
            call,
            buffers: call.buffers()?,
            rank,
            size,
            blocks,
        })
    }

    /// Leaves to MPI what it may have to report, and where MPIs differ.
    fn checked(self) -> Result<Plan> {
        let neighbours = &self.buffers.neighbours;
        let linked = || neighbours.sources.iter().filter(|&&rank| rank >= 0);
        let meets_twice = neighbours.is_cartesian
            && linked().any(|rank| linked().filter(|&other| other == rank).count() > 1);
        let (sent, received) = (self.buffers.sends.get(0), self.buffers.receives.get(0));
        let aliased = !self.buffers.in_place
            && sent
                .zip(received)
                .is_some_and(|(a, b)| a.address == b.address && a.address != 0);
        if meets_twice || aliased {
            return Err(unsuited());
        }
        self.plan()
    }

    fn region(&self, message: Message) -> Result<Region> {
        let memory = parts::locate(self.mpi, message);
        layout::describe(
            self.mpi,
            message.address,
            message.count,
            message.datatype,
            memory,
        )
    }

    fn part(&self, parts: Parts, index: i32) -> Result<Region> {
        self.region(parts.get(index as usize).ok_or_else(unsuited)?)
    }

    fn regions(&self, parts: Parts) -> Result<Vec<Region>> {
        parts.iter().map(|message| self.region(message)).collect()
    }

    fn others(&self) -> impl Iterator<Item = i32> + use<> {
        // Starting after this rank spreads the first payloads over all readers.
        (self.rank + 1..self.size).chain(0..self.rank)
    }

    fn plan(self) -> Result<Plan> {
        let Buffers {
            sends, receives, ..
        } = self.buffers;
        let memories = [sends, receives].map(|parts| parts.memory(|_| true));
        let eager = if self.blocks {
            Wish::Yes
        } else {
            Wish::IfReady
        };
        let Some(op) = self.call.op else {
            let round = self.movement()?;
            let given = round.gives.iter().map(|(from, _)| from);
            let parts = given.chain(round.takes.iter().map(|(_, to)| to));
            return Ok(Plan {
                wish: if choice::is_many_small(parts) {
                    Wish::No
                } else {
                    eager
                },
                rounds: vec![round],
                memories,
            });
        };
        let datatype = sends.get(0).ok_or_else(unsuited)?.datatype;
        let how = reduction(self.mpi, op, datatype).ok_or_else(unsuited)?;
        // A minimum of zeros or NaNs depends on the order even between two ranks.
        let commutes = self.size == 2 && matches!(how.op, Op::Sum | Op::Prod);
        let wish = match how.element.is_float() && !commutes {
            false => eager,
            true if self.blocks => Wish::IfUnanimous,
            true => Wish::No,
        };
        Ok(Plan {
            wish,
            rounds: self.reduction(how)?,
            memories,
        })
    }

    /// This rank's own part.
    fn keep(&self, round: &mut Round, from: Region, to: Region) -> Result<()> {
        if self.buffers.in_place {
            return Ok(());
        }
        if from.bytes > to.bytes {
            return Err(Error::Class(self.mpi.numbers.err_truncate));
        }
        if choice::keeps_through_arena(&from) {
            round.takes.push((self.rank, to));
            round.gives.push((from, Ranks::from([self.rank])));
        } else if from.bytes > 0 {
            let to = to.truncated(from.bytes);
            round.copy = Some((from, to));
        }
        Ok(())
    }

    fn movement(&self) -> Result<Round> {
        let Buffers {
            sends,
            receives,
            neighbours,
            in_place,
            ..
        } = &self.buffers;
        let (mut sent, mut received) = (self.regions(*sends)?, self.regions(*receives)?);
        let (own, root) = (self.rank as usize, self.call.root.unwrap_or(0));
        let to = |rank: i32| Ranks::from([rank]);
        let at =
            |regions: &[Region], index: usize| regions.get(index).cloned().ok_or_else(unsuited);
        let from_each = |received: &[Region]| -> Result<Vec<_>> {
            self.others()
                .map(|rank| Ok((rank, at(received, rank as usize)?)))
                .collect()
        };
        let to_each = |sent: &[Region]| -> Result<Vec<_>> {
            self.others()
                .map(|rank| Ok((at(sent, rank as usize)?, to(rank))))
                .collect()
        };
        let mut round = Round::default();
        match self.call.pattern {
            Pattern::Bcast if self.rank == root => {
                round.gives.push((at(&sent, 0)?, self.others().collect()))
            }
            Pattern::Bcast | Pattern::Scatter if self.rank != root => {
                round.takes.push((root, at(&received, 0)?))
            }
            Pattern::Gather if self.rank != root => round.gives.push((at(&sent, 0)?, to(root))),
            Pattern::Scatter => {
                round.gives = to_each(&sent)?;
                self.keep(&mut round, at(&sent, own)?, at(&received, 0)?)?;
            }
            Pattern::Gather | Pattern::Allgather => {
                if self.call.pattern == Pattern::Allgather {
                    round.gives.push((at(&sent, 0)?, self.others().collect()));
                }
                round.takes = from_each(&received)?;
                self.keep(&mut round, at(&sent, 0)?, at(&received, own)?)?;
            }
            Pattern::Alltoall => {
                (round.gives, round.takes, round.in_place) =
                    (to_each(&sent)?, from_each(&received)?, *in_place);
                self.keep(&mut round, at(&sent, own)?, at(&received, own)?)?;
            }
            pattern => {
                let destinations = neighbours.destinations.iter().copied();
                if pattern == Pattern::NeighbourAllgather {
                    round.gives.push((
                        at(&sent, 0)?,
                        destinations.filter(|&rank| rank >= 0).collect(),
                    ));
                } else {
                    let linked = sent
                        .drain(..)
                        .zip(destinations)
                        .filter(|&(_, rank)| rank >= 0);
                    round.gives = linked.map(|(from, rank)| (from, to(rank))).collect();
                }
                let sources = neighbours.sources.iter().copied();
                round.takes = sources
                    .zip(received.drain(..))
                    .filter(|&(rank, _)| rank >= 0)
                    .collect();
            }
        }
        Ok(round)
    }

    fn reduction(&self, how: Reduction) -> Result<Vec<Round>> {
        let Buffers {
            sends,
            receives,
            in_place,
            ..
        } = self.buffers;
        let (rank, size) = (self.rank, self.size);
        let result = (!receives.is_empty())
            .then(|| self.part(receives, 0))
            .transpose()?;
        if self.call.pattern == Pattern::ReduceScatter {
            let to = result.ok_or_else(unsuited)?;
            return Ok(vec![self.reduce_scatter(
                self.regions(sends)?,
                how,
                to,
                in_place,
            )?]);
        }
        let input = self.part(sends, 0)?;
        let (mut readers, ranks): (Ranks, Ranks) = match (self.call.pattern, self.call.root) {
            (_, Some(root)) => (
                self.others().filter(|&other| other == root).collect(),
                (0..size).collect(),
            ),
            (Pattern::Scan, _) => ((rank + 1..size).collect(), (0..=rank).collect()),
            (Pattern::Exscan, _) => ((rank + 1..size).collect(), (0..rank).collect()),
            _ if self.blocks && choice::reduces_in_slices(input.bytes, size as usize) => {
                return self.allreduce_in_slices(&input, how, &result.ok_or_else(unsuited)?);
            }
            _ => (self.others().collect(), (0..size).collect()),
        };
        // The CPU finds this rank's part in the arena like the others, which saves a copy.
        let on_cpu = choice::reduces_on_cpu(&input);
        if on_cpu && result.is_some() && ranks.contains(&rank) {
            readers.push(rank);
        }
        let own = (!on_cpu).then(|| input.clone());
        let fold = result.map(|to| Fold {
            ranks,
            own,
            how,
            to,
        });
        Ok(vec![Round {
            gives: vec![(input, readers)],
            fold,
            for_kernels: !on_cpu,
            ..Round::default()
        }])
    }

    /// `overlaps` if `to` may lie across this rank's slice.
    fn reduce_scatter(
        &self,
        slices: Vec<Region>,
        how: Reduction,
        to: Region,
        overlaps: bool,
    ) -> Result<Round> {
        let own = slices.get(self.rank as usize).ok_or_else(unsuited)?;
        let on_cpu = choice::reduces_on_cpu(own);
        let own = (!on_cpu && (!overlaps || own.address == to.address)).then(|| own.clone());
        let given = |&(_, rank): &(Region, i32)| rank != self.rank || own.is_none();
        let gives = slices
            .into_iter()
            .zip(0..)
            .filter(given)
            .map(|(slice, rank)| (slice, Ranks::from([rank])));
        let gives = gives.collect();
        Ok(Round {
            gives,
            fold: Some(Fold {
                ranks: (0..self.size).collect(),
                own,
                how,
                to,
            }),
            for_kernels: !on_cpu,
            ..Round::default()
        })
    }

    /// Each rank combines one slice and hands it round, in the same order as it would the whole.
    fn allreduce_in_slices(
        &self,
        input: &Region,
        how: Reduction,
        result: &Region,
    ) -> Result<Vec<Round>> {
        let length = input
            .bytes
            .div_ceil(self.size as usize)
            .next_multiple_of(4096);
        let edge = |rank: i32| input.bytes.min(rank as usize * length);
        let slice = |whole: &Region, rank| whole.slice(edge(rank)..edge(rank + 1));
        let slices = (0..self.size).map(|rank| slice(input, rank)).collect();
        let second = Round {
            gives: vec![(slice(result, self.rank), self.others().collect())],
            takes: self
                .others()
                .map(|rank| (rank, slice(result, rank)))
                .collect(),
            ..Round::default()
        };
        Ok(vec![
            self.reduce_scatter(slices, how, slice(result, self.rank), false)?,
            second,
        ])
    }
}

/// A predefined operation on a type that the standard allows it for and that the kernels know.
fn reduction(mpi: &Mpi, op: Handle, datatype: Handle) -> Option<Reduction> {
    use Element::*;
    let h = &mpi.handles;
    #[rustfmt::skip]
    let ops = [
        (h.sum, Op::Sum), (h.prod, Op::Prod), (h.min, Op::Min), (h.max, Op::Max),
        (h.land, Op::Land), (h.lor, Op::Lor), (h.lxor, Op::Lxor),
        (h.band, Op::Band), (h.bor, Op::Bor), (h.bxor, Op::Bxor),
    ];
    let op = ops.into_iter().find(|&(handle, _)| handle == op)?.1;
    let is = |handles: &[Handle]| handles.contains(&datatype);
    let by_size = |elements: &[Element], parts| {
        let size = layout::size(mpi, datatype)?;
        elements
            .iter()
            .copied()
            .find(|element| element.bytes() * parts == size)
    };
    let is_logical = matches!(op, Op::Land | Op::Lor | Op::Lxor);
    let element = if is(&[
        h.double,
        h.float,
        h.double_precision,
        h.real,
        h.real4,
        h.real8,
    ]) {
        by_size(&[F32, F64], 1)
    } else if is(&[
        h.int,
        h.long,
        h.long_long_int,
        h.short,
        h.signed_char,
        h.int8_t,
        h.int16_t,
        h.int32_t,
        h.int64_t,
    ]) || is(&[h.integer, h.integer4, h.integer8]) && !is_logical
    {
        by_size(&[I8, I16, I32, I64], 1)
    } else if is(&[
        h.unsigned,
        h.unsigned_long,
        h.unsigned_long_long,
        h.unsigned_short,
        h.unsigned_char,
    ]) || is(&[h.uint8_t, h.uint16_t, h.uint32_t, h.uint64_t])
    {
        by_size(&[U8, U16, U32, U64], 1)
    } else if is(&[
        h.c_double_complex,
        h.c_float_complex,
        h.double_complex,
        h.complex,
    ]) && op == Op::Sum
    {
        by_size(&[F32, F64], 2)
    } else {
        None
    };
    Reduction::new(op, element?)
}
