//! Finding the real MPI's symbols, and calling them.

use super::{Error, Result};
use once_cell::sync::OnceCell;
use std::ffi::{CStr, CString, c_int, c_void};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The most arguments that an MPI function has (`MPI_Rget_accumulate`).
pub(super) const MOST_ARGUMENTS: usize = 13;

const UNRESOLVED: usize = 0;
const MISSING: usize = 1;

/// A function of the real MPI, looked up on first use.
pub struct Symbol {
    /// The `PMPI_` name, with a trailing NUL.
    name: &'static str,
    address: AtomicUsize,
}

impl Symbol {
    pub const fn new(name: &'static str) -> Self {
        Self {
            name,
            address: AtomicUsize::new(UNRESOLVED),
        }
    }

    /// The name that programs call.
    pub fn name(&self) -> &'static str {
        &self.name[1..self.name.len() - 1]
    }

    #[inline]
    pub fn exists(&self) -> bool {
        self.address() != MISSING
    }

    #[inline]
    fn address(&self) -> usize {
        match self.address.load(Relaxed) {
            UNRESOLVED => self.resolve(),
            address => address,
        }
    }

    #[cold]
    fn resolve(&self) -> usize {
        // A serial stub has no profiling names.
        let address = [self.name, &self.name[1..]]
            .iter()
            .filter_map(|name| CStr::from_bytes_with_nul(name.as_bytes()).ok())
            .find_map(function)
            .unwrap_or(MISSING);
        self.address.store(address, Relaxed);
        address
    }

    /// # Safety
    /// The words must be valid arguments of this function.
    #[inline]
    pub unsafe fn call(&self, words: &[usize]) -> Result<()> {
        type W = usize;
        // "C-unwind", since an error handler written in C++ may throw.
        type Short = unsafe extern "C-unwind" fn(W, W, W, W, W, W) -> c_int;
        type Long = unsafe extern "C-unwind" fn(W, W, W, W, W, W, W, W, W, W, W, W, W) -> c_int;

        let address = self.address();
        if address == MISSING {
            return Err(Error::Missing(self.name()));
        }
        let w = |index: usize| words.get(index).copied().unwrap_or(0);
        // SAFETY: the caller vouches for the words. C functions ignore arguments past their own.
        let code = unsafe {
            if words.len() <= 6 {
                std::mem::transmute::<usize, Short>(address)(w(0), w(1), w(2), w(3), w(4), w(5))
            } else {
                #[rustfmt::skip]
                let code = std::mem::transmute::<usize, Long>(address)(
                    w(0), w(1), w(2), w(3), w(4), w(5), w(6), w(7), w(8), w(9), w(10), w(11), w(12),
                );
                code
            }
        };
        match code {
            0 => Ok(()),
            code => Err(Error::Raised(code)),
        }
    }
}

fn lookup(scope: *mut c_void, name: &CStr) -> Option<usize> {
    // SAFETY: the scope is a pseudo-handle or an open handle, and the name ends in NUL.
    let address = unsafe { libc::dlsym(scope, name.as_ptr()) } as usize;
    if address == 0 {
        // SAFETY: clears the message, which the application would take for its own.
        unsafe { libc::dlerror() };
    }
    (address != 0).then_some(address)
}

fn function(name: &CStr) -> Option<usize> {
    lookup(libc::RTLD_NEXT, name).or_else(|| lookup(private_mpi()?, name))
}

/// The address of a variable, or 0. The program's own copy comes first: it is the one in use.
pub(super) fn data(name: &CStr) -> usize {
    lookup(libc::RTLD_DEFAULT, name)
        .or_else(|| lookup(private_mpi()?, name))
        .unwrap_or(0)
}

/// An MPI opened with `RTLD_LOCAL`, as Python does, which `RTLD_NEXT` cannot see.
fn private_mpi() -> Option<*mut c_void> {
    static HANDLE: OnceCell<Option<usize>> = OnceCell::new();
    let find = || {
        // Every MPI and every stub has these, and this library has neither.
        let marks = [c"PMPI_Comm_rank", c"MPI_Comm_rank"];
        if lookup(libc::RTLD_NEXT, marks[0]).is_some() {
            return None;
        }
        let objects = loaded_objects();
        marks
            .iter()
            .find_map(|mark| objects.iter().find_map(|path| open_if_it_has(path, mark)))
    };
    HANDLE.get_or_init(find).map(|handle| handle as *mut c_void)
}

fn open_if_it_has(path: &CStr, mark: &CStr) -> Option<usize> {
    // SAFETY: RTLD_NOLOAD only takes a reference to an object that is already loaded.
    let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    if handle.is_null() {
        return None;
    }
    let found = lookup(handle, mark).map(|_| handle as usize);
    if found.is_none() {
        // SAFETY: returns the reference taken above.
        unsafe { libc::dlclose(handle) };
    }
    found
}

/// The paths of the shared objects in this process, in load order.
pub fn loaded_objects() -> Vec<CString> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, list: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry, and `list` is the vector below.
        let (path, list) = unsafe {
            (
                CStr::from_ptr((*info).dlpi_name),
                &mut *list.cast::<Vec<CString>>(),
            )
        };
        if !path.is_empty() {
            list.push(path.to_owned());
        }
        0
    }
    let mut list = Vec::new();
    // SAFETY: the callback matches, and the vector outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut list).cast()) };
    list
}
