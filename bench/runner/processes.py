"""Child processes that are watched for silence and leave nothing behind."""

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Ranks that outlive their launcher become our children, so they can still be found."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def children_by_parent() -> dict[int, list[int]]:
    tree: dict[int, list[int]] = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            tree.setdefault(parent, []).append(int(stat.parent.name))
    return tree


def own_children() -> set[int]:
    return set(children_by_parent().get(os.getpid(), []))


def kill_below(root: int) -> None:
    tree = children_by_parent()
    found = list(tree.get(root, []))
    for pid in found:
        found += tree.get(pid, [])
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def end_children(keep: set[int]) -> None:
    """Kills and reaps our other children; theirs come to us in turn."""
    deadline = time.monotonic() + 10
    while (left := own_children() - keep) and time.monotonic() < deadline:
        for pid in left:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, os.WNOHANG)
        time.sleep(0.01)


@dataclass(frozen=True)
class Command:
    words: Sequence[str]
    environment: Mapping[str, str]
    folder: Path | None = None


class Process:
    """A launcher with its ranks, as a context manager."""

    def __init__(self, command: Command) -> None:
        self.earlier_children = own_children()
        self.popen = subprocess.Popen(
            command.words,
            env={**os.environ, **command.environment},
            cwd=command.folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.deadline = float("inf")
        self.timed_out = False
        self.first_lines: list[str] = []
        self.last_lines: deque[str] = deque(maxlen=6)

    def allow(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds

    def lines(self) -> Iterator[str]:
        """The output, until it ends or the time allowed is over."""
        assert self.popen.stdout
        pipe, pending = self.popen.stdout.fileno(), b""
        while (left := self.deadline - time.monotonic()) > 0:
            if not select.select([pipe], [], [], min(left, 0.2))[0]:
                if self.popen.poll() is None:
                    continue
                return
            chunk = os.read(pipe, 65536)
            if not chunk:
                return
            *whole, pending = (pending + chunk).split(b"\n")
            for line in whole:
                yield line.decode(errors="replace").rstrip()
        self.timed_out = True

    def remember(self, line: str) -> None:
        if line.strip("-= "):
            (self.first_lines if len(self.first_lines) < 6 else self.last_lines).append(
                line[:200]
            )

    def said(self) -> str:
        return "\n".join([*self.first_lines, *self.last_lines])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, raised: object, *_: object) -> None:
        # With its ranks dead, a launcher removes their shared memory and exits by itself.
        if self.timed_out or raised:
            kill_below(self.popen.pid)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(timeout=2)
        self.popen.kill()
        self.popen.wait()
        end_children(keep=self.earlier_children)
        assert self.popen.stdout
        self.popen.stdout.close()


@dataclass(frozen=True)
class Outcome:
    status: str  # ok, crashed or timeout
    output: str
    summary: str
    seconds: float


def run_to_end(command: Command, limit: float) -> Outcome:
    start = time.monotonic()
    with Process(command) as process:
        process.allow(limit)
        lines = list(process.lines())
        seconds = time.monotonic() - start
    for line in lines:
        process.remember(line)
    status = (
        "timeout"
        if process.timed_out
        else "crashed"
        if process.popen.returncode
        else "ok"
    )
    return Outcome(status, "\n".join(lines), process.said(), seconds)
