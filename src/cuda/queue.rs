//! A chain of steps on one stream, and the ticket that tells when it has ended.

use std::any::Any;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cudarc::driver::sys::CUDA_MEMCPY2D;
use cudarc::driver::sys::CUmemorytype::CU_MEMORYTYPE_UNIFIED;

use super::context::Entered;
use super::driver::{self, Error, Result};
use super::gpu::Gpu;
use super::kernel::Function;
use super::stream::{Lane, Mark, Stream, Watch, spin_until};

type Kept = Vec<Box<dyn Any + Send + Sync>>;

/// Steps run in order. The memory that they name must stay valid until the ticket is done; dropping
/// the queue, or its ticket, waits for them.
pub struct Queue {
    gpu: Arc<Gpu>,
    lane: Lane,
    kept: Kept,
    unfinished: bool,
    /// What the last step has published, which then serves the ticket too.
    published: Option<Mark>,
    entered: Entered,
}

/// The start of the first row of a 2D copy, and the distance between rows.
#[derive(Clone, Copy, Debug)]
pub struct Rows {
    pub address: usize,
    pub pitch: usize,
}

impl Gpu {
    pub fn queue(self: &Arc<Self>, lane: Lane) -> Result<Queue> {
        Ok(Queue {
            entered: self.enter()?,
            gpu: self.clone(),
            lane,
            kept: Vec::new(),
            unfinished: false,
            published: None,
        })
    }
}

impl Queue {
    pub fn gpu(&self) -> &Arc<Gpu> {
        &self.gpu
    }

    /// Between any two memories. With pageable memory the driver copies much of it before returning.
    pub fn copy(&mut self, to: usize, from: usize, bytes: usize) -> Result<()> {
        // SAFETY: the queue's rule on memory.
        unsafe { driver::cuMemcpyAsync(to, from, bytes, self.step()) }
    }

    pub fn copy_2d(&mut self, to: Rows, from: Rows, width: usize, rows: usize) -> Result<()> {
        let copy = CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: CU_MEMORYTYPE_UNIFIED,
            srcHost: ptr::null(),
            srcDevice: from.address as u64,
            srcArray: ptr::null_mut(),
            srcPitch: from.pitch,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: CU_MEMORYTYPE_UNIFIED,
            dstHost: ptr::null_mut(),
            dstDevice: to.address as u64,
            dstArray: ptr::null_mut(),
            dstPitch: to.pitch,
            WidthInBytes: width,
            Height: rows,
        };
        // SAFETY: the queue's rule on memory.
        unsafe { driver::cuMemcpy2DAsync_v2(&copy, self.step()) }
    }

    /// Device memory only.
    pub fn zero(&mut self, address: usize, bytes: usize) -> Result<()> {
        // SAFETY: the queue's rule on memory.
        unsafe { driver::cuMemsetD8Async(address, 0, bytes, self.step()) }
    }

    pub fn launch(
        &mut self,
        function: Function,
        blocks: u32,
        threads: u32,
        parameters: &[u64],
    ) -> Result<()> {
        function.launch(self.step(), blocks, threads, parameters, &self.entered)
    }

    /// Stores `value` in a word of pinned memory once the steps so far have ended. The word may
    /// only rise while the ticket lives.
    pub fn publish(&mut self, word: &'static AtomicU64, value: u64) -> Result<()> {
        self.unfinished = true;
        if !self
            .stream()
            .write(word.as_ptr() as usize, value, &self.entered)
        {
            self.stream().synchronize(&self.entered)?;
            word.store(value, Ordering::Release);
        }
        self.published = Some(Mark {
            word: word.as_ptr() as usize,
            value,
        });
        Ok(())
    }

    /// Holds `value` until the steps have ended.
    pub fn keep(&mut self, value: impl Any + Send + Sync) {
        self.kept.push(Box::new(value));
    }

    pub fn finish(mut self) -> Result<Ticket> {
        let mark = match self.published {
            None => self.stream().mark(&self.entered)?,
            published => published,
        };
        self.unfinished = false;
        Ok(Ticket {
            gpu: self.gpu.clone(),
            lane: self.lane,
            mark,
            watch: Watch::default(),
            failure: None,
            _kept: std::mem::take(&mut self.kept),
        })
    }

    fn stream(&self) -> &Stream {
        self.gpu.stream(self.lane)
    }

    fn step(&mut self) -> usize {
        self.published = None;
        self.unfinished = true;
        self.stream().handle
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if self.unfinished {
            let _ = self.stream().synchronize(&self.entered);
        }
    }
}

pub struct Ticket {
    gpu: Arc<Gpu>,
    lane: Lane,
    /// `None` once it is passed.
    mark: Option<Mark>,
    watch: Watch,
    failure: Option<Error>,
    _kept: Kept,
}

impl Ticket {
    /// True once the steps have ended and their writes are visible to the CPU and to every stream.
    pub fn poll(&mut self) -> Result<bool> {
        self.mark.take_if(|mark| mark.is_passed());
        let stream = self.gpu.stream(self.lane);
        if self.mark.is_none() {
            return Ok(true);
        }
        if self.failure.is_none() && self.watch.is_due() {
            self.failure = self
                .gpu
                .enter()
                .and_then(|entered| stream.is_idle(&entered))
                .err();
        }
        self.failure.clone().map_or(Ok(false), Err)
    }

    pub fn wait(mut self) -> Result<()> {
        spin_until(|| self.poll())
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let _ = spin_until(|| self.poll());
    }
}
