//! Probes of collectives. Each also runs with host memory on the odd ranks, which is how a rank
//! that stages takes part.

use std::ffi::c_int;

use anyhow::Result;
use mpistage::abi::{Handle, Symbol, Word};
use mpistage::report::size;

use super::cuda::{Buffer, DEVICE, Place};
use super::team::{BLANK, created, explain, mpi, pattern};
use super::{Outcome, Team};

const LARGEST: usize = 1 << 17;

/// One size, on one pair of buffers.
struct Trial<'a> {
    team: &'a Team<'a>,
    outgoing: Buffer<'a>,
    incoming: Buffer<'a>,
    count: usize,
    label: String,
    nonblocking: bool,
}

/// Runs the blocking or the nonblocking form, and compares the receive buffer with `$wanted`.
macro_rules! check {
    ($trial:expr, $blocking:ident / $nonblocking:ident ($($argument:expr),*) => $wanted:expr) => {{
        static FORMS: [Symbol; 2] = [
            Symbol::new(concat!("PMPI_", stringify!($blocking), "\0")),
            Symbol::new(concat!("PMPI_", stringify!($nonblocking), "\0")),
        ];
        $trial.check(&FORMS, vec![$($argument.word()),*], &$wanted)?
    }};
}

impl Trial<'_> {
    fn check<T>(&self, forms: &[Symbol; 2], mut words: Vec<usize>, wanted: &[T]) -> Outcome
    where
        T: Copy + Default + PartialEq,
    {
        let function = &forms[usize::from(self.nonblocking)];
        self.team
            .step(format_args!("{}, {}", function.name(), self.label))?;
        let request = created(self.team.mpi, |request| {
            words.push(request.word());
            // SAFETY: the arguments are the standard's. The blocking form ignores the last.
            unsafe { function.call(&words) }.map_err(explain)
        })?;
        if self.nonblocking {
            self.team.wait(&[request])?;
        }
        if !wanted.is_empty() {
            self.incoming.expect(wanted)?;
        }
        self.incoming.write(&vec![BLANK; self.room()])
    }

    /// In ints.
    fn room(&self) -> usize {
        self.count * self.team.size as usize
    }

    /// Fills this rank's send buffer, and gives every rank's.
    fn contributions(&self) -> Result<Vec<Vec<i32>>> {
        let seed = self.team.seed();
        let ranks = 0..self.team.size as u32;
        let all = Vec::from_iter(ranks.map(|rank| pattern(seed + rank, self.room())));
        self.outgoing.write(&all[self.team.rank as usize])?;
        self.incoming.write(&vec![BLANK; self.room()])?;
        Ok(all)
    }

    /// Counts and displacements of equal parts, the latter in steps of `unit` for each int.
    fn parts(&self, unit: usize) -> (Vec<i32>, Vec<i32>) {
        let part = |rank| (self.count as i32, rank * (self.count * unit) as i32);
        (0..self.team.size.max(2)).map(part).unzip()
    }
}

fn trials(team: &Team, nonblocking: bool, work: impl Fn(&Trial) -> Outcome) -> Outcome {
    let mixed = [DEVICE, Place::Host][team.rank as usize % 2];
    let mut cases = Vec::new();
    for &kind in team.kinds {
        cases.push((Place::On(kind), format!("{kind} memory")));
    }
    cases.push((mixed, "device and host memory".into()));
    for (place, name) in cases {
        let bytes = 4 * LARGEST * team.size as usize;
        let outgoing = team.gpu.buffer(place, bytes)?;
        let incoming = team.gpu.buffer(place, bytes)?;
        for count in [4, LARGEST] {
            let label = format!("{} in {name}", size(4 * count));
            work(&Trial {
                team,
                outgoing,
                incoming,
                count,
                label,
                nonblocking,
            })?;
        }
    }
    Ok(())
}

pub fn blocking_moves(team: &Team) -> Outcome {
    trials(team, false, moves)
}

pub fn nonblocking_moves(team: &Team) -> Outcome {
    trials(team, true, moves)
}

pub fn blocking_reductions(team: &Team) -> Outcome {
    trials(team, false, predefined_reductions)
}

pub fn nonblocking_reductions(team: &Team) -> Outcome {
    trials(team, true, predefined_reductions)
}

pub fn user_reductions(team: &Team) -> Outcome {
    unsafe extern "C" fn add(from: *const i32, to: *mut i32, count: *const c_int, _: usize) {
        // SAFETY: MPI must pass `count` ints that the CPU can reach. Finding out is the probe.
        unsafe { (0..*count as usize).for_each(|index| *to.add(index) += *from.add(index)) }
    }
    let op = created(team.mpi, |out| mpi!(Op_create(add as *const (), true, out)))?;
    trials(team, false, |trial| sums(trial, op))?;
    trials(team, true, |trial| sums(trial, op))
}

fn moves(trial: &Trial) -> Outcome {
    let Trial { team, count, .. } = *trial;
    let (from, to) = (trial.outgoing.address, trial.incoming.address);
    let (comm, int, rank) = (team.comm, team.int(), team.rank as usize);
    let in_place = team.mpi.numbers.in_place;
    let all = trial.contributions()?;
    let part = |owner: usize, index: usize| &all[owner][index * count..][..count];
    let column = |index| Vec::from_iter((0..all.len()).map(|owner| part(owner, index))).concat();
    let (firsts, own) = (column(0), column(rank));
    let at_root = if rank == 0 { &firsts[..] } else { &[] };
    let ((counts, offsets), (_, bytes)) = (trial.parts(1), trial.parts(4));
    let (counts, offsets, bytes) = (counts.as_ptr(), offsets.as_ptr(), bytes.as_ptr());
    let mut types = team.mpi.handle_array(all.len());
    (0..all.len()).for_each(|index| types.set(index, int));
    let types = types.address();

    let (buffer, spread) = if rank == 0 {
        (from, &[][..])
    } else {
        (to, part(0, 0))
    };
    check!(trial, Bcast / Ibcast(buffer, count, int, 0, comm) => spread);
    check!(trial, Gather / Igather(from, count, int, to, count, int, 0, comm) => at_root);
    check!(trial, Gatherv / Igatherv(from, count, int, to, counts, offsets, int, 0, comm) => at_root);
    check!(trial, Scatter / Iscatter(from, count, int, to, count, int, 0, comm) => part(0, rank));
    check!(trial, Scatterv / Iscatterv(from, counts, offsets, int, to, count, int, 0, comm)
        => part(0, rank));
    check!(trial, Allgather / Iallgather(from, count, int, to, count, int, comm) => firsts);
    check!(trial, Allgatherv / Iallgatherv(from, count, int, to, counts, offsets, int, comm) => firsts);
    check!(trial, Alltoall / Ialltoall(from, count, int, to, count, int, comm) => own);
    check!(trial, Alltoallv / Ialltoallv(from, counts, offsets, int, to, counts, offsets, int, comm)
        => own);
    check!(trial, Alltoallw / Ialltoallw(from, counts, bytes, types, to, counts, bytes, types, comm)
        => own);
    trial.incoming.skip(4 * count * rank).write(part(rank, 0))?;
    check!(trial, Allgather / Iallgather(in_place, count, int, to, count, int, comm) => firsts);
    trial.incoming.write(&all[rank])?;
    check!(trial, Alltoall / Ialltoall(in_place, count, int, to, count, int, comm) => own);

    // A ring in which each rank hears from the one before it.
    let [before, after] = [team.size - 1, 1].map(|step| [(team.rank + step) % team.size]);
    let (sources, targets, info) = (before.as_ptr(), after.as_ptr(), team.mpi.handles.info_null);
    let ring = created(team.mpi, |out| {
        mpi!(Dist_graph_create_adjacent(
            comm, 1, sources, counts, 1, targets, counts, info, 0, out
        ))
    })?;
    let heard = part(before[0] as usize, 0);
    check!(trial, Neighbor_allgather / Ineighbor_allgather(from, count, int, to, count, int, ring)
        => heard);
    check!(trial, Neighbor_allgatherv / Ineighbor_allgatherv(
        from, count, int, to, counts, offsets, int, ring) => heard);
    check!(trial, Neighbor_alltoall / Ineighbor_alltoall(from, count, int, to, count, int, ring)
        => heard);
    let start = &0usize as *const usize;
    check!(trial, Neighbor_alltoallw / Ineighbor_alltoallw(
        from, counts, start, types, to, counts, start, types, ring) => heard);
    check!(trial, Neighbor_alltoallv / Ineighbor_alltoallv(
        from, counts, offsets, int, to, counts, offsets, int, ring) => heard);
    Ok(())
}

fn predefined_reductions(trial: &Trial) -> Outcome {
    let Trial { team, count, .. } = *trial;
    let (from, to) = (trial.outgoing.address, trial.incoming.address);
    let (handles, ranks) = (&team.mpi.handles, f64::from(team.size));
    sums(trial, handles.sum)?;
    let scaled = |factor: f64| Vec::from_iter((0..count / 2).map(|index| factor * index as f64));
    trial.outgoing.write(&scaled(f64::from(team.rank + 1)))?;
    for (op, factor) in [
        (handles.sum, ranks * (ranks + 1.0) / 2.0),
        (handles.max, ranks),
    ] {
        check!(trial, Allreduce / Iallreduce(from, to, count / 2, handles.double, op, team.comm)
            => scaled(factor));
    }
    Ok(())
}

/// Every reduction, with an operation that adds ints.
fn sums(trial: &Trial, op: Handle) -> Outcome {
    let Trial { team, count, .. } = *trial;
    let (from, to) = (trial.outgoing.address, trial.incoming.address);
    let (comm, int, rank) = (team.comm, team.int(), team.rank as usize);
    let all = trial.contributions()?;
    let sum = |terms: &[Vec<i32>], part: usize| {
        let places = (part * count..).take(if terms.is_empty() { 0 } else { count });
        Vec::from_iter(places.map(|at| terms.iter().map(|term| term[at]).sum::<i32>()))
    };
    let (total, own, (counts, _)) = (sum(&all, 0), sum(&all, rank), trial.parts(1));
    let at_root = if rank == 0 { &total[..] } else { &[] };

    check!(trial, Allreduce / Iallreduce(from, to, count, int, op, comm) => total);
    trial.incoming.write(&all[rank])?;
    check!(trial, Allreduce / Iallreduce(team.mpi.numbers.in_place, to, count, int, op, comm) => total);
    check!(trial, Reduce / Ireduce(from, to, count, int, op, 0, comm) => at_root);
    check!(trial, Reduce_scatter_block / Ireduce_scatter_block(from, to, count, int, op, comm) => own);
    check!(trial, Reduce_scatter / Ireduce_scatter(from, to, counts.as_ptr(), int, op, comm) => own);
    check!(trial, Scan / Iscan(from, to, count, int, op, comm) => sum(&all[..=rank], 0));
    check!(trial, Exscan / Iexscan(from, to, count, int, op, comm) => sum(&all[..rank], 0));
    if !trial.nonblocking {
        trial.incoming.write(&all[0])?;
        let wanted = sum(&[all[0].clone(), all[rank].clone()], 0);
        check!(trial, Reduce_local / Reduce_local(from, to, count, int, op) => wanted);
    }
    Ok(())
}
