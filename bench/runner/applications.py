"""Real programs, unmodified, with their results checked."""

import math
import re
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from .processes import Command, Outcome, run_to_end
from .results import MPISTAGE
from .session import Session
from .suites import WITHOUT

PROGRAMS = Path(__file__).resolve().parent.parent / "applications"
AWARE_OFF = "gpu/aware off"
LAMMPS_INPUTS = {"lj": "", "eam": "", "rhodo": "neigh half newton on"}
# These take a tenth of a second, in which one-time costs and chance weigh much.
FURTHER_RUNS = {"lj": 5, "eam": 5}
JOB_SECONDS = 40
# Atomic additions reorder sums from run to run. Stale halos move the energies by about 1%.
THERMO_TOLERANCE = 1e-4
GROMACS_TOLERANCE = 1e-3  # single precision
CPU_PAIRS = 151  # single runs differ by far more than the 1% that is looked for


def launch(
    session: Session,
    on: str,
    ranks: int,
    program: Sequence[str],
    environment: Mapping[str, str],
    folder: Path | None = None,
) -> Outcome:
    if session.seconds_left() <= 0:
        return Outcome("skipped", "", "out of time", 0)
    command = session.launches[on].command(ranks, program, environment, folder)
    return run_to_end(command, min(JOB_SECONDS, session.seconds_left()))


def thermo(output: str) -> dict[str, list[float]]:
    """Each printed quantity over the run, in LAMMPS's one-line style or its multi-line style."""
    block = re.search(
        r"^(?:-+| *) ?Step .*?^Loop time", output, re.MULTILINE | re.DOTALL
    )
    if not block:
        return {}
    header, *lines, _ = block[0].splitlines()
    if header.startswith("-"):
        pairs = re.findall(r"(\w+) *= *(\S+)", block[0])
    else:
        steps = [line.split() for line in lines if re.match(r" *\d+ ", line)]
        pairs = [
            pair for step in steps for pair in zip(header.split(), step, strict=False)
        ]
    columns: dict[str, list[float]] = {}
    for name, value in pairs:
        if name != "CPU":
            columns.setdefault(name, []).append(float(value))
    return columns


def deviation(
    got: Mapping[str, list[float]], wanted: Mapping[str, list[float]]
) -> float:
    """The largest difference, as a part of its quantity's largest value."""
    worst = 0.0
    for name, column in wanted.items():
        if len(got.get(name, [])) != len(column) or not all(
            map(math.isfinite, got[name])
        ):
            return 1.0
        scale = max(1.0, *map(abs, column))
        worst = max(
            worst, *(abs(a - b) / scale for a, b in zip(got[name], column, strict=True))
        )
    return worst


def loop_times(output: str) -> list[float]:
    return list(map(float, re.findall(r"^Loop time of (\S+)", output, re.MULTILINE)))


def loop_seconds(output: str) -> float | None:
    return next(iter(loop_times(output)), None)


def record_lammps(
    session: Session,
    setting: str,
    name: str,
    script: str,
    outcome: Outcome,
    reference: Outcome,
) -> None:
    status, values = outcome.status, {}
    got, wanted = thermo(outcome.output), thermo(reference.output)
    if status == "ok" and got and (seconds := loop_seconds(outcome.output)):
        values = {"seconds": seconds, "energy": got["TotEng"][-1]}
        values["deviation"] = deviation(got, wanted)
        if further := loop_times(outcome.output)[1:]:
            values["further"] = statistics.median(further)
        status = "ok" if values["deviation"] <= THERMO_TOLERANCE else "wrong"
        status = status if wanted else "unchecked"
    elif status == "ok":
        status = "crashed"
    note = "" if values else outcome.summary
    session.record(setting, name, (script, "lammps"), status, values, note)


def lammps_input(session: Session, script: str, ranks: int, unaided: bool) -> None:
    since, folder = time.monotonic(), session.options.applications / "lammps"

    def start(on: str, aware: str, environment: Mapping[str, str]) -> Outcome:
        words = f"-k on g 1 -sf kk -pk kokkos gpu/aware {aware} {LAMMPS_INPUTS[script]}".split()
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(f"include in.{script}\n")
            file.write("run 100\n" * FURTHER_RUNS.get(script, 0))
            file.flush()
            program = [str(folder / "lmp"), *words, "-log", "none", "-in", file.name]
            return launch(session, on, ranks, program, environment, folder)

    outcomes = {AWARE_OFF: start("host", "off", {})}
    outcomes[MPISTAGE] = start("host", "on", session.preload())
    for peer in session.options.peers:
        if session.launches[peer].installation == session.launches["host"].installation:
            outcomes[peer] = start(peer, "on", {})
    if unaided:
        outcomes[WITHOUT] = start("host", "on", {})
    for name, outcome in outcomes.items():
        record_lammps(
            session, f"{ranks} ranks", name, script, outcome, outcomes[AWARE_OFF]
        )
    session.finished(f"{script} on {ranks}", since)


def lammps(session: Session) -> None:
    for ranks in session.wanted_ranks(2, 4):
        for script in filter(session.options.rows.search, LAMMPS_INPUTS):
            # The crash is shown once, and not under MPS, whose server might not survive it.
            unaided = not session.mps and not session.run.find(
                suite="lammps", contestant=WITHOUT
            )
            lammps_input(session, script, ranks, unaided)


def record_verdicts(
    session: Session, setting: str, outcome: Outcome, *names: str
) -> None:
    """For programs that check themselves, and print a line such as `CuPy: ok`."""
    verdicts = dict(
        re.findall(r"^(\w+): (ok|wrong|unsupported)$", outcome.output, re.MULTILINE)
    )
    for name in names:
        status = verdicts.get(name, "crashed")
        if outcome.status != "ok" and status in ("ok", "crashed"):
            status = outcome.status
        note = "" if status == "ok" else outcome.summary
        session.record(setting, MPISTAGE, (name, "checked"), status, note=note)


def petsc(session: Session) -> None:
    program = [str(session.options.applications / "petsc" / "poisson")]
    program += ["-dm_vec_type", "cuda", "-dm_mat_type", "aijcusparse"]
    for ranks in session.wanted_ranks(2, 4):
        since = time.monotonic()
        outcome = launch(session, "host", ranks, program, session.preload())
        record_verdicts(session, f"{ranks} ranks", outcome, "PETSc")
        session.finished(f"PETSc on {ranks}", since)


def last_energies(log: str) -> dict[str, list[float]]:
    """The last step's energies in a GROMACS log: lines of names and values, 15 columns each."""
    block = log.partition("A V E R A G E S")[0].rpartition("Energies (kJ/mol)")[2]
    lines = block.strip("\n").partition("\n\n")[0].splitlines()
    energies = {
        names[at : at + 15].strip(): values[at : at + 15]
        for names, values in zip(lines[::2], lines[1::2], strict=False)
        for at in range(0, len(values), 15)
    }
    wanted = ("Potential", "Kinetic En.")
    return {name: [float(energies[name])] for name in wanted if name in energies}


def gromacs(session: Session) -> None:
    """A box of water on two particle ranks and one PME rank, all on the GPU."""
    since, gmx = (
        time.monotonic(),
        str(session.options.applications / "gromacs/bin/gmx_mpi"),
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def step(ranks: int, words: str, environment: Mapping[str, str]) -> Outcome:
            return launch(
                session, "host", ranks, [gmx, *words.split()], environment, folder
            )

        def simulate(name: str, environment: Mapping[str, str]) -> tuple[Outcome, str]:
            placement = (
                "-nb gpu -pme gpu -update gpu -npme 1 -ntomp 1 -notunepme -dlb no"
            )
            outcome = step(
                3, f"mdrun -s topol.tpr -deffnm {name} {placement}", environment
            )
            log = folder / f"{name}.log"
            return outcome, log.read_text(errors="replace") if log.exists() else ""

        for source in ("water.mdp", "water.top"):
            shutil.copy(PROGRAMS / source, folder)
        step(1, "solvate -cs spc216.gro -box 5.58618 -p water.top -o water.gro", {})
        step(1, "grompp -f water.mdp -c water.gro -p water.top", {})
        wanted = last_energies(
            simulate("staged", {"GMX_DISABLE_DIRECT_GPU_COMM": "1"})[1]
        )
        outcome, log = simulate("direct", session.preload())
    status, values = outcome.status, {}
    if status == "ok" and wanted and "enabling direct GPU communication" in log:
        values = {"deviation": deviation(last_energies(log), wanted)}
        status = "ok" if values["deviation"] <= GROMACS_TOLERANCE else "wrong"
    elif status == "ok":
        status = "unchecked"
    note = "" if status == "ok" else outcome.summary
    session.record("3 ranks", MPISTAGE, ("GROMACS", "checked"), status, values, note)
    session.finished("GROMACS", since)


def arrays(session: Session) -> None:
    since = time.monotonic()
    program = [sys.executable, str(PROGRAMS / "arrays.py")]
    outcome = launch(session, "host", 2, program, session.preload())
    record_verdicts(session, "2 ranks", outcome, "CuPy", "Numba", "PyTorch")
    session.finished("arrays", since)


def cpu_lammps(session: Session) -> None:
    """The system's LAMMPS, which has no CUDA, in turn with and without the library."""
    since, row = time.monotonic(), ("lj", "cpu-lammps")
    if not (lmp := shutil.which("lmp")):
        session.record("", MPISTAGE, row, "unsupported", note="no lmp on the PATH")
        return
    mpirun = ["mpirun.openmpi", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    program = [lmp, "-log", "none", "-in", str(PROGRAMS / "in.melt")]
    outcomes: dict[str, list[Outcome]] = {WITHOUT: [], MPISTAGE: []}
    for pair in range(CPU_PAIRS):
        for name in (WITHOUT, MPISTAGE) if pair % 2 else (MPISTAGE, WITHOUT):
            preload = {
                "OMP_NUM_THREADS": "1",
                **(session.preload() if name == MPISTAGE else {}),
            }
            outcomes[name].append(
                run_to_end(Command([*mpirun, *program], preload), JOB_SECONDS)
            )
    wanted = thermo(outcomes[WITHOUT][0].output)
    for name, runs in outcomes.items():
        times = [seconds for run in runs if (seconds := loop_seconds(run.output))]
        if len(times) < len(runs):
            session.record("", name, row, "crashed", note=runs[0].summary)
            continue
        same = all(thermo(run.output) == wanted for run in runs)
        values = {
            "seconds": statistics.median(times),
            "low": min(times),
            "high": max(times),
            "ratio": statistics.median(
                ours / (loop_seconds(other.output) or math.nan)
                for ours, other in zip(times, outcomes[WITHOUT], strict=True)
            ),
        }
        session.record("", name, row, "ok" if same else "wrong", values)
    session.finished("CPU LAMMPS", since)
