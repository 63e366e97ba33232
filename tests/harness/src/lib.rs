//! Runs the MPI test programs under real launchers.
