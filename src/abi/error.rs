//! Errors, and their way to the application's error handler.

use super::{Handle, Mpi, Scope};
use crate::real;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The real MPI's code. Its error handler has run.
    #[error("MPI error {0}")]
    Raised(i32),
    /// An error class that MPI itself would have given, so it needs no log line.
    #[error("MPI error class {0}")]
    Class(i32),
    #[error("this MPI does not have {0}")]
    Missing(&'static str),
    /// What this library could not do: the cause, and the way out.
    #[error("{0}")]
    Failed(Box<str>),
    /// The same, where the standard names an error class for it.
    #[error("{1}")]
    Refused(i32, Box<str>),
}

impl Error {
    pub fn failed(cause: impl std::fmt::Display) -> Self {
        Self::Failed(cause.to_string().into())
    }

    pub fn refused(class: i32, cause: impl std::fmt::Display) -> Self {
        Self::Refused(class, cause.to_string().into())
    }
}

impl From<crate::cuda::Error> for Error {
    fn from(error: crate::cuda::Error) -> Self {
        Self::failed(error)
    }
}

/// mpi4py takes our export for a sign that MPI has the function. This is its own code for one that
/// is absent, which gives the `NotImplementedError` that Python programs catch.
const MPI4PY_UNAVAILABLE: i32 = 0xaaaa_aaaa_u32 as i32;

fn has_mpi4py() -> bool {
    let objects = super::loaded_objects();
    objects
        .iter()
        .any(|path| path.to_string_lossy().contains("/mpi4py/MPI."))
}

impl Mpi {
    /// Logs an error of our own, runs the error handler if it has not run, and gives the code.
    #[cold]
    pub fn raise(&self, error: Error, function: &str, scope: Scope<Handle>) -> i32 {
        let class = match error {
            Error::Raised(code) => return code,
            Error::Class(class) | Error::Refused(class, _) => class,
            Error::Missing(_) if has_mpi4py() => return MPI4PY_UNAVAILABLE,
            Error::Missing(_) => self.numbers.err_unsupported_operation,
            Error::Failed(_) => self.numbers.err_other,
        };
        if !matches!(error, Error::Class(_)) {
            log::error!("{function}: {error}");
        }
        // SAFETY: each takes a handle of its kind and an integer.
        let _ = unsafe {
            match scope {
                Scope::Comm(comm) => real!(Comm_call_errhandler(comm, class)),
                Scope::Window(window) => real!(Win_call_errhandler(window, class)),
                Scope::File(file) => real!(File_call_errhandler(file, class)),
                Scope::World if self.is_running() => {
                    real!(Comm_call_errhandler(self.handles.comm_world, class))
                }
                Scope::World => Ok(()),
            }
        };
        class
    }

    /// Whether the error is of that class. MPICH's codes carry more than their class.
    pub fn is_class(&self, error: &Error, class: i32) -> bool {
        let Error::Raised(code) = *error else {
            return matches!(*error, Error::Class(own) | Error::Refused(own, _) if own == class);
        };
        let mut found = 0i32;
        // SAFETY: an integer and an int output.
        let _ = unsafe { real!(Error_class(code, &mut found)) };
        found == class
    }
}
