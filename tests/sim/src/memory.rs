//! The unified address space.
//!
//! Device addresses lie in a window that the CPU cannot touch. Their bytes lie one window higher.

use crate::error::*;
use crate::settings::{MAX_GPUS, SETTINGS};
use parking_lot::RwLock;
use range_alloc::RangeAllocator;
use std::collections::{BTreeMap, HashMap};
use std::ffi::CString;
use std::fs::File;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

pub const PAGE: usize = 4096;
/// What new and discarded memory holds.
pub const GARBAGE: u8 = 0xd5;

pub static MEMORY: LazyLock<RwLock<Memory>> = LazyLock::new(|| RwLock::new(Memory::new()));

static DEVICE_BYTES: [AtomicUsize; MAX_GPUS] = [const { AtomicUsize::new(0) }; MAX_GPUS];
static PINNED_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Bytes counted against a limit until dropped.
pub struct Charge(&'static AtomicUsize, usize);

impl Charge {
    pub fn device(device: usize, bytes: usize) -> Result<Charge> {
        Charge::new(&DEVICE_BYTES[device], bytes, SETTINGS.memory)
    }

    pub fn pinned(bytes: usize) -> Result<Charge> {
        Charge::new(&PINNED_BYTES, bytes, SETTINGS.pinned)
    }

    fn new(used: &'static AtomicUsize, bytes: usize, limit: usize) -> Result<Charge> {
        let add = |used: usize| used.checked_add(bytes).filter(|&sum| sum <= limit);
        used.try_update(Relaxed, Relaxed, add)
            .map_err(|_| OUT_OF_MEMORY)?;
        Ok(Charge(used, bytes))
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Relaxed);
    }
}

pub fn free_bytes(device: usize) -> usize {
    SETTINGS.memory - DEVICE_BYTES[device].load(Relaxed)
}

/// Device memory that other processes can map. The file's name carries the GPU's number.
pub struct Physical {
    pub file: File,
    pub bytes: usize,
    pub device: usize,
    pub exportable: bool,
    pub _charge: Option<Charge>,
}

impl Physical {
    const NAME: &str = "simulated-gpu-";

    pub fn create_file(device: usize, bytes: usize) -> Result<File> {
        let name = CString::new(format!("{}{}", Self::NAME, SETTINGS.visible[device])).unwrap();
        // SAFETY: the name is a C string.
        let descriptor = unsafe { libc::memfd_create(name.as_ptr(), libc::MFD_CLOEXEC) };
        require(descriptor >= 0, OUT_OF_MEMORY)?;
        // SAFETY: the descriptor is new.
        let file = unsafe { File::from_raw_fd(descriptor) };
        file.set_len(bytes as u64).map_err(|_| OUT_OF_MEMORY)?;
        Ok(file)
    }

    /// Opens the memory behind a link in `/proc`. Its GPU must be visible to this process.
    pub fn open(link: &str) -> Result<Physical> {
        let target = std::fs::read_link(link).map_err(|_| INVALID_VALUE)?;
        let target = target.to_string_lossy();
        let (_, number) = target.split_once(Self::NAME).ok_or(INVALID_VALUE)?;
        let gpu = number
            .split(' ')
            .next()
            .and_then(|number| number.parse().ok());
        let device = SETTINGS
            .visible
            .iter()
            .position(|&visible| Some(visible) == gpu);
        let file = File::options().read(true).write(true).open(link);
        let file = file.map_err(|_| OPERATING_SYSTEM)?;
        Ok(Physical {
            bytes: file.metadata().map_err(|_| OPERATING_SYSTEM)?.len() as usize,
            file,
            device: device.ok_or(INVALID_DEVICE)?,
            exportable: true,
            _charge: None,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Pool,
    Vmm,
    /// Another process's plain memory, through a legacy IPC handle.
    Opened,
    Managed,
    Pinned,
    Registered,
}

impl Kind {
    pub fn is_host(self) -> bool {
        matches!(self, Kind::Pinned | Kind::Registered)
    }

    pub fn in_window(self) -> bool {
        !self.is_host() && self != Kind::Managed
    }
}

pub struct Allocation {
    pub range: Range<usize>,
    pub kind: Kind,
    pub device: usize,
    /// Zero for pool and VMM memory, which outlive every context.
    pub context: usize,
    pub id: u64,
    /// One bit for each device that may use pool or VMM memory.
    pub access: u32,
    pub physical: Option<Arc<Physical>>,
    pub charge: Option<Charge>,
}

impl Allocation {
    pub fn new(kind: Kind, range: Range<usize>, device: usize, context: usize) -> Allocation {
        let access = if kind == Kind::Pool { 1 << device } else { 0 };
        Allocation {
            range,
            kind,
            device,
            context,
            id: 0,
            access,
            physical: None,
            charge: None,
        }
    }

    pub fn pages(&self) -> Range<usize> {
        self.range.start / PAGE * PAGE..self.range.end.next_multiple_of(PAGE)
    }

    /// Where the CPU finds the byte at `address`.
    pub fn backing(&self, address: usize) -> usize {
        if self.kind.in_window() {
            address + SETTINGS.window
        } else {
            address
        }
    }

    /// Fills both ends only, so that a large allocation stays cheap until it is used.
    pub fn spoil(&self) {
        let bytes = self.range.len().min(128 << 10);
        for start in [self.range.start, self.range.end - bytes] {
            // SAFETY: the bytes lie in this allocation, which nobody has been given yet.
            unsafe { (self.backing(start) as *mut u8).write_bytes(GARBAGE, bytes) };
        }
    }
}

pub struct Memory {
    window: Range<usize>,
    addresses: RangeAllocator<usize>,
    allocations: BTreeMap<usize, Allocation>,
    last_id: u64,
    /// By start: what `cuMemAddressReserve` gave out, and the addresses taken to align it.
    pub reservations: BTreeMap<usize, (Range<usize>, Range<usize>)>,
    pub handles: HashMap<usize, Arc<Physical>>,
}

impl Memory {
    fn new() -> Memory {
        let start = map(0, 2 * SETTINGS.window, libc::PROT_NONE, None)
            .unwrap_or_else(|_| die("cannot reserve the device's addresses"));
        let window = start..start + SETTINGS.window;
        Memory {
            addresses: RangeAllocator::new(window.clone()),
            window,
            allocations: BTreeMap::new(),
            last_id: 0,
            reservations: BTreeMap::new(),
            handles: HashMap::new(),
        }
    }

    pub fn in_window(&self, address: usize) -> bool {
        self.window.contains(&address)
    }

    pub fn reserve(&mut self, bytes: usize) -> Result<Range<usize>> {
        require(bytes <= SETTINGS.window, OUT_OF_MEMORY)?;
        let reserved = self.addresses.allocate_range(bytes.next_multiple_of(PAGE));
        reserved.map_err(|_| OUT_OF_MEMORY)
    }

    pub fn unreserve(&mut self, range: Range<usize>) {
        self.addresses.free_range(range);
    }

    pub fn insert(&mut self, mut allocation: Allocation) -> &mut Allocation {
        self.last_id += 1;
        allocation.id = self.last_id;
        self.allocations
            .entry(allocation.range.start)
            .or_insert(allocation)
    }

    /// Takes away the allocation that starts at `address`, if it is of one of these kinds.
    pub fn free(&mut self, address: usize, kinds: &[Kind]) -> Result {
        let found = self.allocations.get(&address);
        require(
            found.is_some_and(|found| kinds.contains(&found.kind)),
            INVALID_VALUE,
        )?;
        let allocation = self.allocations.remove(&address).unwrap();
        let pages = allocation.pages();
        match allocation.kind {
            Kind::Registered => {}
            Kind::Managed | Kind::Pinned => {
                // SAFETY: the mapping is this allocation's own.
                unsafe { libc::munmap(pages.start as _, pages.len()) };
            }
            kind => {
                map(
                    pages.start + SETTINGS.window,
                    pages.len(),
                    libc::PROT_NONE,
                    None,
                )?;
                if kind != Kind::Vmm {
                    self.unreserve(pages);
                }
            }
        }
        Ok(())
    }

    pub fn free_context(&mut self, context: usize) -> Result {
        let owned = self
            .allocations
            .values()
            .filter(|found| found.context == context);
        let owned: Vec<_> = owned.map(|found| (found.range.start, found.kind)).collect();
        owned
            .into_iter()
            .try_for_each(|(start, kind)| self.free(start, &[kind]))
    }

    pub fn find(&self, address: usize) -> Option<&Allocation> {
        self.overlapping(address..address.saturating_add(1))
    }

    pub fn find_mut(&mut self, address: usize) -> Option<&mut Allocation> {
        let start = self.find(address)?.range.start;
        self.allocations.get_mut(&start)
    }

    pub fn overlapping(&self, range: Range<usize>) -> Option<&Allocation> {
        let (_, last) = self.allocations.range(..range.end).next_back()?;
        (last.range.end > range.start).then_some(last)
    }

    /// The allocation that one copy of this range uses. Only VMM mappings join up.
    pub fn span(&self, address: usize, bytes: usize) -> Option<&Allocation> {
        let end = address.checked_add(bytes)?;
        let first = self.find(address)?;
        let mut last = first;
        loop {
            if last.kind == Kind::Vmm && last.access == 0 {
                return None;
            }
            if end <= last.range.end {
                return Some(first);
            }
            let joins = |next: &&Allocation| first.kind == Kind::Vmm && next.kind == Kind::Vmm;
            last = self.find(last.range.end).filter(joins)?;
        }
    }
}

/// Puts zeroed pages, or a file's, behind device addresses that the caller has reserved.
pub fn back(pages: Range<usize>, file: Option<&File>) -> Result {
    map(
        pages.start + SETTINGS.window,
        pages.len(),
        libc::PROT_READ | libc::PROT_WRITE,
        file,
    )
    .map(drop)
}

pub fn map_host(bytes: usize) -> Result<Range<usize>> {
    let start = map(0, bytes, libc::PROT_READ | libc::PROT_WRITE, None)?;
    Ok(start..start + bytes)
}

fn map(address: usize, bytes: usize, protection: i32, file: Option<&File>) -> Result<usize> {
    let (sharing, descriptor) = match file {
        Some(file) => (libc::MAP_SHARED, file.as_raw_fd()),
        None => (
            libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE,
            -1,
        ),
    };
    let flags = sharing | if address == 0 { 0 } else { libc::MAP_FIXED };
    // SAFETY: a fixed address lies in the backing window, which only this module maps.
    let start = unsafe { libc::mmap(address as _, bytes, protection, flags, descriptor, 0) };
    require(start != libc::MAP_FAILED, OUT_OF_MEMORY)?;
    Ok(start as usize)
}

/// Whose addresses a kernel or a stream's memory operation can use.
#[derive(Clone)]
pub struct View {
    pub device: usize,
    /// Its own context and those that it has peer access to.
    pub contexts: Vec<usize>,
}

impl View {
    pub fn find<'a>(&self, memory: &'a Memory, address: usize) -> Option<&'a Allocation> {
        memory.find(address).filter(|found| match found.kind {
            Kind::Plain | Kind::Opened => self.contexts.contains(&found.context),
            Kind::Pool | Kind::Vmm => found.access & 1 << self.device != 0,
            Kind::Managed | Kind::Pinned | Kind::Registered => true,
        })
    }
}
