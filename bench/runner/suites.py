"""Who runs which rows, for one way of sharing the card."""

import os
import shutil
import statistics
import time
from dataclasses import replace
from pathlib import Path

from . import rows
from .processes import Command, run_to_end
from .results import MPISTAGE
from .session import Contestant, Session

WITHOUT = "without"
DOCTOR_SECONDS = 150


def slowest_last(listed: list[rows.Row]) -> list[rows.Row]:
    """The rows that peers time out on go last, where that costs no new job."""
    return sorted(
        listed, key=lambda row: (row.case == "vector", row.options == "block=8")
    )


def figures(session: Session) -> None:
    listed = slowest_last(
        [*rows.FIXED, *rows.near_fixed(session.run.seed), *rows.BETWEEN]
    )
    for contestant in (session.mpistage(), session.by_hand()):
        session.time(contestant, [*listed, *rows.VECTOR_BASELINES])
    for peer in session.peers():
        session.time(peer, listed)


def variant(session: Session, text: str) -> Contestant:
    """NAME[:SETTING=VALUE,...], where the setting `library` names another build."""
    name, _, listed = text.partition(":")
    settings = dict(setting.split("=", 1) for setting in listed.split(",") if setting)
    if library := settings.pop("library", None):
        settings["LD_PRELOAD"] = str(Path(library).resolve())
    return Contestant(name, environment=session.preload(**settings))


def quick(session: Session) -> None:
    for text in session.options.variants or [MPISTAGE]:
        session.time(variant(session, text), [*rows.FIXED, *rows.BETWEEN])


def wide(session: Session) -> None:
    mpistage, by_hand = session.mpistage(), session.by_hand()
    staged = session.mpistage(MPISTAGE_MODE="stage")
    if session.wanted_ranks(2):
        session.time(mpistage, rows.TWO_RANKS)
        session.time(staged, rows.STAGED)
        session.time(by_hand, [*rows.TWO_RANKS, *rows.STAGED])
        session.time(
            session.mpistage(MPISTAGE_DEVICE_LIMIT="0"), rows.NO_IPC, setting="no IPC"
        )
        session.time(Contestant("ucx", "ucx-no-ipc"), rows.NO_IPC, setting="no IPC")
        # On one node the express route would bypass TCP, which stands for a network here.
        for one in (staged, by_hand):
            session.time(replace(one, launch="tcp"), rows.TCP, setting="TCP")
        for one in (mpistage, by_hand):
            threaded = replace(one, flags=(*one.flags, "--threads"))
            session.time(threaded, rows.THREADS, setting="4 threads")
            for language in ("mpi4py", "Fortran"):
                session.time(
                    replace(one, language=language), rows.LANGUAGES, setting=language
                )
    for ranks in session.wanted_ranks(4, 8):
        for one in (mpistage, by_hand):
            session.time(one, rows.MORE_RANKS, ranks, f"{ranks} ranks")


def limits(session: Session) -> None:
    for setting, flags in (("no CUDA", ("--no-cuda",)), ("CUDA", ())):
        for contestant in (Contestant(WITHOUT), session.mpistage()):
            session.time(
                replace(contestant, flags=flags), [rows.HOST_CALLS] * 5, 1, setting
            )
    exec_time(session)
    session.time(session.mpistage(), [*rows.FOOTPRINT, *rows.PENDING])
    for ranks in session.wanted_ranks(2, 8, 32):
        for contestant in (session.mpistage(), session.by_hand()):
            session.time(contestant, rows.START_UP, ranks, f"{ranks} ranks")


def exec_time(session: Session) -> None:
    """A process that never calls MPI, started in turn with and without the library."""
    true = shutil.which("true") or "/bin/true"
    environments = {
        WITHOUT: {**os.environ},
        MPISTAGE: {**os.environ, **session.preload()},
    }
    seconds: dict[str, list[float]] = {name: [] for name in environments}
    for _ in range(300):
        for name, environment in environments.items():
            start = time.perf_counter()
            os.waitpid(os.posix_spawn(true, [true], environment), 0)
            seconds[name].append(time.perf_counter() - start)
    for name, times in seconds.items():
        session.record(
            "", name, ("exec", "exec"), "ok", {"us": 1e6 * statistics.median(times)}
        )


def over(peer: str) -> str:
    return f"{MPISTAGE} over {peer}"


def verdicts(session: Session) -> None:
    """Each peer alone, and under mpistage with the verdict that doctor gives it here."""
    listed = slowest_last(rows.FIXED)
    for peer in session.peers():
        if not session.options.skip_doctor:
            run_doctor(session, peer.name)
        environment = session.preload(MPISTAGE_VERDICTS=str(session.options.verdicts))
        session.time(Contestant(over(peer.name), peer.launch, environment), listed)
        session.time(peer, listed)


def run_doctor(session: Session, peer: str) -> None:
    since, launch = time.monotonic(), session.launches[peer]
    program = session.options.programs / f"mpibench-{launch.installation}"
    words = [str(session.options.library.with_name("mpistage")), "doctor"]
    words += ["--program", str(program), "--", *launch.launcher(2)]
    store = {"MPISTAGE_VERDICTS": str(session.options.verdicts)}
    command = Command(words, {**launch.environment, **store})
    outcome = run_to_end(command, min(DOCTOR_SECONDS, session.seconds_left()))
    report = session.options.output.with_name(f"doctor-{session.card}-{peer}.txt")
    report.write_text(outcome.output, encoding="utf-8")
    session.finished(f"doctor {peer}", since)
