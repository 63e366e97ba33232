#!/usr/bin/env python3
"""Times mpistage, staging by hand and the CUDA-aware MPIs. See docs/performance.md."""

import argparse
import contextlib
import os
import platform
import random
import re
import shlex
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

from runner import applications, card, docs, launches, processes, report, suites
from runner.results import Run, latest_by_suite
from runner.session import Options, Session

HERE = Path(__file__).resolve().parent
TARGET = HERE.parent / "target"
GPU_SUITES: dict[str, Callable[[Session], None]] = {
    "figures": suites.figures,
    "quick": suites.quick,
    "wide": suites.wide,
    "limits": suites.limits,
    "verdicts": suites.verdicts,
    "lammps": applications.lammps,
    "arrays": applications.arrays,
    "gromacs": applications.gromacs,
    "petsc": applications.petsc,
}
CPU_SUITE = "cpu-lammps"


def absolute(text: str) -> Path:
    return Path(text).resolve()


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def counts(text: str) -> list[int]:
    return [int(name) for name in names(text)]


def add_peer_arguments(parser: argparse.ArgumentParser) -> None:
    default = os.environ.get("BENCH_PEERS", Path.home() / ".cache/mpistage-bench")
    parser.add_argument(
        "--peers-prefix", type=absolute, default=default, help="get-peers' folder"
    )
    parser.add_argument("--peers-file", type=Path, default=HERE / "peers.toml")


def add_time_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("suites", nargs="+", choices=[*GPU_SUITES, CPU_SUITE])
    add(
        "--cards",
        type=names,
        default=list(card.CARDS),
        help="mps, shared or both (the default)",
    )
    add("--peers", type=names, help="which peers; all by default")
    add(
        "--rows",
        type=re.compile,
        default="",
        help="only rows that match this regular expression",
    )
    add(
        "--ranks",
        type=counts,
        default=[],
        help="only these rank counts, where a suite has several",
    )
    add(
        "--largest",
        type=int,
        default=1 << 31,
        metavar="BYTES",
        help="leave out larger rows",
    )
    add(
        "--seed", type=int, default=random.randrange(10**6), help="for the random sizes"
    )
    add("--batch-ms", type=float, default=6, help="length of a batch (default 6)")
    add(
        "--limit",
        type=float,
        default=4,
        help="seconds before a batch times out (default 4)",
    )
    add(
        "--total",
        type=float,
        default=3600,
        help="seconds before what is left is skipped",
    )
    add("--output", type=absolute, default=TARGET / "bench/run.json")
    add("--library", type=absolute, default=TARGET / "release/libmpistage.so")
    add(
        "--programs",
        type=absolute,
        default=TARGET / "bench",
        help="the built benchmark",
    )
    add(
        "--applications",
        type=absolute,
        default=TARGET / "applications",
        help="holds lammps/, gromacs/ and petsc/",
    )
    add(
        "--verdicts",
        type=absolute,
        default=TARGET / "bench/verdicts",
        help="doctor's folder",
    )
    add(
        "--skip-doctor",
        action="store_true",
        help="verdicts: use those already in the folder",
    )
    add("--against", type=Path, help="quick: the earlier run to compare with")
    add(
        "--variant",
        dest="variants",
        action="append",
        default=[],
        metavar="NAME[:VARIABLE=VALUE,...]",
        help="quick: a contestant; the variable `library` names another build",
    )
    add(
        "--simulated",
        type=absolute,
        metavar="FOLDER",
        help="check on the simulated driver there",
    )


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    time = commands.add_parser("time", help="run suites and print their tables")
    time.set_defaults(action=time_suites)
    add_time_arguments(time)
    add_peer_arguments(time)
    show = commands.add_parser("show", help="print the tables of stored runs")
    show.set_defaults(action=show_runs)
    show.add_argument("runs", nargs="+", type=Path)
    show.add_argument("--against", type=Path)
    write = commands.add_parser(
        "docs", help="redraw the docs' chart and tables from stored runs"
    )
    write.set_defaults(action=write_docs)
    write.add_argument("runs", nargs="+", type=Path)
    write.add_argument("--folder", type=Path, default=HERE.parent / "docs")
    return parser.parse_args()


def run_suites(session: Session, cards: list[str]) -> None:
    def attempt(suite: str, run: Callable[[Session], None]) -> None:
        session.suite = suite
        try:
            run(session)
        except (OSError, ValueError, KeyError, subprocess.SubprocessError):
            traceback.print_exc()

    for session.card in cards:
        with contextlib.ExitStack() as stack:
            try:
                session.mps = (
                    stack.enter_context(card.Mps()) if session.card == "mps" else None
                )
            except (OSError, subprocess.SubprocessError) as error:
                print(
                    f"MPS does not start, so it is left out: {error}", file=sys.stderr
                )
                continue
            for suite in session.run.suites:
                if suite in GPU_SUITES:
                    attempt(suite, GPU_SUITES[suite])
    if CPU_SUITE in session.run.suites:
        session.card, session.mps = "", None
        attempt(CPU_SUITE, applications.cpu_lammps)


def time_suites(arguments: argparse.Namespace) -> int:
    if arguments.simulated:
        folders = (str(arguments.simulated), os.environ.get("LD_LIBRARY_PATH"))
        os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    known = launches.load(arguments.peers_file, arguments.peers_prefix)
    if arguments.peers is None:
        arguments.peers = [name for name, launch in known.items() if launch.peer]
    for given, allowed in ((arguments.peers, known), (arguments.cards, card.CARDS)):
        if unknown := [name for name in given if name not in allowed]:
            raise SystemExit(f"unknown name {unknown[0]}: use {', '.join(allowed)}")
    if not arguments.library.exists():
        raise SystemExit(f"{arguments.library} is missing: run cargo build --release")
    earlier = load_earlier(arguments.against)

    gpu = "the simulated driver" if arguments.simulated else card.describe()
    if not gpu and arguments.suites != [CPU_SUITE]:
        print("No GPU here: the suites that need one are left out.", file=sys.stderr)
    if gpu and not arguments.simulated:
        card.keep_awake()
    command = shlex.join(
        ["bench/run.py", "time", *arguments.suites, *method_flags(arguments)]
    )
    hardware = gpu or f"{os.cpu_count()} {platform.machine()} cores"
    run = Run(
        command, hardware, bool(arguments.simulated), arguments.seed, arguments.suites
    )
    options = Options(
        **{one.name: getattr(arguments, one.name) for one in fields(Options)}
    )
    options.output.parent.mkdir(parents=True, exist_ok=True)

    processes.adopt_orphans()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        run_suites(Session(run, options, known), arguments.cards if gpu else [])
    run.save(options.output)
    text = describe([run], earlier)
    options.output.with_suffix(".txt").write_text(text, encoding="utf-8")
    print(f"\n{text}")
    return int(not run.results or any(map(report.is_our_failure, run.results)))


def method_flags(arguments: argparse.Namespace) -> list[str]:
    """The options that shape a run's figures, as opposed to where its files were."""
    flags = ["--seed", str(arguments.seed), "--batch-ms", f"{arguments.batch_ms:g}"]
    for name in ("cards", "peers", "ranks"):
        if chosen := getattr(arguments, name):
            flags += [f"--{name}", ",".join(map(str, chosen))]
    return flags + (
        ["--rows", arguments.rows.pattern] if arguments.rows.pattern else []
    )


def load_earlier(path: Path | None) -> Run | None:
    if path is None:
        return None
    stored = latest_by_suite([Run.load(path)])
    if earlier := stored.get("figures") or stored.get("quick"):
        return earlier
    raise SystemExit(f"{path} holds neither the figures suite nor the quick one")


def describe(runs: list[Run], earlier: Run | None) -> str:
    parts = []
    for suite, run in latest_by_suite(runs).items():
        caveat = "; its times say nothing about a GPU" if run.simulated else ""
        parts += [table.text() for table in report.tables(run, earlier)]
        parts += report.complaints(run)
        parts.append(f"The above: {suite} on {run.hardware}, seed {run.seed}{caveat}.")
    return "\n\n".join(parts)


def show_runs(arguments: argparse.Namespace) -> int:
    print(
        describe(
            [Run.load(path) for path in arguments.runs], load_earlier(arguments.against)
        )
    )
    return 0


def write_docs(arguments: argparse.Namespace) -> int:
    docs.update(arguments.folder, [Run.load(path) for path in arguments.runs])
    return 0


if __name__ == "__main__":
    parsed = parse()
    sys.exit(parsed.action(parsed))
