//! The neighbours of a rank in a process topology (MPI 4.1, section 8.6).

use crate::abi::{Handle, Mpi, Result};
use crate::real;
use smallvec::SmallVec;

pub type Ranks = SmallVec<i32, 8>;

/// The ranks behind the parts of a neighbourhood collective's buffers, in their order.
/// `MPI_PROC_NULL` stands for a part that is neither sent nor received.
///
/// In a Cartesian topology both lists are the same, and what is sent from part `i` arrives in
/// part `i ^ 1`, also where a rank is the neighbour on both sides.
#[derive(Default)]
pub struct Neighbours {
    pub sources: Ranks,
    pub destinations: Ranks,
    pub is_cartesian: bool,
}

impl Neighbours {
    /// Empty for a communicator with no topology, which is MPI's to report.
    pub fn of(mpi: &Mpi, comm: Handle) -> Result<Neighbours> {
        let mut kind = 0i32;
        // SAFETY: a handle and an int output.
        unsafe { real!(Topo_test(comm, &mut kind)) }?;
        let (sources, destinations) = match kind {
            _ if kind == mpi.numbers.cart => both(cartesian(comm)?),
            _ if kind == mpi.numbers.graph => both(graph(comm, mpi.rank(comm)?)?),
            _ if kind == mpi.numbers.dist_graph => distributed_graph(comm)?,
            _ => Default::default(),
        };
        Ok(Neighbours {
            sources,
            destinations,
            is_cartesian: kind == mpi.numbers.cart,
        })
    }
}

fn both(ranks: Ranks) -> (Ranks, Ranks) {
    (ranks.clone(), ranks)
}

fn zeros(count: i32) -> Ranks {
    (0..count).map(|_| 0).collect()
}

fn cartesian(comm: Handle) -> Result<Ranks> {
    let (mut ranks, mut dimensions) = (Ranks::new(), 0i32);
    // SAFETY: a Cartesian communicator and an int output.
    unsafe { real!(Cartdim_get(comm, &mut dimensions)) }?;
    for dimension in 0..dimensions {
        let (mut below, mut above) = (0i32, 0i32);
        // SAFETY: one of its dimensions and two int outputs.
        unsafe { real!(Cart_shift(comm, dimension, 1, &mut below, &mut above)) }?;
        ranks.extend([below, above]);
    }
    Ok(ranks)
}

fn graph(comm: Handle, rank: i32) -> Result<Ranks> {
    let mut count = 0i32;
    // SAFETY: a graph communicator, one of its ranks and an int output.
    unsafe { real!(Graph_neighbors_count(comm, rank, &mut count)) }?;
    let mut ranks = zeros(count);
    // SAFETY: the array holds `count` ints.
    unsafe { real!(Graph_neighbors(comm, rank, count, ranks.as_mut_ptr())) }?;
    Ok(ranks)
}

fn distributed_graph(comm: Handle) -> Result<(Ranks, Ranks)> {
    let (mut ins, mut outs, mut weighted) = (0i32, 0i32, 0i32);
    // SAFETY: a distributed graph communicator and three int outputs.
    unsafe {
        real!(Dist_graph_neighbors_count(
            comm,
            &mut ins,
            &mut outs,
            &mut weighted
        ))
    }?;
    let (mut sources, mut destinations) = (zeros(ins), zeros(outs));
    let mut weights = zeros(ins.max(outs));
    let weights = weights.as_mut_ptr();
    // SAFETY: each array holds at least as many ints as its count says.
    unsafe {
        real!(Dist_graph_neighbors(
            comm,
            ins,
            sources.as_mut_ptr(),
            weights,
            outs,
            destinations.as_mut_ptr(),
            weights
        ))
    }?;
    Ok((sources, destinations))
}
