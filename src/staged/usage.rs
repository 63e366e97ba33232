//! What a call does with one of its buffers.

use crate::abi::Message;
use crate::cuda::Memory;
use crate::parts::Parts;

/// Some of a buffer's parts.
#[derive(Clone, Copy)]
pub enum Which<'a> {
    None,
    All,
    Only(usize),
    AllBut(usize),
    /// Those whose rank in the list is not `MPI_PROC_NULL`, which is negative in every ABI.
    Linked(&'a [i32]),
}

impl Which<'_> {
    #[inline]
    pub fn has(self, index: usize) -> bool {
        match self {
            Self::None => false,
            Self::All => true,
            Self::Only(only) => index == only,
            Self::AllBut(other) => index != other,
            Self::Linked(ranks) => ranks[index] >= 0,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Use<'a> {
    pub parts: Parts,
    pub memory: Memory,
    pub reads: Which<'a>,
    pub writes: Which<'a>,
    /// What the call also writes inside the parts. It needs `keeps_layout`.
    pub result: Option<Message>,
    /// An operation is applied to it, which needs the application's own datatype.
    pub keeps_layout: bool,
    /// Its parts are moved one at a time.
    pub is_partitioned: bool,
    /// It is one of so many that a pool block for each would waste memory.
    pub is_one_of_many: bool,
}

impl<'a> Use<'a> {
    #[inline]
    pub fn new(parts: Parts, reads: Which<'a>, writes: Which<'a>) -> Self {
        Self {
            memory: parts.memory(|index| reads.has(index) || writes.has(index)),
            parts,
            reads,
            writes,
            result: None,
            keeps_layout: false,
            is_partitioned: false,
            is_one_of_many: false,
        }
    }

    #[inline]
    pub fn read(parts: Parts) -> Self {
        Self::new(parts, Which::All, Which::None)
    }

    #[inline]
    pub fn written(parts: Parts) -> Self {
        Self::new(parts, Which::None, Which::All)
    }

    #[inline]
    pub fn updated(parts: Parts) -> Self {
        Self::new(parts, Which::All, Which::All)
    }

    #[inline]
    pub fn keeping_layout(self, keeps_layout: bool) -> Self {
        Self {
            keeps_layout,
            ..self
        }
    }
}
