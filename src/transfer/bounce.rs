//! Contiguous memory that a message passes through.

use std::sync::Arc;

use crate::cuda::{Buffer, Gpu, Memory, Result};
use crate::layout::Region;

/// Larger pinned buffers are not kept for reuse, and pinning takes longer than a pageable copy.
const MOST_PINNED_BYTES: usize = 32 << 20;

pub struct Bounce {
    pub region: Region,
    _storage: Box<dyn Send + Sync>,
}

impl Bounce {
    fn of(buffer: Buffer, bytes: usize) -> Bounce {
        Bounce {
            region: Region::contiguous(buffer.address(), bytes, buffer.memory()),
            _storage: Box::new(buffer),
        }
    }

    pub fn on_device(gpu: &Arc<Gpu>, bytes: usize) -> Result<Bounce> {
        Ok(Bounce::of(gpu.scratch(bytes)?, bytes))
    }

    pub fn on_host(gpu: &Arc<Gpu>, bytes: usize) -> Bounce {
        match (bytes <= MOST_PINNED_BYTES).then(|| gpu.pinned(bytes)) {
            Some(Ok(buffer)) => Bounce::of(buffer, bytes),
            _ => Bounce::pageable(bytes),
        }
    }

    pub fn pageable(bytes: usize) -> Bounce {
        let mut storage = Vec::<u8>::with_capacity(bytes);
        Bounce {
            region: Region::contiguous(storage.as_mut_ptr() as usize, bytes, Memory::HOST),
            _storage: Box::new(storage),
        }
    }
}
