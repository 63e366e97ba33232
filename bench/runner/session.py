"""Runs contestants over rows. A hang or a crash costs the row that it happened in."""

import json
import re
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .card import Mps
from .launches import Launch
from .processes import Command, Process
from .results import BY_HAND, MPISTAGE, Result, Run
from .rows import Row

PYTHON_RALLY = Path(__file__).resolve().parent.parent / "program" / "rally.py"
START_SECONDS = 30
EXIT_SECONDS = 5
MOST_FAILURES = 6
# Open MPI ends its help texts with a null byte, which then starts the next line.
EVENT = re.compile(r"@ (\{.*\})$")
# Launchers take a second or two to end a job after a crash.
FATAL_SIGNAL = re.compile("Process received signal|Caught signal")
BACKTRACE_SECONDS = 0.2
# Peers make one copy per block of a vector type, which can take many seconds per message.
PEER_VECTOR_SECONDS = 0.7


@dataclass(frozen=True)
class Contestant:
    name: str
    launch: str = "host"
    environment: Mapping[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()
    language: str = "C"


@dataclass
class Options:
    library: Path
    programs: Path
    output: Path
    peers: list[str]
    batch_ms: float
    limit: float
    total: float
    rows: re.Pattern[str]
    largest: int
    ranks: list[int]
    variants: list[str]
    applications: Path
    verdicts: Path
    skip_doctor: bool


class Session:
    def __init__(
        self, run: Run, options: Options, launches: Mapping[str, Launch]
    ) -> None:
        self.run, self.options, self.launches = run, options, launches
        self.started = time.monotonic()
        self.suite = self.card = ""
        self.mps: Mps | None = None

    def seconds_left(self) -> float:
        return self.started + self.options.total - time.monotonic()

    def preload(self, **settings: str) -> dict[str, str]:
        return {"LD_PRELOAD": str(self.options.library), **settings}

    def mpistage(self, **settings: str) -> Contestant:
        return Contestant(MPISTAGE, environment=self.preload(**settings))

    def by_hand(self) -> Contestant:
        return Contestant(BY_HAND, flags=("--by-hand",))

    def peers(self) -> list[Contestant]:
        return [Contestant(name, name) for name in self.options.peers]

    def wanted(self, row: Row) -> bool:
        return row.size <= self.options.largest and bool(
            self.options.rows.search(row.text)
        )

    def wanted_ranks(self, *counts: int) -> list[int]:
        return [
            count
            for count in counts
            if not self.options.ranks or count in self.options.ranks
        ]

    def record(
        self,
        setting: str,
        contestant: str,
        row: tuple[str, str],
        status: str,
        values: Mapping[str, float] | None = None,
        note: str = "",
    ) -> None:
        """`row` is its text and its group."""
        self.run.results.append(
            Result(
                self.suite,
                self.card,
                setting,
                contestant,
                *row,
                status,
                {**(values or {})},
                note,
            )
        )

    def finished(self, what: str, since: float) -> None:
        self.run.save(self.options.output)
        seconds = time.monotonic() - since
        print(
            f"[{self.card} {what} {seconds:.1f}s]", end=" ", file=sys.stderr, flush=True
        )

    def time(
        self,
        contestant: Contestant,
        rows: Sequence[Row],
        ranks: int = 2,
        setting: str = "",
    ) -> None:
        rows = [row for row in rows if self.wanted(row)]
        if rows:
            since = time.monotonic()
            Heat(self, contestant, rows, ranks, setting).run()
            self.finished(f"{setting} {contestant.name}".strip(), since)


class Heat:
    """One contestant over a list of rows, in as many jobs as its failures make necessary."""

    def __init__(
        self,
        session: Session,
        contestant: Contestant,
        rows: list[Row],
        ranks: int,
        setting: str,
    ) -> None:
        self.session, self.contestant, self.ranks, self.setting = (
            session,
            contestant,
            ranks,
            setting,
        )
        self.launch = session.launches[contestant.launch]
        self.left = rows
        self.init_us: float | None = None  # known once the job is ready
        self.timeout_us: float | None = (
            None  # what the running batch counts as, if it hangs
        )

    def program(self) -> list[Path]:
        folder = self.session.options.programs
        if self.contestant.language == "mpi4py":
            return [Path(sys.executable), PYTHON_RALLY, folder / "libmpibench.so"]
        build = (
            "fortran"
            if self.contestant.language == "Fortran"
            else self.launch.installation
        )
        return [folder / f"mpibench-{build}"]

    def command(self) -> Command:
        options = self.session.options
        words = [
            *map(str, self.program()),
            *self.contestant.flags,
            f"--batch-ms={options.batch_ms}",
            f"--kernels={options.programs / 'kernels.ptx'}",
            *(row.text for row in self.left),
        ]
        return self.launch.command(self.ranks, words, self.contestant.environment)

    def limit(self) -> float:
        row, limit = self.left[0], self.session.options.limit
        crawls = (
            self.launch.peer
            and row.case == "vector"
            and not self.contestant.environment
        )
        return min(limit, PEER_VECTOR_SECONDS) if crawls else limit

    def settle(
        self, row: Row, status: str, values: dict[str, float], note: str = ""
    ) -> None:
        self.left.remove(row)
        name = self.contestant.name
        self.session.record(
            self.setting, name, (row.text, row.group), status, values, note
        )

    def give_up(self, status: str, note: str) -> None:
        for row in list(self.left):
            self.settle(row, status, {}, note)

    def run(self) -> None:
        for path in (Path(self.launch.words[0]), *self.program()):
            if path.is_absolute() and not path.exists():
                self.give_up("unsupported", f"{path.name} is not installed or built")
        if self.contestant.language == "mpi4py" and not find_spec("mpi4py"):
            self.give_up("unsupported", "mpi4py is not installed")
        mps, failures = self.session.mps, 0
        while self.left:
            if failures == MOST_FAILURES or self.session.seconds_left() <= 0:
                self.give_up("skipped", "too many failures, or out of time")
                return
            if (problem := self.job()) is not None:
                if not mps:
                    self.give_up("crashed", f"did not start: {problem}")
                    return
                mps.restart()
                mps = None
            failures += 1

    def job(self) -> str | None:
        """Settles at least one row, or returns what a job that never started said."""
        self.init_us = self.timeout_us = None
        with Process(self.command()) as process:
            process.allow(min(START_SECONDS + self.ranks, self.session.seconds_left()))
            for line in process.lines():
                if event := EVENT.search(line):
                    seconds = self.note_event(json.loads(event[1]))
                    process.allow(min(seconds, self.session.seconds_left()))
                    continue
                process.remember(line)
                if FATAL_SIGNAL.search(line):
                    self.timeout_us = None
                    process.allow(BACKTRACE_SECONDS)
        if self.session.seconds_left() <= 0:
            return None
        if self.init_us is None:
            return process.said()
        if not self.left:
            if process.timed_out or process.popen.returncode:
                name = self.contestant.name
                print(f"\n{name} did not exit cleanly", file=sys.stderr)
            self.session.run.results[-1].note = process.said()
        elif process.timed_out and self.timeout_us:
            self.lose_row("timeout", {"us": self.timeout_us}, process.said())
        else:
            self.lose_row("crashed", {}, process.said())
        return None

    def note_event(self, event: dict[str, Any]) -> float:
        """Returns the seconds that the job may take until its next event."""
        kind, self.timeout_us = event.pop("event"), None
        if kind == "batch":
            self.timeout_us = 1e6 * self.limit() / event["operations"]
            return self.limit()
        if kind == "result":
            del event["row"]
            status = event.pop("status")
            self.settle(self.left[0], status, {**event, "init_us": self.init_us or 0})
        else:
            self.init_us = event["init_us"]
            self.check_mps(event["mps"])
        return 2 * self.session.options.limit if self.left else EXIT_SECONDS

    def check_mps(self, reported: int) -> None:
        if reported == int(not self.session.mps) and not self.session.run.simulated:
            state = "on" if reported else "off"
            print(f"\nwarning: the driver says that MPS is {state}", file=sys.stderr)

    def lose_row(self, status: str, values: dict[str, float], note: str) -> None:
        """Its twin of random size would cost as much again, and is left out."""
        row = self.left[0]
        self.settle(row, status, values, note)
        for twin in [twin for twin in self.left if twin.near == row.text]:
            self.settle(twin, "skipped", {})
