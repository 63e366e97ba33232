//! Mapped host memory, and its registration with CUDA.

use crate::cuda::{Gpu, Memory, Pin};
use crate::report;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use rustix::param::page_size;

/// Pages that take memory only once they are touched. Unmapped on drop.
pub struct Mapping {
    address: usize,
    bytes: usize,
}

impl Mapping {
    pub fn private(bytes: usize) -> io::Result<Self> {
        Self::new(
            bytes,
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE,
            -1,
            0,
        )
    }

    pub fn shared(file: BorrowedFd, offset: u64, bytes: usize) -> io::Result<Self> {
        Self::new(bytes, libc::MAP_SHARED, file.as_raw_fd(), offset as i64)
    }

    fn new(bytes: usize, flags: i32, file: i32, offset: i64) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping at an address that the kernel picks.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, flags, file, offset) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let mapping = Self {
            address: start as usize,
            bytes,
        };
        // After a fork, copy-on-write could part the pages that the GPU holds from ours.
        mapping.advise(libc::MADV_DONTFORK);
        Ok(mapping)
    }

    /// Huge pages pin several times faster.
    pub fn prefer_huge_pages(&self) {
        self.advise(libc::MADV_HUGEPAGE);
    }

    fn advise(&self, advice: i32) {
        // SAFETY: our own range, and advice that leaves its contents alone.
        unsafe { libc::madvise(self.address as *mut _, self.bytes, advice) };
    }

    /// Makes the last page fault, unless the process has no mapping to spare.
    pub fn guard_end(&self) {
        let last = self.address + self.bytes - page_size();
        // SAFETY: our own page, which nothing refers to.
        unsafe { libc::mprotect(last as *mut _, page_size(), libc::PROT_NONE) };
    }

    pub fn address(&self) -> usize {
        self.address
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn range(&self) -> Range<usize> {
        self.address..self.address + self.bytes
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: our own mapping, whose users hold its owner.
        unsafe { libc::munmap(self.address as *mut _, self.bytes) };
    }
}

/// A registration that is made on demand, and again after a device reset. It must be dropped
/// before its memory is unmapped.
#[derive(Default)]
pub struct Pinning(Option<Pin>);

/// How long a failure to pin stops further tries, which are slow.
const REST_AFTER_FAILURE: Duration = Duration::from_secs(10);
static LAST_FAILURE: parking_lot::Mutex<Option<(Instant, usize)>> = parking_lot::Mutex::new(None);

impl Pinning {
    pub fn is_live(&self) -> bool {
        self.0.as_ref().is_some_and(Pin::is_live)
    }

    /// Pins `range` unless it is pinned, and says what kind of memory it now is.
    pub fn ensure(&mut self, gpu: &Arc<Gpu>, range: Range<usize>) -> Memory {
        if !self.is_live() {
            self.0 = None;
            self.0 = pin(gpu, range);
        }
        if self.0.is_some() {
            Memory::PINNED
        } else {
            Memory::HOST
        }
    }
}

fn pin(gpu: &Arc<Gpu>, range: Range<usize>) -> Option<Pin> {
    let bytes = range.len();
    let failed = *LAST_FAILURE.lock();
    if failed.is_some_and(|(when, size)| bytes >= size && when.elapsed() < REST_AFTER_FAILURE) {
        return None;
    }
    gpu.pin(range)
        .inspect_err(|error| {
            *LAST_FAILURE.lock() = Some((Instant::now(), bytes));
            let size = bytesize::ByteSize(bytes as u64);
            report::fallback(
                "pinning failed",
                format_args!(
                    "cannot pin {size} ({error}); using pageable memory. Check ulimit -l."
                ),
            );
        })
        .ok()
}
