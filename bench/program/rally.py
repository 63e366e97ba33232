"""The latency case's loop through mpi4py: rally.py LIBMPIBENCH [the arguments of mpibench]."""

import ctypes
import os
import sys
from typing import Any

import mpi4py

PHASES = 4
SEND_TAG = 1


class Rally(ctypes.Structure):
    """Mirrors Rally in bench.h."""

    _fields_ = (
        ("send", ctypes.c_void_p * PHASES),
        ("recv", ctypes.c_void_p),
        ("stage_out", ctypes.CFUNCTYPE(None, ctypes.c_int)),
        ("stage_in", ctypes.CFUNCTYPE(None)),
        *((name, ctypes.c_long) for name in ("first", "iterations")),
        *(
            (name, ctypes.c_int)
            for name in ("bytes", "peer", "source", "tag", "serves", "by_hand")
        ),
    )


def rally_in_python(pointer: Any) -> None:
    rally = pointer.contents
    send = [
        (MPI.buffer.fromaddress(address, rally.bytes), MPI.BYTE)
        for address in rally.send
    ]
    recv = (MPI.buffer.fromaddress(rally.recv, rally.bytes), MPI.BYTE)
    world, peer, source, tag = MPI.COMM_WORLD, rally.peer, rally.source, rally.tag
    by_hand, stage_out, stage_in = rally.by_hand, rally.stage_out, rally.stage_in
    turns = (True, False) if rally.serves else (False, True)
    for i in range(rally.first, rally.first + rally.iterations):
        for sending in turns:
            if sending:
                if by_hand:
                    stage_out(i % PHASES)
                world.Send(send[i % PHASES], peer, SEND_TAG)
            else:
                world.Recv(recv, source, tag)
                if by_hand:
                    stage_in()


if __name__ == "__main__":
    mpi4py.rc.initialize = False  # the benchmark starts and ends MPI itself
    from mpi4py import MPI

    loop = ctypes.CFUNCTYPE(None, ctypes.POINTER(Rally))(rally_in_python)
    arguments = [os.fsencode(argument) for argument in sys.argv[1:]]
    argv = (ctypes.c_char_p * (len(arguments) + 1))(*arguments, None)
    sys.exit(ctypes.CDLL(sys.argv[1]).bench_run(len(arguments), argv, loop))
