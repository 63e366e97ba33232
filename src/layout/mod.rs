//! MPI datatypes as byte ranges.
