//! Working memory for transfers. It is recycled, since freeing it waits for the whole device.

use std::sync::Arc;

use parking_lot::Mutex;

use super::context::Entered;
use super::driver::{self, Result, output};
use super::gpu::Gpu;
use super::memory::Memory;
use super::pin::Pages;
use super::stream::Lane;

const SMALLEST: usize = 4096;
/// What an idle GPU keeps at most, device and pinned memory together.
const SPARE_BYTES: usize = 64 << 20;

enum Storage {
    Device(usize),
    Pinned(Pages),
}

struct Block {
    storage: Storage,
    bytes: usize,
}

impl Block {
    fn is_pinned(&self) -> bool {
        matches!(self.storage, Storage::Pinned(_))
    }

    fn free(self, entered: &Entered) {
        match self.storage {
            // SAFETY: no buffer refers to it any more.
            Storage::Device(address) => drop(unsafe { driver::cuMemFree_v2(address) }),
            Storage::Pinned(pages) => pages.unpin(entered),
        }
    }
}

/// Oldest first.
#[derive(Default)]
pub(super) struct Spares(Mutex<Vec<Block>>);

impl Spares {
    fn take(&self, pinned: bool, bytes: usize) -> Option<Block> {
        let mut blocks = self.0.lock();
        let found = blocks
            .iter()
            .rposition(|block| block.bytes == bytes && block.is_pinned() == pinned)?;
        Some(blocks.remove(found))
    }

    /// Returns the blocks that there is no room for.
    fn add(&self, block: Block) -> Vec<Block> {
        if block.bytes > SPARE_BYTES {
            return vec![block];
        }
        let mut blocks = self.0.lock();
        blocks.push(block);
        let mut held: usize = blocks.iter().map(|block| block.bytes).sum();
        let mut evicted = Vec::new();
        while held > SPARE_BYTES {
            held -= blocks[0].bytes;
            evicted.push(blocks.remove(0));
        }
        evicted
    }

    pub fn free(&mut self, entered: &Entered) {
        self.0
            .get_mut()
            .drain(..)
            .for_each(|block| block.free(entered));
    }
}

/// Device or pinned memory with arbitrary contents. Keep it until the work that uses it has ended.
pub struct Buffer {
    gpu: Arc<Gpu>,
    address: usize,
    memory: Memory,
    block: Option<Block>,
}

impl Gpu {
    /// Device memory.
    pub fn scratch(self: &Arc<Self>, bytes: usize) -> Result<Buffer> {
        self.buffer(false, bytes)
    }

    /// Pinned host memory.
    pub fn pinned(self: &Arc<Self>, bytes: usize) -> Result<Buffer> {
        self.buffer(true, bytes)
    }

    /// A copy of `table` in device memory, complete on return.
    pub fn upload(self: &Arc<Self>, table: &[u8]) -> Result<Buffer> {
        let buffer = self.scratch(table.len())?;
        let mut queue = self.queue(Lane::In)?;
        queue.copy(buffer.address, table.as_ptr() as usize, table.len())?;
        queue.finish()?.wait()?;
        Ok(buffer)
    }

    fn buffer(self: &Arc<Self>, pinned: bool, bytes: usize) -> Result<Buffer> {
        let bytes = if bytes > SPARE_BYTES {
            bytes
        } else {
            bytes.max(SMALLEST).next_power_of_two()
        };
        let block = match self.spares.take(pinned, bytes) {
            Some(block) => block,
            None => {
                let _entered = self.enter()?;
                let storage = if pinned {
                    Storage::Pinned(Pages::pinned(bytes)?)
                } else {
                    // SAFETY: one output.
                    Storage::Device(output(|address| unsafe {
                        driver::cuMemAlloc_v2(address, bytes)
                    })?)
                };
                Block { storage, bytes }
            }
        };
        let (address, memory) = match &block.storage {
            Storage::Device(address) => (*address, self.memory()),
            Storage::Pinned(pages) => (pages.address(), Memory::PINNED),
        };
        Ok(Buffer {
            gpu: self.clone(),
            address,
            memory,
            block: Some(block),
        })
    }
}

impl Buffer {
    pub fn address(&self) -> usize {
        self.address
    }

    pub fn memory(&self) -> Memory {
        self.memory
    }

    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.gpu
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let Some(block) = self.block.take() else {
            return;
        };
        for block in self.gpu.spares.add(block) {
            if let Ok(entered) = self.gpu.enter() {
                block.free(&entered);
            }
        }
    }
}
