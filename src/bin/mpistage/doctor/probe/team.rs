//! The ranks that a probe runs on, and what all probes do with them.

use std::cell::Cell;
use std::ffi::CStr;
use std::fmt::Display;

use anyhow::{Result, anyhow};
use mpistage::abi::{Abi, Error, Handle, Mpi};
use mpistage::report::size;
use mpistage::route::{DeviceKind, Extent};

use super::Outcome;
use super::cuda::{Buffer, Gpu};
use crate::doctor::protocol::Event;

/// Calls MPI, through whatever is preloaded. A probe's process is expendable.
macro_rules! mpi {
    ($name:ident($($argument:expr),*)) => {{
        static SYMBOL: mpistage::abi::Symbol =
            mpistage::abi::Symbol::new(concat!("PMPI_", stringify!($name), "\0"));
        // Unlike `let`, a match keeps the temporaries that the words point to.
        match [$(mpistage::abi::Word::word($argument)),*] {
            // SAFETY: each use passes the arguments that the standard gives the function.
            words => unsafe { SYMBOL.call(&words) }.map_err($crate::doctor::probe::team::explain),
        }
    }};
}
pub(super) use mpi;

pub fn explain(error: Error) -> anyhow::Error {
    let Error::Raised(code) = error else {
        return error.into();
    };
    let (mut text, mut length, mut class) = ([0u8; 1024], 0i32, code);
    // SAFETY: outputs of the right size; MPI_MAX_ERROR_STRING is at most 512.
    unsafe {
        let _ = mpistage::real!(Error_class(code, &mut class));
        let _ = mpistage::real!(Error_string(class, text.as_mut_ptr(), &mut length));
    }
    let text = CStr::from_bytes_until_nul(&text).unwrap_or_default();
    anyhow!("an error ({})", text.to_string_lossy().trim())
}

/// Runs a call whose output is one handle.
pub fn created(mpi: &Mpi, call: impl FnOnce(*mut usize) -> Outcome) -> Result<Handle> {
    let mut word = 0usize;
    call(&mut word).map(|()| mpi.handle(word))
}

/// What this rank is doing. A launcher may deliver its fault before rank 0's word of the step.
pub static STEP: parking_lot::Mutex<String> = parking_lot::Mutex::new(String::new());

/// What no message holds.
pub const BLANK: i32 = -1;

/// Small enough to be summed over many ranks.
pub fn pattern(seed: u32, count: usize) -> Vec<i32> {
    let start = seed.wrapping_mul(0x85eb_ca6b);
    let value = |index: u32| (start.wrapping_add(index.wrapping_mul(0x9e37_79b1)) >> 12) as i32;
    (0..count as u32).map(value).collect()
}

pub struct Team<'a> {
    pub mpi: &'static Mpi,
    pub gpu: &'a Gpu,
    pub extent: Extent,
    pub comm: Handle,
    pub rank: i32,
    pub size: i32,
    /// The kinds of memory that point-to-point calls have got right.
    pub kinds: &'a [DeviceKind],
    seeds: Cell<u32>,
}

impl<'a> Team<'a> {
    /// This rank's team at that extent, if it has one. A node's team is the ranks of the first node.
    /// The network's is everyone, with rank 0 first and a rank of another node second.
    pub fn form(
        mpi: &'static Mpi,
        gpu: &'a Gpu,
        extent: Extent,
        kinds: &'a [DeviceKind],
    ) -> Result<Option<Self>> {
        let (world, info) = (mpi.handles.comm_world, mpi.handles.info_null);
        let (rank, ranks) = (mpi.rank(world)?, mpi.size(world)?);
        let shared = match mpi.abi {
            Abi::OpenMpi => 0,
            Abi::Mpich => 1,
            Abi::Standard => 221,
        };
        let node = created(mpi, |out| {
            mpi!(Comm_split_type(world, shared, 0, info, out))
        })?;
        let (mut first, neighbours) = (rank, mpi.size(node)?);
        mpi!(Bcast(&mut first, 1, mpi.handles.int, 0, node))?;
        let (is_member, order) = match extent {
            Extent::Node => (first == 0 && neighbours > 1, rank),
            Extent::Network if rank == 0 => (neighbours < ranks, 0),
            Extent::Network => (neighbours < ranks, 1 + i32::from(first == 0)),
        };
        let comm = created(mpi, |out| mpi!(Comm_split(world, is_member, order, out)))?;
        let team = || Self::on(mpi, gpu, extent, kinds, comm);
        is_member.then(team).transpose()
    }

    fn on(
        mpi: &'static Mpi,
        gpu: &'a Gpu,
        extent: Extent,
        kinds: &'a [DeviceKind],
        comm: Handle,
    ) -> Result<Self> {
        mpi!(Comm_set_errhandler(comm, mpi.handles.errors_return))?;
        Ok(Self {
            rank: mpi.rank(comm)?,
            size: mpi.size(comm)?,
            seeds: Cell::new((extent as u32) << 16),
            mpi,
            gpu,
            extent,
            comm,
            kinds,
        })
    }

    /// Runs `work` on the first two ranks, as a team of their own.
    pub fn in_pair(&self, work: impl FnOnce(&Team) -> Outcome) -> Outcome {
        let (mpi, is_member) = (self.mpi, self.rank < 2);
        let comm = created(mpi, |out| mpi!(Comm_split(self.comm, is_member, 0, out)))?;
        if is_member {
            let pair = Self::on(mpi, self.gpu, self.extent, self.kinds, comm)?;
            pair.seeds.set(self.seeds.get());
            work(&pair)?;
        }
        // Past every seed that the pair can have used.
        self.seeds.set(self.seeds.get() + 1024);
        self.barrier()
    }

    /// The other rank of a pair.
    pub fn peer(&self) -> i32 {
        1 - self.rank
    }

    pub fn barrier(&self) -> Outcome {
        mpi!(Barrier(self.comm))
    }

    /// Names what follows, once every rank is through with what came before.
    pub fn step(&self, what: impl Display) -> Outcome {
        self.barrier()?;
        *STEP.lock() = what.to_string();
        if self.rank == 0 {
            Event::Step(what.to_string()).send();
        }
        self.barrier()
    }

    /// A seed that no earlier message had, and the same on all ranks. The next 4096 are free too.
    pub fn seed(&self) -> u32 {
        self.seeds.replace(self.seeds.get() + 1) << 12
    }

    pub fn int(&self) -> Handle {
        self.mpi.handles.int
    }

    pub fn ignored(&self) -> i32 {
        self.mpi.numbers.status_ignore
    }

    pub fn isend(&self, address: usize, count: usize, datatype: Handle) -> Result<Handle> {
        let (peer, comm) = (self.peer(), self.comm);
        created(self.mpi, |out| {
            mpi!(Isend(address, count, datatype, peer, 0, comm, out))
        })
    }

    pub fn irecv(&self, address: usize, count: usize, datatype: Handle) -> Result<Handle> {
        let (peer, comm) = (self.peer(), self.comm);
        created(self.mpi, |out| {
            mpi!(Irecv(address, count, datatype, peer, 0, comm, out))
        })
    }

    pub fn wait(&self, requests: &[Handle]) -> Outcome {
        if let [Handle(request)] = *requests {
            return mpi!(Wait(&mut { request }, self.ignored()));
        }
        let mut array = self.mpi.handle_array(requests.len());
        for (index, &request) in requests.iter().enumerate() {
            array.set(index, request);
        }
        mpi!(Waitall(requests.len(), array.address(), self.ignored()))
    }

    /// One checked message of `count` ints from the rank `from` of a pair. The receive is posted for
    /// one more, which must stay as it was.
    pub fn transfer(&self, from: i32, buffer: Buffer, count: usize) -> Outcome {
        let mut values = pattern(self.seed(), count);
        if self.rank == from {
            buffer.write(&values)?;
            return self.wait(&[self.isend(buffer.address, count, self.int())?]);
        }
        values.push(BLANK);
        buffer.write(&vec![BLANK; count + 1])?;
        self.wait(&[self.irecv(buffer.address, count + 1, self.int())?])?;
        buffer.expect(&values)
    }

    /// Messages of each size, both ways between rank 0's `first` and rank 1's `second`.
    pub fn transfers(&self, first: Buffer, second: Buffer, sizes: &[usize]) -> Outcome {
        let own = if self.rank == 0 { first } else { second };
        for &bytes in sizes {
            let (size, one, other) = (size(bytes), first.place, second.place);
            self.step(format_args!("{size} between {one} and {other} memory"))?;
            self.transfer(0, own, bytes / 4)?;
            self.transfer(1, own, bytes / 4)?;
        }
        Ok(())
    }

    /// Committed, of `blocks` runs of `length` ints with gaps as long.
    pub fn strided(&self, blocks: usize, length: usize) -> Result<Handle> {
        self.datatype(|out| mpi!(Type_vector(blocks, length, 2 * length, self.int(), out)))
    }

    pub fn datatype(&self, build: impl FnOnce(*mut usize) -> Outcome) -> Result<Handle> {
        created(self.mpi, |out| {
            build(out).and_then(|()| mpi!(Type_commit(out)))
        })
    }
}
