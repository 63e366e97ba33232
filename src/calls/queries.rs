//! The extensions through which programs ask whether their MPI is CUDA-aware.

use crate::abi::{self, Error, Symbol, Word};
use crate::config::{self, Mode};
use std::ffi::c_int;

/// MPICH's `MPIX_GPU_SUPPORT_CUDA`.
const CUDA: c_int = 0;

fn library_answers() -> bool {
    matches!(config::get().mode, Mode::Auto | Mode::Stage) && abi::mpi().is_some()
}

#[unsafe(no_mangle)]
pub extern "C" fn MPIX_Query_cuda_support() -> c_int {
    (library_answers() || abi::claims_cuda()).into()
}

/// # Safety
/// `supported` must be null or point to an `int`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn MPIX_GPU_query_support(
    kind: c_int,
    supported: *mut c_int,
) -> c_int {
    static REAL: Symbol = Symbol::new("PMPIX_GPU_query_support\0");
    let ours = kind == CUDA && library_answers();
    // SAFETY: the application's own arguments.
    unsafe {
        if !ours && REAL.exists() {
            return match REAL.call(&[kind.word(), supported.word()]) {
                Err(Error::Raised(code)) => code,
                _ => 0,
            };
        }
        if let Some(supported) = supported.as_mut() {
            *supported = (kind == CUDA && MPIX_Query_cuda_support() != 0).into();
        }
    }
    0
}
