//! The real MPI, whichever ABI it has.
//!
//! Every MPI argument is an integer or a pointer, and each takes one register or stack word on the
//! 64-bit targets. So one set of wrappers passes words, and the ABI is data: an [`Mpi`].

mod call;
mod comms;
mod constants;
mod error;
mod library;
mod messages;
mod status;
mod word;

pub use call::{Arg, Call, Form, Function, Scope, Slots, Wide};
pub use constants::{Handles, Numbers};
pub use error::{Error, Result};
pub use library::{Symbol, loaded_objects};
pub use messages::{Envelope, Message, SendMode};
pub use status::Status;
pub use word::{Handle, HandleArray, HandleOut, Word};

use once_cell::sync::OnceCell;
use std::ffi::CStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Abi {
    OpenMpi,
    Mpich,
    Standard,
}

/// The MPI of this process.
pub struct Mpi {
    pub abi: Abi,
    pub handles: Handles,
    pub numbers: Numbers,
}

/// The MPI that is loaded at the first call, or `None` if its ABI is unknown.
#[inline]
pub fn mpi() -> Option<&'static Mpi> {
    static MPI: OnceCell<Option<Mpi>> = OnceCell::new();
    MPI.get_or_init(|| {
        detect().map(|abi| Mpi {
            abi,
            handles: Handles::of(abi),
            numbers: Numbers::of(abi),
        })
    })
    .as_ref()
}

fn detect() -> Option<Abi> {
    let (mut major, mut minor) = (0i32, 0i32);
    // SAFETY: two int outputs, in every ABI that has the function.
    let _ = unsafe { crate::real!(Abi_get_version(&mut major, &mut minor)) };
    if major > 0 {
        return Some(Abi::Standard);
    }
    if library::data(c"ompi_mpi_comm_world") != 0 {
        return Some(Abi::OpenMpi);
    }
    let version = library_version()?;
    ["MPICH", "MVAPICH", "Intel(R) MPI", "ParaStation"]
        .iter()
        .any(|family| version.contains(family))
        .then_some(Abi::Mpich)
}

/// What `MPI_Get_library_version` says. It may be called before `MPI_Init`.
fn library_version() -> Option<String> {
    // Twice the largest MPI_MAX_LIBRARY_VERSION_STRING, since the ABI may be unknown.
    let mut text = vec![0u8; 16384];
    let mut length = 0i32;
    // SAFETY: the buffer is longer than any version string.
    unsafe { crate::real!(Get_library_version(text.as_mut_ptr(), &mut length)) }.ok()?;
    let text = CStr::from_bytes_until_nul(&text).ok()?;
    Some(text.to_string_lossy().into_owned())
}

/// The MPI's name and release, without the details of its build.
pub fn library_name() -> Option<String> {
    let version = library_version()?;
    let start = version.split(['\n', ',']).next()?;
    Some(Vec::from_iter(start.split_whitespace()).join(" "))
}

/// MPICH before 4.2 on UCX, which has faults that staging must avoid.
pub fn is_old_mpich_on_ucx() -> bool {
    static IS: OnceCell<bool> = OnceCell::new();
    *IS.get_or_init(|| {
        let (mut major, mut minor) = (0i32, 0i32);
        // SAFETY: two int outputs.
        let _ = unsafe { crate::real!(Get_version(&mut major, &mut minor)) };
        // MPICH 4.2 was the first to follow MPI 4.1.
        (major, minor) < (4, 1) && library_version().is_some_and(|text| text.contains("ch4:ucx"))
    })
}

/// Whether the real MPI says that it is CUDA-aware.
pub fn claims_cuda() -> bool {
    static QUERY: Symbol = Symbol::new("PMPIX_Query_cuda_support\0");
    // SAFETY: it has no arguments. Its answer stands where an error code would.
    matches!(unsafe { QUERY.call(&[]) }, Err(Error::Raised(1)))
}

impl Mpi {
    /// The handle in an argument word, whose upper half is garbage where handles are `int`.
    #[inline]
    pub fn handle(&self, word: usize) -> Handle {
        match self.abi {
            Abi::Mpich => Handle(word as i32 as usize),
            _ => Handle(word),
        }
    }

    /// Room for `count` handles that MPI reads or writes as an array.
    pub fn handle_array(&self, count: usize) -> word::HandleArray {
        word::HandleArray::new(self, count)
    }

    /// Runs a real call that has one handle as its output, or as input and output.
    #[inline]
    pub fn with_handle(
        &self,
        input: Handle,
        call: impl FnOnce(&mut HandleOut) -> Result<()>,
    ) -> Result<Handle> {
        let mut out = HandleOut(input.0);
        call(&mut out)?;
        Ok(self.handle(out.0))
    }

    /// Runs a real call that creates a handle.
    #[inline]
    pub fn new_handle(&self, call: impl FnOnce(&mut HandleOut) -> Result<()>) -> Result<Handle> {
        self.with_handle(Handle(0), call)
    }

    pub fn is_running(&self) -> bool {
        let (mut started, mut ended) = (0i32, 0i32);
        // SAFETY: one int output each; both may be called at any time.
        unsafe {
            let _ = crate::real!(Initialized(&mut started));
            let _ = crate::real!(Finalized(&mut ended));
        }
        started != 0 && ended == 0
    }

    /// Whether several threads may call MPI at once. Only valid after `MPI_Init`.
    pub fn is_threaded(&self) -> bool {
        let mut level = self.numbers.thread_multiple;
        // SAFETY: one int output.
        let _ = unsafe { crate::real!(Query_thread(&mut level)) };
        level == self.numbers.thread_multiple
    }

    /// Ends the whole job.
    pub fn abort(&self) -> ! {
        if self.is_running() {
            // SAFETY: a predefined communicator and an integer.
            let _ = unsafe { crate::real!(Abort(self.handles.comm_world, 1)) };
        }
        std::process::exit(1)
    }
}
