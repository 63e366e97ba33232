//! The library's own copy of GCC's unwinder, which `build.rs` links in.

use std::ffi::{c_int, c_void};

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        argument: *mut c_void,
    ) -> c_int;
}

/// A copy learns the sizes of the registers when it first walks a stack. Until then it aborts when
/// another copy takes an exception through our frames, as from a C++ error handler.
pub(super) fn prepare() {
    const END_OF_STACK: c_int = 5;
    extern "C" fn stop(_context: *mut c_void, _argument: *mut c_void) -> c_int {
        END_OF_STACK
    }
    // SAFETY: the callback has the right type and uses neither argument.
    unsafe { _Unwind_Backtrace(stop, std::ptr::null_mut()) };
}
