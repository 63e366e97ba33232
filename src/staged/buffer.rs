//! One buffer's stand-in on the host.

use crate::abi::{Message, Mpi, Result};
use crate::cuda::{self, Memory, Moment, OneStep};
use crate::layout::{self, Region, Twin};
use crate::pool::Block;
use crate::transfer::{self, Transfer};
use crate::{request, route, turns};

/// Programs call MPI with kernels still running, and rely on its copies coming after them. This waits
/// for those kernels.
#[inline]
pub fn after_caller(mpi: &'static Mpi, memory: Memory) -> Result<()> {
    let now = Moment::now();
    until_true(mpi, || Ok(cuda::caller_idle(memory, now)?))
}

/// Waits for a transfer, advancing other operations meanwhile.
pub fn complete(mpi: &'static Mpi, mut transfer: Transfer) -> Result<()> {
    until_true(mpi, || Ok(transfer.poll()?))
}

/// For work that needs no other rank.
#[inline]
pub fn until_true(mpi: &'static Mpi, mut poll: impl FnMut() -> Result<bool>) -> Result<()> {
    request::wait_until(mpi, || {
        turns::note_busy();
        poll().map(|done| done.then_some(())).transpose()
    })
}

/// A block that holds a buffer's bytes, packed.
pub struct Staging {
    pub region: Region,
    block: Block,
    count: i64,
    twin: Twin,
}

impl Staging {
    /// `region` describes `message`.
    pub fn new(mpi: &Mpi, message: Message, region: Region) -> Result<Self> {
        let may_pin = region.memory.on_device() && route::pinned_is_safe(region.memory);
        Ok(Self {
            block: Block::take(region.bytes, may_pin)?,
            twin: layout::packed_twin(mpi, message.datatype)?,
            count: message.count,
            region,
        })
    }

    /// What MPI gets in the buffer's place. It has the same signature.
    pub fn message(&self) -> Message {
        Message {
            address: self.block.address(),
            count: self.count,
            datatype: self.twin.handle(),
        }
    }

    /// The memory that [`Staging::message`] is in.
    pub fn memory(&self) -> Memory {
        self.block.memory()
    }

    /// Starts copying the buffer to the block.
    pub fn fill(&mut self) -> Result<Transfer> {
        let _step = OneStep::begin();
        let block = self.block.region(self.region.bytes, self.region.memory)?;
        Ok(transfer::copy(&self.region, &block)?)
    }

    /// Starts copying the block's first `bytes` to the buffer.
    pub fn land(mut self, bytes: usize) -> Result<Transfer> {
        let region = self.region.truncated(bytes);
        let block = self.block.region(region.bytes, region.memory)?;
        Ok(transfer::copy(&block, &region)?.keeping(self.block))
    }
}
