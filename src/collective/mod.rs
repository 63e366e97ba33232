//! A collective call in terms that do not depend on its form or its route (MPI 4.1, chapter 6).

mod neighbours;

pub use neighbours::Neighbours;

use crate::abi::{Arg, Call, Handle, Result, Scope};
use crate::parts::{Buffer, Parts};
use crate::real;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    Bcast,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
    NeighbourAllgather,
    NeighbourAlltoall,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
}

/// What the table says of a collective.
#[derive(Clone, Copy)]
pub struct Description {
    pub pattern: Pattern,
    pub send: Buffer,
    pub receive: Buffer,
    root: Option<Arg>,
    op: Option<Arg>,
}

impl Pattern {
    pub const fn of(self, send: Buffer, receive: Buffer) -> Description {
        Description {
            pattern: self,
            send,
            receive,
            root: None,
            op: None,
        }
    }
}

impl Description {
    pub const fn rooted(mut self, root: Arg) -> Self {
        self.root = Some(root);
        self
    }

    pub const fn with(mut self, op: Arg) -> Self {
        self.op = Some(op);
        self
    }
}

/// Making one asks nothing of MPI, and checks no argument.
#[derive(Clone, Copy)]
pub struct Collective<'a> {
    pub comm: Handle,
    pub pattern: Pattern,
    pub root: Option<i32>,
    pub op: Option<Handle>,
    call: Call<'a>,
    description: &'a Description,
}

/// The buffers that are significant on this rank. One that is not has no parts.
///
/// | Pattern | `sends` | `receives` |
/// |---|---|---|
/// | Bcast | one at the root | one elsewhere |
/// | Gather | one | per peer at the root |
/// | Scatter | per peer at the root | one |
/// | Allgather | one | per peer |
/// | Alltoall | per peer | per peer |
/// | NeighbourAllgather | one | per source |
/// | NeighbourAlltoall | per destination | per source |
/// | Reduce | one | one at the root |
/// | Allreduce, Scan | one | one |
/// | Exscan | one | one, but none on rank 0 |
/// | ReduceScatter | per rank of the local group | one |
pub struct Buffers {
    /// With `MPI_IN_PLACE`, the side that it stands for names its parts in the other buffer.
    pub sends: Parts,
    pub receives: Parts,
    pub in_place: bool,
    pub rank: usize,
    /// Empty but for the neighbourhood patterns.
    pub neighbours: Neighbours,
}

impl<'a> Collective<'a> {
    #[inline]
    pub fn new(call: Call<'a>, description: &'a Description) -> Self {
        let Scope::Comm(comm) = call.scope() else {
            unreachable!("every collective has a communicator")
        };
        Self {
            comm,
            pattern: description.pattern,
            root: description.root.map(|root| call.int(root)),
            op: description.op.map(|op| call.handle(op)),
            call,
            description,
        }
    }

    /// It takes a few cheap questions to MPI, and none to CUDA.
    #[inline]
    pub fn buffers(&self) -> Result<Buffers> {
        use Pattern::*;
        let (call, mpi, comm) = (self.call, self.call.mpi, self.comm);
        let Description { send, receive, .. } = *self.description;
        if comm == mpi.handles.comm_null {
            return Err(crate::abi::Error::Class(mpi.numbers.err_comm));
        }
        let (is_inter, rank, size) = (mpi.is_inter(comm)?, mpi.rank(comm)?, mpi.size(comm)?);
        let mut peers = size;
        if is_inter {
            // SAFETY: an intercommunicator and an int output.
            unsafe { real!(Comm_remote_size(comm, &mut peers)) }?;
        }
        let is_root = self.root == Some(if is_inter { mpi.numbers.root } else { rank });
        // In an intercommunicator, the root's group neither gives nor gets a part.
        let has_part = !is_inter || self.root.is_some_and(|root| root >= 0);
        let neighbours = match self.pattern {
            NeighbourAllgather | NeighbourAlltoall => Neighbours::of(mpi, comm)?,
            _ => Neighbours::default(),
        };
        let (rank, size, peers) = (rank as usize, size as usize, peers as usize);
        let (at_root, own) = (usize::from(is_root), usize::from(has_part));
        let (sent, received) = match self.pattern {
            Bcast => (at_root, usize::from(has_part && !is_root)),
            Gather => (own, at_root * peers),
            Scatter => (at_root * peers, own),
            Allgather => (1, peers),
            Alltoall => (peers, peers),
            NeighbourAllgather => (1, neighbours.sources.len()),
            NeighbourAlltoall => (neighbours.destinations.len(), neighbours.sources.len()),
            Reduce => (own, at_root),
            Allreduce | Scan => (1, 1),
            Exscan => (1, usize::from(rank > 0)),
            ReduceScatter => (size, size),
        };
        let marked = match self.pattern {
            Bcast | NeighbourAllgather | NeighbourAlltoall => None,
            Gather | Reduce => is_root.then_some(send),
            Scatter => is_root.then_some(receive),
            _ => Some(send),
        };
        let is_marked =
            |buffer: Buffer| call.word(buffer.pointer()) == mpi.numbers.in_place as usize;
        let in_place = !is_inter && marked.is_some_and(is_marked);
        let sends = || Parts::new(call, send, sent);
        let receives = || Parts::new(call, receive, received);
        let (sends, mut receives) = match self.pattern {
            _ if !in_place => (sends(), receives()),
            Scatter => (sends(), sends().only(rank)),
            Gather | Allgather => (receives().only(rank), receives()),
            _ => (Parts::new(call, receive, sent), receives()),
        };
        if self.pattern == ReduceScatter {
            receives = receives.only(rank).at(call, receive.pointer());
        }
        Ok(Buffers {
            sends,
            receives,
            in_place,
            rank,
            neighbours,
        })
    }
}
