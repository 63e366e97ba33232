//! Asks the network adapters whether they can register a piece of memory, through the libibverbs
//! that the MPI has loaded.

use super::loader;
use libloading::os::unix::Library;
use std::ffi::{CStr, c_int, c_void};
use std::io;

/// The same names exist in version 1.0, with other structures.
const VERSION: &CStr = c"IBVERBS_1.1";
/// `IBV_ACCESS_LOCAL_WRITE`, `IBV_ACCESS_REMOTE_WRITE` and `IBV_ACCESS_REMOTE_READ`.
const ACCESS: c_int = 7;

type Object = *mut c_void;
type Create = unsafe extern "C" fn(Object) -> Object;
type Destroy = unsafe extern "C" fn(Object) -> c_int;

pub(super) struct Verbs {
    get_device_list: unsafe extern "C" fn(*mut c_int) -> *mut Object,
    free_device_list: unsafe extern "C" fn(*mut Object),
    open_device: Create,
    close_device: Destroy,
    alloc_pd: Create,
    dealloc_pd: Destroy,
    reg_mr: unsafe extern "C" fn(Object, usize, usize, c_int) -> Object,
    dereg_mr: Destroy,
    _library: Library,
}

/// # Safety
/// `F` must be the function's type.
unsafe fn function<F>(handle: *mut c_void, name: &CStr) -> Option<F> {
    // SAFETY: an open handle, and the caller's promise.
    unsafe {
        let address = libc::dlvsym(handle, name.as_ptr(), VERSION.as_ptr());
        (!address.is_null()).then(|| std::mem::transmute_copy(&address))
    }
}

impl Verbs {
    /// `None` unless it is in the process and has an adapter.
    pub fn loaded() -> Option<Self> {
        let handle = loader::attach(c"libibverbs.so.1")?.into_raw();
        // SAFETY: the signatures are those of infiniband/verbs.h.
        let verbs = unsafe {
            Self {
                _library: Library::from_raw(handle),
                get_device_list: function(handle, c"ibv_get_device_list")?,
                free_device_list: function(handle, c"ibv_free_device_list")?,
                open_device: function(handle, c"ibv_open_device")?,
                close_device: function(handle, c"ibv_close_device")?,
                alloc_pd: function(handle, c"ibv_alloc_pd")?,
                dealloc_pd: function(handle, c"ibv_dealloc_pd")?,
                reg_mr: function(handle, c"ibv_reg_mr")?,
                dereg_mr: function(handle, c"ibv_dereg_mr")?,
            }
        };
        verbs.find_in_adapters(|_| Some(())).map(|()| verbs)
    }

    /// The error of an adapter that registers ordinary memory, but not `bytes` at one of `samples`.
    /// One that registers nothing says nothing about pinned memory.
    pub fn refusal(&self, samples: &[usize], bytes: usize) -> Option<io::Error> {
        let mut ordinary = vec![1u8; bytes];
        let ordinary = ordinary.as_mut_ptr() as usize;
        self.find_in_adapters(|adapter| {
            self.in_domain(adapter, |domain| {
                self.register(domain, ordinary, bytes).ok()?;
                let fails = |&sample: &usize| self.register(domain, sample, bytes).err();
                samples.iter().find_map(fails)
            })
        })
    }

    fn find_in_adapters<T>(&self, look: impl Fn(Object) -> Option<T>) -> Option<T> {
        let mut count = 0;
        // SAFETY: the list holds `count` devices until it is freed.
        unsafe {
            let list = std::ptr::NonNull::new((self.get_device_list)(&mut count))?;
            let found = (0..count as usize).find_map(|index| look(list.add(index).read()));
            (self.free_device_list)(list.as_ptr());
            found
        }
    }

    fn in_domain<T>(&self, adapter: Object, work: impl Fn(Object) -> Option<T>) -> Option<T> {
        // SAFETY: each object is used only if it was made, and is destroyed before its parent.
        unsafe {
            let context = Some((self.open_device)(adapter)).filter(|it| !it.is_null())?;
            let domain = Some((self.alloc_pd)(context)).filter(|it| !it.is_null());
            let result = domain.and_then(work);
            domain.map(|domain| (self.dealloc_pd)(domain));
            (self.close_device)(context);
            result
        }
    }

    fn register(&self, domain: Object, address: usize, bytes: usize) -> io::Result<()> {
        // SAFETY: the kernel checks the range, and no key to it is given out.
        unsafe {
            let region = (self.reg_mr)(domain, address, bytes, ACCESS);
            if region.is_null() {
                return Err(io::Error::last_os_error());
            }
            (self.dereg_mr)(region);
        }
        Ok(())
    }
}
