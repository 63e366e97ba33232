! Device buffers through one Fortran binding: -DMPIF_H, -DUSE_MPI or -DUSE_MPI_F08. Two ranks.

#ifdef USE_MPI_F08
#define HANDLE(kind) type(kind)
#define SOURCE_OF(status) status%MPI_SOURCE
#else
#define HANDLE(kind) integer
#define SOURCE_OF(status) status(MPI_SOURCE)
#endif
! Without interfaces, gfortran wants every buffer to have the rank of MPI_IN_PLACE.
#ifdef USE_MPI_F08
#define BUFFER(array) array
#else
#define BUFFER(array) array(1)
#endif
#define EXPECT(array, values) call device_expect(c_loc(array), values, n, __LINE__)

program fortran
  use, intrinsic :: iso_c_binding
#if defined(USE_MPI_F08)
  use mpi_f08
#elif defined(USE_MPI)
  use mpi
#endif
  implicit none
#ifdef MPIF_H
  include 'mpif.h'
#endif

  interface
    type(c_ptr) function device_integers(count) bind(c)
      import
      integer(c_int), value :: count
    end function
    subroutine device_write(at, values, count) bind(c)
      import
      type(c_ptr), value :: at
      integer(c_int), intent(in) :: values(*)
      integer(c_int), value :: count
    end subroutine
    subroutine device_expect(at, values, count, line) bind(c)
      import
      type(c_ptr), value :: at
      integer(c_int), intent(in) :: values(*)
      integer(c_int), value :: count, line
    end subroutine
  end interface

  integer, parameter :: n = 20000
  integer, pointer, contiguous :: a(:), b(:)
  integer :: rank, peer, error, round
#ifdef USE_MPI_F08
  type(MPI_Status) :: status
#else
  integer :: status(MPI_STATUS_SIZE)
#endif

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  peer = 1 - rank
  call c_f_pointer(device_integers(n), a, [n])
  call c_f_pointer(device_integers(n), b, [n])
  do round = 1, 3
    call blocking()
    call nonblocking()
    call persistent()
    call probed()
    call from_bottom()
    call in_place()
#ifdef USE_MPI_F08
    if (MPI_SUBARRAYS_SUPPORTED) call array_section()
#endif
  end do
  call MPI_Finalize(error)
  print '(a, i0)', 'PASS rank ', rank

contains

  function values_of(owner) result(values)
    integer, intent(in) :: owner
    integer :: values(n), i
    values = [(i + n*(owner + 2*round), i=1, n)]
  end function

  subroutine refill()
    call device_write(c_loc(a), values_of(rank), n)
    call device_write(c_loc(b), 0*values_of(rank), n)
  end subroutine

  subroutine check_status()
    integer :: count
    call MPI_Get_count(status, MPI_INTEGER, count, error)
    if (count /= n .or. SOURCE_OF(status) /= peer) error stop 'FAIL: wrong status'
  end subroutine

  subroutine blocking()
    call refill()
    if (rank == 0) call MPI_Send(BUFFER(a), n, MPI_INTEGER, peer, 0, MPI_COMM_WORLD, error)
    call MPI_Recv(BUFFER(b), n, MPI_INTEGER, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, status, error)
    if (rank == 1) call MPI_Ssend(BUFFER(a), n, MPI_INTEGER, peer, 0, MPI_COMM_WORLD, error)
    call check_status()
    EXPECT(b, values_of(peer))
    call MPI_Sendrecv_replace(BUFFER(a), n, MPI_INTEGER, peer, 0, peer, 0, MPI_COMM_WORLD, status, error)
    EXPECT(a, values_of(peer))
  end subroutine

  subroutine nonblocking()
    HANDLE(MPI_Request) :: requests(2)
    integer :: index
    logical :: done
    call refill()
    call MPI_Irecv(BUFFER(b), n, MPI_INTEGER, peer, 0, MPI_COMM_WORLD, requests(1), error)
    call MPI_Isend(BUFFER(a), n, MPI_INTEGER, peer, 0, MPI_COMM_WORLD, requests(2), error)
    call MPI_Waitany(1, requests, index, status, error)
    call check_status()
    EXPECT(b, values_of(peer))
    done = .false.
    do while (.not. done)
      call MPI_Test(requests(2), done, status, error)
    end do
    if (requests(1) /= MPI_REQUEST_NULL .or. requests(2) /= MPI_REQUEST_NULL) error stop 'FAIL: a request is left'
  end subroutine

  subroutine persistent()
    HANDLE(MPI_Request) :: requests(2)
    integer :: start
    call MPI_Recv_init(BUFFER(b), n, MPI_INTEGER, peer, 0, MPI_COMM_WORLD, requests(1), error)
    call MPI_Send_init(BUFFER(a), n, MPI_INTEGER, peer, 0, MPI_COMM_WORLD, requests(2), error)
    do start = 1, 2
      call device_write(c_loc(a), start*values_of(rank), n)
      call MPI_Startall(2, requests, error)
      call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, error)
      EXPECT(b, start*values_of(peer))
    end do
    call MPI_Request_free(requests(1), error)
    call MPI_Request_free(requests(2), error)
  end subroutine

  subroutine probed()
    HANDLE(MPI_Request) :: request
    HANDLE(MPI_Message) :: message
    HANDLE(MPI_Comm) :: comm
    call refill()
    call MPI_Comm_dup(MPI_COMM_WORLD, comm, error)
    call MPI_Isend(BUFFER(a), n, MPI_INTEGER, peer, 0, comm, request, error)
    call MPI_Probe(peer, 0, comm, status, error)
    call check_status()
    call MPI_Mprobe(peer, 0, comm, message, status, error)
    call MPI_Mrecv(BUFFER(b), n, MPI_INTEGER, message, status, error)
    call check_status()
    call MPI_Wait(request, MPI_STATUS_IGNORE, error)
    EXPECT(b, values_of(peer))
    call MPI_Comm_free(comm, error)
  end subroutine

  subroutine from_bottom()
    HANDLE(MPI_Datatype) :: types(2)
    integer(MPI_ADDRESS_KIND) :: addresses(2)
    integer :: i
    call refill()
    call MPI_Get_address(BUFFER(a), addresses(1), error)
    call MPI_Get_address(BUFFER(b), addresses(2), error)
    do i = 1, 2
      call MPI_Type_create_hindexed(1, [n], addresses(i:i), MPI_INTEGER, types(i), error)
      call MPI_Type_commit(types(i), error)
    end do
    call MPI_Sendrecv(MPI_BOTTOM, 1, types(1), peer, 0, MPI_BOTTOM, 1, types(2), peer, 0, &
                      MPI_COMM_WORLD, status, error)
    EXPECT(b, values_of(peer))
    do i = 1, 2
      call MPI_Type_free(types(i), error)
    end do
  end subroutine

  subroutine in_place()
    call refill()
    call MPI_Allreduce(BUFFER(a), BUFFER(b), n, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD, error)
    EXPECT(b, values_of(1))
    call MPI_Allreduce(MPI_IN_PLACE, BUFFER(a), n, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
    EXPECT(a, values_of(0) + values_of(1))
    call refill()
    call MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, BUFFER(a), n/2, MPI_INTEGER, MPI_COMM_WORLD, error)
    EXPECT(a, merge(values_of(0), values_of(1), values_of(0) <= n/2 + 2*n*round))
  end subroutine

#ifdef USE_MPI_F08
  ! The binding turns a section into a derived type of its own.
  subroutine array_section()
    call refill()
    call MPI_Sendrecv(a(1:n:2), n/2, MPI_INTEGER, peer, 0, b(1:n:2), n/2, MPI_INTEGER, peer, 0, MPI_COMM_WORLD, status)
    EXPECT(b, values_of(peer)*mod(values_of(peer), 2))
  end subroutine
#endif

end program
