//! Makes any MPI take CUDA device pointers. `docs/architecture.md` shows how the parts fit.
