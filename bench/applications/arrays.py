"""mpi4py on GPU arrays of CuPy, Numba and PyTorch, with every result checked.

mpirun -n 2 mpistage run python3 arrays.py
"""

import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from mpi4py import MPI

WORLD = MPI.COMM_WORLD
RANK, RANKS = WORLD.Get_rank(), WORLD.Get_size()
NEXT, PREVIOUS = (RANK + 1) % RANKS, (RANK - 1) % RANKS

# How a library moves an array to the GPU, and back.
Mover = Callable[[Any], Any]


def with_cupy() -> tuple[Mover, Mover]:
    import cupy

    # The addition is a kernel that may still be running when MPI is called.
    return lambda host: cupy.asarray(host - 1) + 1, cupy.asnumpy


def with_numba() -> tuple[Mover, Mover]:
    from numba import cuda

    return cuda.to_device, lambda array: array.copy_to_host()


def with_torch() -> tuple[Mover, Mover]:
    import torch

    return (
        lambda host: torch.from_numpy(host - 1).cuda() + 1,
        lambda tensor: tensor.cpu().numpy(),
    )


def values(rank: int, count: int) -> Any:
    return np.arange(count, dtype=np.float64) * (rank + 2) + rank + 1


def exchanges(to_gpu: Mover, count: int) -> Iterator[tuple[str, Any, Any]]:
    """Each call's name, the GPU array that it filled, and what that should hold."""
    everyone = [values(rank, count) for rank in range(RANKS)]

    def mine() -> Any:
        return to_gpu(everyone[RANK])

    def empty() -> Any:
        return to_gpu(np.zeros(count))

    WORLD.Sendrecv(mine(), NEXT, recvbuf=(got := empty()), source=PREVIOUS)
    yield "Sendrecv", got, everyone[PREVIOUS]

    sent, got = mine(), empty()
    MPI.Request.Waitall(
        [WORLD.Irecv(got, MPI.ANY_SOURCE, 1), WORLD.Isend(sent, NEXT, 1)]
    )
    yield "Isend", got, everyone[PREVIOUS]

    WORLD.Allreduce(MPI.IN_PLACE, got := mine())
    yield "Allreduce", got, sum(everyone)

    WORLD.Ibcast(got := mine()).Wait()
    yield "Ibcast", got, everyone[0]

    WORLD.Alltoall(mine(), got := empty())
    yield (
        "Alltoall",
        got,
        np.concatenate([np.split(one, RANKS)[RANK] for one in everyone]),
    )

    every_other = MPI.DOUBLE.Create_vector(count // 2, 1, 2).Commit()
    got = empty()
    WORLD.Sendrecv(
        (mine(), 1, every_other), NEXT, recvbuf=(got, 1, every_other), source=PREVIOUS
    )
    every_other.Free()
    yield "vector", got, np.where(np.arange(count) % 2, 0, everyone[PREVIOUS])


def check(library: Callable[[], tuple[Mover, Mover]]) -> str:
    try:
        to_gpu, to_host = library()
    except ImportError:
        return "unsupported"
    wrong = [
        f"{call} of {count} doubles"
        for count in (2 * RANKS, 3000 * RANKS, 1_000_000 * RANKS)
        for call, got, wanted in exchanges(to_gpu, count)
        if not np.array_equal(to_host(got), wanted)
    ]
    if wrong:
        print(f"rank {RANK} got wrong data in {', '.join(wrong)}", flush=True)
    return "wrong" if WORLD.allreduce(len(wrong)) else "ok"


def main() -> int:
    verdicts = []
    for name, library in (
        ("CuPy", with_cupy),
        ("Numba", with_numba),
        ("PyTorch", with_torch),
    ):
        verdicts.append(check(library))
        if RANK == 0:
            print(f"{name}: {verdicts[-1]}", flush=True)
    return int("wrong" in verdicts or "ok" not in verdicts)


if __name__ == "__main__":
    sys.exit(main())
