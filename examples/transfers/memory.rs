//! The application's side of CUDA: a context, and buffers that it fills and reads by itself.

use std::ptr;
use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{result, sys};
use mpistage::cuda::classify;
use mpistage::layout::{Layout, Region, Shape};

pub fn use_device(ordinal: i32) -> Result<()> {
    result::init()?;
    // SAFETY: a valid device, whose context is never released.
    unsafe {
        result::ctx::set_current(result::primary_ctx::retain(result::device::get(ordinal)?)?)?
    };
    Ok(())
}

pub fn synchronize() -> Result<()> {
    Ok(result::ctx::synchronize()?)
}

/// Lives until the process ends.
#[derive(Clone)]
pub struct Buffer(Region);

impl Buffer {
    pub fn new(bytes: usize, on_device: bool) -> Result<Buffer> {
        let address = match on_device {
            // SAFETY: it is written before it is read.
            true => unsafe { result::malloc_sync(bytes)? as usize },
            false => vec![0u8; bytes].leak().as_mut_ptr() as usize,
        };
        Ok(Buffer(Region::contiguous(
            address,
            bytes,
            classify(address),
        )))
    }

    pub fn region(&self, offset: usize, bytes: usize) -> Region {
        self.0.slice(offset..offset + bytes)
    }

    /// `bytes` in blocks that start `stride` apart.
    pub fn strided(&self, offset: usize, bytes: usize, block: usize, stride: usize) -> Region {
        let layout = Arc::new(Layout::new(Shape::run(block), stride as isize));
        let region = Region::of(
            self.0.address + offset,
            bytes.div_ceil(block),
            &layout,
            self.0.memory,
        );
        region.expect("the sizes are small").truncated(bytes)
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.copy(
            self.region(offset, bytes.len()).address,
            bytes.as_ptr() as usize,
            bytes.len(),
        )
    }

    pub fn read(&self, offset: usize, bytes: usize) -> Result<Vec<u8>> {
        let mut contents = vec![0; bytes];
        self.copy(
            contents.as_mut_ptr() as usize,
            self.region(offset, bytes).address,
            bytes,
        )?;
        Ok(contents)
    }

    fn copy(&self, to: usize, from: usize, bytes: usize) -> Result<()> {
        if self.0.memory.on_device() {
            // SAFETY: the callers have checked both ranges.
            unsafe { sys::cuMemcpy(to as u64, from as u64, bytes).result()? };
            return synchronize();
        }
        // SAFETY: as above.
        unsafe { ptr::copy(from as *const u8, to as *mut u8, bytes) };
        Ok(())
    }
}

pub fn random_bytes(seed: u64, bytes: usize) -> Vec<u8> {
    let mut contents = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut contents);
    contents
}
