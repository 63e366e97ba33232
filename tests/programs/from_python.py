"""mpi4py with device arrays, as CuPy would hand them over. Two ranks."""

import ctypes
import os

import numpy
from mpi4py import MPI

COUNT = 30_000
world = MPI.COMM_WORLD
rank, peer = world.rank, 1 - world.rank

# The driver comes into the process after MPI, as with a late `import cupy`.
driver = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    assert getattr(driver, name)(*arguments) == 0, name


class DeviceArray:
    def __init__(self, values):
        self.address, self.size = ctypes.c_void_p(), ctypes.c_size_t(values.nbytes)
        call("cuMemAlloc_v2", ctypes.byref(self.address), self.size)
        call("cuMemcpyHtoD_v2", self.address, values.ctypes, self.size)
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": values.shape,
            "typestr": values.dtype.str,
            "data": (self.address.value, False),
        }

    def expect(self, values):
        got = numpy.empty_like(values)
        call("cuMemcpyDtoH_v2", got.ctypes, self.address, self.size)
        numpy.testing.assert_array_equal(got, values)


def values_of(owner):
    return numpy.arange(COUNT, dtype="f8") + COUNT * owner


def fresh_pair():
    return DeviceArray(values_of(rank)), DeviceArray(numpy.zeros(COUNT))


def nonblocking():
    mine, theirs = fresh_pair()
    statuses = []
    MPI.Request.Waitall([world.Irecv(theirs, peer), world.Isend(mine, peer)], statuses)
    assert statuses[0].Get_count(MPI.DOUBLE) == COUNT
    theirs.expect(values_of(peer))


def matched_probe_into_numpy():
    mine, on_host = DeviceArray(values_of(rank)), numpy.zeros(COUNT)
    request = world.Isend(mine, peer)
    world.Mprobe().Recv(on_host)
    request.Wait()
    numpy.testing.assert_array_equal(on_host, values_of(peer))


def between_pickled_objects():
    mine, theirs = fresh_pair()
    assert world.sendrecv({"from": rank}, peer) == {"from": peer}
    world.Sendrecv(mine, peer, recvbuf=theirs)
    assert world.sendrecv(None, peer) is None
    theirs.expect(values_of(peer))


def collectives():
    mine, theirs = fresh_pair()
    world.Iallreduce(mine, theirs, MPI.MAX).Wait()
    theirs.expect(values_of(1))
    world.Allreduce(MPI.IN_PLACE, mine)
    mine.expect(values_of(0) + values_of(1))


def newer_than_the_mpi():
    try:
        assert MPI.Request.Get_status_all([MPI.REQUEST_NULL])
    except NotImplementedError:
        assert MPI.Get_version() < (4, 1)


context = ctypes.c_void_p()
call("cuInit", 0)
call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
call("cuCtxSetCurrent", context)
for _ in range(3):
    nonblocking()
    matched_probe_into_numpy()
    between_pickled_objects()
    collectives()
newer_than_the_mpi()
os.write(1, f"PASS rank {rank}\n".encode())
