//! `MPI_Status`.

use super::Mpi;
use crate::real;

/// Room for any ABI's status. All zeros is a status with no bytes that was not cancelled.
#[derive(Clone, Copy, Default)]
#[repr(C, align(8))]
pub struct Status(pub(super) [i32; 8]);

impl Mpi {
    /// Source, tag and error follow each other in every ABI.
    #[inline]
    pub(super) fn status_field(&self, field: usize) -> usize {
        self.numbers.status_source_offset as usize / 4 + field
    }

    /// The status of a null or inactive request.
    #[inline]
    pub fn empty_status(&self) -> Status {
        let mut status = Status::default();
        status.0[self.status_field(0)] = self.numbers.any_source;
        status.0[self.status_field(1)] = self.numbers.any_tag;
        status
    }
}

impl Status {
    #[inline]
    pub fn source(&self, mpi: &Mpi) -> i32 {
        self.0[mpi.status_field(0)]
    }

    #[inline]
    pub fn tag(&self, mpi: &Mpi) -> i32 {
        self.0[mpi.status_field(1)]
    }

    /// The bytes received.
    #[inline]
    pub fn bytes(&self, mpi: &Mpi) -> usize {
        let (this, byte) = (std::ptr::from_ref(self), mpi.handles.byte);
        let mut small = 0i32;
        // SAFETY: a status, a predefined type and an int output.
        let _ = unsafe { real!(Get_count(this, byte, &mut small)) };
        usize::try_from(small).unwrap_or_else(|_| {
            let mut large = 0i64;
            // SAFETY: the same, with an MPI_Count output.
            let _ = unsafe { real!(Get_elements_x(this, byte, &mut large)) };
            large.max(0) as usize
        })
    }

    pub fn set_bytes(&mut self, mpi: &Mpi, bytes: usize) {
        // SAFETY: a status, a predefined type and an MPI_Count.
        let _ = unsafe { real!(Status_set_elements_x(self, mpi.handles.byte, bytes)) };
    }

    #[inline]
    pub fn is_cancelled(&self) -> bool {
        let mut flag = 0i32;
        // SAFETY: a status and an int output.
        let _ = unsafe { real!(Test_cancelled(std::ptr::from_ref(self), &mut flag)) };
        flag != 0
    }
}
