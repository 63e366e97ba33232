//! The C API. `mpistage.h` looks these up by name, so that a program links without the library.
//! A function whose signature changes gets a new number.

use std::ffi::{c_char, c_int, c_void};

use crate::config::{self, Mode};
use crate::cuda;
use crate::report::{self, Pool, Route};

/// `struct mpistage_counters`
#[repr(C)]
struct Counters {
    messages: [u64; Route::ALL.len()],
    bytes: [u64; Route::ALL.len()],
    held_bytes: [u64; Pool::ALL.len()],
    peak_bytes: [u64; Pool::ALL.len()],
    fallbacks: u64,
}

#[unsafe(no_mangle)]
extern "C" fn mpistage_v1_active() -> c_int {
    matches!(config::get().mode, Mode::Auto | Mode::Stage).into()
}

#[unsafe(no_mangle)]
extern "C" fn mpistage_v1_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

#[unsafe(no_mangle)]
extern "C" fn mpistage_v1_get_counters(counters: Option<&mut Counters>) -> c_int {
    let Some(counters) = counters else { return 0 };
    let traffic = Route::ALL.map(Route::traffic);
    *counters = Counters {
        messages: traffic.map(|route| route.messages),
        bytes: traffic.map(|route| route.bytes),
        held_bytes: Pool::ALL.map(Pool::held_bytes),
        peak_bytes: Pool::ALL.map(Pool::peak_bytes),
        fallbacks: report::fallbacks().values().sum(),
    };
    1
}

#[unsafe(no_mangle)]
extern "C" fn mpistage_v1_order_after(stream: *mut c_void) -> c_int {
    cuda::order_after(stream as usize);
    (mpistage_v1_active() != 0 && config::get().stream_order).into()
}
