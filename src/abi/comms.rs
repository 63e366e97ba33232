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
        self.translate(
            self.group(self.handles.comm_world)?,
            world_ranks,
            self.group(comm)?,
        )
    }

    /// Where a window's ranks stand in `MPI_COMM_WORLD`: `MPI_UNDEFINED` if outside it.
    pub fn world_ranks_of(&self, window: Handle) -> Result<Vec<i32>> {
        let mut size = 0i32;
        // SAFETY: handles, which MPI checks, and outputs.
        let group = unsafe {
            let group = self.new_handle(|out| real!(Win_get_group(window, out)))?;
            real!(Group_size(group, &mut size)).map(|()| group)?
        };
        self.translate(
            group,
            &Vec::from_iter(0..size),
            self.group(self.handles.comm_world)?,
        )
    }

    fn group(&self, comm: Handle) -> Result<Handle> {
        // SAFETY: a handle and a handle output.
        self.new_handle(|out| unsafe { real!(Comm_group(comm, out)) })
    }

    /// Frees both groups.
    fn translate(&self, from: Handle, ranks: &[i32], to: Handle) -> Result<Vec<i32>> {
        let mut translated = vec![0i32; ranks.len()];
        let (input, output) = (ranks.as_ptr(), translated.as_mut_ptr());
        // SAFETY: both arrays hold `len` ints.
        unsafe {
            real!(Group_translate_ranks(from, ranks.len(), input, to, output))?;
            self.with_handle(from, |group| real!(Group_free(group)))?;
            self.with_handle(to, |group| real!(Group_free(group)))?;
        }
        Ok(translated)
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
