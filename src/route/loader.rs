//! Questions about the libraries that others have loaded into this process.

use libloading::os::unix::Library;
use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// A library that is already in the process.
pub(super) fn attach(name: &CStr) -> Option<Library> {
    let name = OsStr::from_bytes(name.to_bytes());
    // SAFETY: RTLD_NOLOAD runs no initialiser.
    unsafe { Library::open(Some(name), libc::RTLD_NOLOAD | libc::RTLD_LAZY) }.ok()
}

/// The real path of the file from which a loaded object gets a symbol.
pub(super) fn file_defining(object: &CStr, symbol: &CStr) -> Option<PathBuf> {
    let library = attach(object)?;
    // SAFETY: the address is only given to `dladdr`, whose name lives as long as `library`.
    unsafe {
        let address = *library.get::<*const c_void>(symbol).ok()?;
        let mut info: libc::Dl_info = std::mem::zeroed();
        let name = (libc::dladdr(address, &mut info) != 0).then_some(info.dli_fname)?;
        let path = Path::new(OsStr::from_bytes(CStr::from_ptr(name).to_bytes()));
        path.canonicalize().ok()
    }
}
