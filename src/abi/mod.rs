//! The real MPI, whichever ABI it has.
