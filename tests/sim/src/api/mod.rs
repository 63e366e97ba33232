//! The exported functions, grouped as in the driver's manual.

use crate::error::{INVALID_VALUE, Result};
use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

macro_rules! export_when {
    ($state:expr; $($(#[$doc:meta])* fn $name:ident($($arg:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        $(#[$doc])*
        #[unsafe(no_mangle)]
        pub unsafe extern "C" fn $name($($arg: $type),*) -> i32 {
            crate::api::enter(stringify!($name), $state, || $body)
        }
    )*};
}

/// Exports functions that need an initialised driver.
macro_rules! export {
    ($($functions:tt)*) => { export_when!(crate::driver::running(); $($functions)*); };
}

/// Exports functions that work before `cuInit`.
macro_rules! export_always {
    ($($functions:tt)*) => { export_when!(Ok(()); $($functions)*); };
}

mod allocate;
mod context;
mod copy;
mod device;
mod graph;
mod ipc;
mod module;
mod pointer;
mod stream;
mod vmm;

fn enter(name: &'static str, state: Result, body: impl FnOnce() -> Result) -> i32 {
    let outcome = state
        .and_then(|()| crate::faults::inject(name))
        .and_then(|()| body());
    outcome.map_or_else(|error| error.0, |()| 0)
}

/// A caller's pointer to a result.
#[repr(transparent)]
pub struct Out<'a, T>(Option<&'a mut MaybeUninit<T>>);

impl<T> Out<'_, T> {
    fn set(self, value: T) -> Result {
        self.0.ok_or(INVALID_VALUE)?.write(value);
        Ok(())
    }

    fn set_if_wanted(self, value: T) {
        self.0.map(|place| place.write(value));
    }
}

/// A caller's C string.
#[repr(transparent)]
pub struct Text<'a>(Option<&'a c_char>);

impl<'a> Text<'a> {
    fn get(self) -> Result<&'a str> {
        // SAFETY: the driver's interface has a C string here.
        let text = unsafe { CStr::from_ptr(self.0.ok_or(INVALID_VALUE)?) };
        text.to_str().map_err(|_| INVALID_VALUE)
    }
}

/// A caller's array, whose length is another argument.
#[repr(transparent)]
pub struct Array<T>(*const T);

impl<T> Array<T> {
    fn get(&self, length: usize) -> Result<&[T]> {
        crate::error::require(!self.0.is_null(), INVALID_VALUE)?;
        // SAFETY: the driver's interface has this many elements here.
        Ok(unsafe { std::slice::from_raw_parts(self.0, length) })
    }
}
