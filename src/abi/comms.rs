//! Questions about communicators.

use super::{Handle, Mpi, Result};
use crate::real;

impl Mpi {
    pub fn rank(&self, comm: Handle) -> Result<i32> {
        let mut rank = 0i32;
        // SAFETY: a handle, which MPI checks, and an int output.
        unsafe { real!(Comm_rank(comm, &mut rank)) }.map(|()| rank)
    }

    pub fn size(&self, comm: Handle) -> Result<i32> {
        let mut size = 0i32;
        // SAFETY: as in `rank`.
        unsafe { real!(Comm_size(comm, &mut size)) }.map(|()| size)
    }

    pub fn is_inter(&self, comm: Handle) -> Result<bool> {
        let mut flag = 0i32;
        // SAFETY: as in `rank`.
        unsafe { real!(Comm_test_inter(comm, &mut flag)) }.map(|()| flag != 0)
    }

    /// Where the given ranks of `MPI_COMM_WORLD` stand in `comm`: `MPI_UNDEFINED` if outside it.
    pub fn ranks_in(&self, comm: Handle, world_ranks: &[i32]) -> Result<Vec<i32>> {
        let mut ranks = vec![0i32; world_ranks.len()];
        let (from, to) = (world_ranks.as_ptr(), ranks.as_mut_ptr());
        // SAFETY: both arrays hold `len` ints, and the groups are made and freed here.
        unsafe {
            let world = self.new_handle(|out| real!(Comm_group(self.handles.comm_world, out)))?;
            let group = self.new_handle(|out| real!(Comm_group(comm, out)))?;
            real!(Group_translate_ranks(
                world,
                world_ranks.len(),
                from,
                group,
                to
            ))?;
            self.with_handle(world, |group| real!(Group_free(group)))?;
            self.with_handle(group, |group| real!(Group_free(group)))?;
        }
        Ok(ranks)
    }

    pub fn duplicate_comm(&self, comm: Handle) -> Result<Handle> {
        // SAFETY: a handle and a handle output.
        self.new_handle(|out| unsafe { real!(Comm_dup(comm, out)) })
    }

    pub fn free_comm(&self, comm: Handle) -> Result<Handle> {
        // SAFETY: a pointer to a handle.
        self.with_handle(comm, |comm| unsafe { real!(Comm_free(comm)) })
    }

    pub fn free_datatype(&self, datatype: Handle) -> Result<Handle> {
        // SAFETY: a pointer to a handle.
        self.with_handle(datatype, |datatype| unsafe { real!(Type_free(datatype)) })
    }
}
