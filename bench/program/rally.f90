! The latency case's loop through MPI's Fortran binding. The type mirrors Rally in bench.h.
subroutine rally_in_fortran(rally) bind(c)
  use, intrinsic :: iso_c_binding
  use mpi
  implicit none
  integer, parameter :: phases = 4, send_tag = 1

  type, bind(c) :: rally_type
    type(c_ptr) :: send(phases), recv
    type(c_funptr) :: stage_out, stage_in
    integer(c_long) :: first, iterations
    integer(c_int) :: bytes, peer, source, tag, serves, by_hand
  end type
  type(rally_type), intent(in) :: rally

  abstract interface
    subroutine copy_out(phase) bind(c)
      import :: c_int
      integer(c_int), value :: phase
    end subroutine
    subroutine copy_in() bind(c)
    end subroutine
  end interface

  procedure(copy_out), pointer :: stage_out
  procedure(copy_in), pointer :: stage_in
  integer(c_int8_t), pointer, contiguous :: send(:), recv(:)
  integer(c_long) :: i
  integer :: phase, turn, error

  call c_f_procpointer(rally%stage_out, stage_out)
  call c_f_procpointer(rally%stage_in, stage_in)
  call c_f_pointer(rally%recv, recv, [rally%bytes])
  do i = rally%first, rally%first + rally%iterations - 1
    phase = int(mod(i, int(phases, c_long)))
    call c_f_pointer(rally%send(phase + 1), send, [rally%bytes])
    do turn = 0, 1
      if (turn /= rally%serves) then
        if (rally%by_hand /= 0) call stage_out(phase)
        call MPI_Send(send, rally%bytes, MPI_BYTE, rally%peer, send_tag, MPI_COMM_WORLD, error)
      else
        call MPI_Recv(recv, rally%bytes, MPI_BYTE, rally%source, rally%tag, MPI_COMM_WORLD, &
                      MPI_STATUS_IGNORE, error)
        if (rally%by_hand /= 0) call stage_in()
      end if
    end do
  end do
end subroutine
