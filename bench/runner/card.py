"""The GPU, and the two ways in which ranks can share it."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import tempfile
from typing import Self

from . import processes

CARDS = {"mps": "MPS", "shared": "shared"}
CONTROL = "nvidia-cuda-mps-control"


def describe() -> str | None:
    """The GPU's name and driver, or None without one."""
    if not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    if answer.returncode or not answer.stdout.strip():
        return None
    return answer.stdout.splitlines()[0].replace(", ", ", driver ")


def keep_awake() -> None:
    """Holds the driver open, with no context, so that no job pays for waking the GPU."""
    with contextlib.suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuInit(0)


class Mps:
    """An MPS daemon of our own, which the jobs started meanwhile find through the environment."""

    VARIABLES = ("CUDA_MPS_PIPE_DIRECTORY", "CUDA_MPS_LOG_DIRECTORY")

    def __enter__(self) -> Self:
        self.earlier_children = processes.own_children()
        self.folder = tempfile.mkdtemp(prefix="mps")
        os.environ.update(dict.fromkeys(self.VARIABLES, self.folder))
        try:
            quiet = subprocess.DEVNULL
            subprocess.run(
                [CONTROL, "-d"], stdout=quiet, stderr=quiet, check=True, timeout=20
            )
        except BaseException:
            self.forget()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run([CONTROL], input=b"quit\n", check=False, timeout=10)
        self.forget()

    def forget(self) -> None:
        processes.end_children(keep=self.earlier_children)
        for name in self.VARIABLES:
            os.environ.pop(name, None)
        shutil.rmtree(self.folder, ignore_errors=True)

    def restart(self) -> None:
        """A client killed in mid-kernel can leave the server unusable."""
        self.__exit__()
        self.__enter__()
