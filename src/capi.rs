//! The C API of `mpistage.h`.
