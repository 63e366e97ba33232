"""Each suite's tables."""

import statistics
from collections.abc import Callable

from . import figures_report, rows
from .applications import AWARE_OFF
from .card import CARDS
from .figures_report import MATCHES, by_card
from .results import BY_HAND, MPISTAGE, Result, Run
from .rows import Row
from .suites import WITHOUT
from .tables import (
    Table,
    at_least,
    at_most,
    cell,
    difference,
    number,
    quotient,
    ratio_cell,
    worst_cell,
)


def label(result: Result) -> str:
    row = Row.parse(result.row).label if ":" in result.row else result.row
    return f"{result.setting}, {row}" if result.setting else row


def rival(run: Run, result: Result, name: str) -> Result | None:
    return run.find(
        card=result.card,
        setting=result.setting,
        group=result.group,
        row=result.row,
        contestant=name,
    )


def speed_up(run: Run, result: Result, name: str) -> float | None:
    other = rival(run, result, name)
    return quotient(other.value() if other else None, result.value())


def duel(run: Run, title: str, group: str, name: str) -> Table:
    table = Table(f"{title}, in µs; ratio = {name} / mpistage", ["row"], detail=True)
    lines: dict[str, list[str]] = {}
    cards = run.distinct("card", group=group)
    for place, card in enumerate(cards):
        table.header += [f"{CARDS[card]}: mpistage", name, "ratio"]
        for ours in run.select(card=card, group=group, contestant=MPISTAGE):
            line = lines.setdefault(label(ours), ["-"] * 3 * len(cards))
            cells = [
                cell(ours),
                cell(rival(run, ours, name)),
                ratio_cell(speed_up(run, ours, name)),
            ]
            line[3 * place : 3 * place + 3] = cells
    table.rows = [[text, *line] for text, line in lines.items()]
    return table


def wide_column(run: Run, card: str) -> dict[str, str]:
    def ratios(group: str, name: str) -> dict[str, float | None]:
        ours = run.select(card=card, group=group, contestant=MPISTAGE)
        return {label(result): speed_up(run, result, name) for result in ours}

    def extra_over_c(language: str, name: str) -> str:
        where = {
            "card": card,
            "group": "wide",
            "row": rows.LANGUAGES[0].text,
            "contestant": name,
        }
        in_language, in_c = (
            run.value(setting=setting, **where) for setting in (language, "")
        )
        return number(difference(in_language, in_c))

    every = ratios("wide", BY_HAND)
    packed = {
        text: ratio
        for text, ratio in every.items()
        if text.startswith(("face", "indexed"))
    }
    column = {
        "worst row, against by hand": worst_cell(MATCHES, every),
        "worst type, against a pack kernel": worst_cell(1.0, packed),
        "worst staged collective": worst_cell(1 / 1.1, ratios("staged", BY_HAND)),
        "no IPC, 100M, against UCX": at_least(
            1.0, ratios("no-ipc", "ucx").get("no IPC, latency 100M")
        ),
    }
    for language in ("Fortran", "mpi4py"):
        extras = (extra_over_c(language, name) for name in (MPISTAGE, BY_HAND))
        column[f"µs that {language} adds: mpistage; by hand"] = "; ".join(extras)
    return column


def wide(run: Run) -> list[Table]:
    return [
        duel(run, "Wider rows", "wide", BY_HAND),
        duel(run, "Collectives with MPISTAGE_MODE=stage", "staged", BY_HAND),
        duel(run, "Without IPC", "no-ipc", "ucx"),
        by_card(
            "Other / mpistage",
            {card: wide_column(run, card) for card in run.distinct("card")},
        ),
    ]


def limits_column(run: Run, card: str) -> dict[str, str]:
    def added(scale: float, **where: str) -> float | None:
        medians = []
        for name in (MPISTAGE, WITHOUT):
            results = run.select(card=card, contestant=name, **where)
            times = [scale * us for result in results if (us := result.value())]
            medians.append(statistics.median(times) if times else None)
        return difference(*medians)

    def ours(row: Row, name: str) -> float | None:
        return run.value(
            name, card=card, group=row.group, row=row.text, contestant=MPISTAGE
        )

    first = quotient(ours(rows.FIRST_MESSAGE, "first_us"), 1000)
    column = {
        "ns added per host call, no CUDA": at_most(50, added(1e3, setting="no CUDA")),
        "ns added per host call, with CUDA": at_most(250, added(1e3, setting="CUDA")),
        "ms added to a process without MPI": at_most(0.5, added(1e-3, group="exec")),
        "ms for the first device round trip": at_most(20, first),
    }
    for when, row, most in (
        ("after small messages", rows.HELD_AFTER_SMALL, 16),
        ("idle after large ones", rows.HELD_WHEN_IDLE, 256),
    ):
        for memory in ("host", "device"):
            column[f"MiB of {memory} memory {when}"] = at_most(
                most, ours(row, f"{memory}_mib")
            )
    for row in rows.PENDING:
        count = int(row.options.removeprefix("count="))
        column[f"µs per request, {count:,} pending"] = number(ours(row, "us"))
    return column


def start_up(run: Run) -> Table:
    header = ["", "MPI_Init, ms", "first swap, ms", "host MiB", "device MiB added"]
    table = Table("Per rank: mpistage; by hand", header)
    swap, held = rows.START_UP
    for ours in run.select(group="start-up", row=swap.text, contestant=MPISTAGE):
        where = {"card": ours.card, "setting": ours.setting, "group": "start-up"}
        line = [f"{CARDS[ours.card]}, {ours.setting}"]
        for row, name, unit in (
            (swap, "init_us", 1000),
            (swap, "first_us", 1000),
            (held, "resident_mib", 1),
            (held, "device_mib", 1),
        ):
            pair = (
                run.value(name, row=row.text, contestant=c, **where)
                for c in (MPISTAGE, BY_HAND)
            )
            line.append("; ".join(number(quotient(value, unit)) for value in pair))
        table.rows.append(line)
    return table


def limits(run: Run) -> list[Table]:
    columns = {card: limits_column(run, card) for card in run.distinct("card")}
    return [by_card("Overhead and footprint", columns), start_up(run)]


def lammps_times(run: Run, ours: Result, figure: str) -> list[str]:
    results = [rival(run, ours, name) for name in run.distinct("contestant")]
    others = [r.value(figure) for r in results if r and r is not ours]
    ratio = quotient(min(filter(None, others), default=None), ours.value(figure))
    return [
        f"{CARDS[ours.card]}, {label(ours)}",
        *(cell(r, figure) for r in results),
        at_least(1.0, ratio),
    ]


def lammps(run: Run) -> list[Table]:
    header = ["", *run.distinct("contestant"), "best other / mpistage"]
    first = Table(
        f"LAMMPS loop time in seconds; output compared with {AWARE_OFF}",
        [*header, "final TotEng", "deviation"],
    )
    further = Table("The median of further runs of 100 steps in the same job", header)
    for ours in run.select(contestant=MPISTAGE):
        checks = [
            format(ours.values[name], style) if name in ours.values else "-"
            for name, style in (("energy", ".9g"), ("deviation", ".0e"))
        ]
        first.rows.append([*lammps_times(run, ours, "seconds"), *checks])
        if "further" in ours.values:
            further.rows.append(lammps_times(run, ours, "further"))
    return [first, further]


def checked(run: Run) -> list[Table]:
    lines = [
        [f"{CARDS[r.card]}, {label(r)}", r.contestant, r.status] for r in run.results
    ]
    return [Table("Checked runs", ["", "library", "result"], lines)]


def cpu_lammps(run: Run) -> list[Table]:
    header = ["", "median", "fastest", "slowest", "% added, median of pairs"]
    table = Table("LAMMPS without CUDA, loop time in seconds", header)
    for result in run.results:
        ratio = result.value("ratio")
        added = (
            at_most(1, 100 * (ratio - 1))
            if ratio and result.contestant == MPISTAGE
            else ""
        )
        cells = (cell(result, name) for name in ("seconds", "low", "high"))
        table.rows.append([result.contestant, *cells, added])
    return [table]


def failures(run: Run) -> Table:
    grouped: dict[tuple[str, str, str], list[str]] = {}
    for result in run.results:
        if result.status != "ok":
            key = (CARDS.get(result.card, ""), result.contestant, result.status)
            grouped.setdefault(key, []).append(label(result))
    table = Table(
        "Rows that did not end well", ["contestant", "result", "rows"], detail=True
    )
    for (card, name, status), labels in grouped.items():
        more = f" and {len(labels) - 3} more" if len(labels) > 3 else ""
        table.rows.append(
            [f"{card} {name}".strip(), status, "; ".join(labels[:3]) + more]
        )
    return table


REPORTS: dict[str, Callable[[Run], list[Table]]] = {
    "figures": figures_report.figures,
    "verdicts": figures_report.verdicts,
    "wide": wide,
    "limits": limits,
    "lammps": lammps,
    "arrays": checked,
    "gromacs": checked,
    "petsc": checked,
    "cpu-lammps": cpu_lammps,
}


def tables(run: Run, earlier: Run | None = None) -> list[Table]:
    """`run` holds one suite."""
    (suite,) = run.suites
    made = (
        figures_report.quick(run, earlier) if suite == "quick" else REPORTS[suite](run)
    )
    return [table for table in (*made, failures(run)) if table.rows]


def has_library(result: Result) -> bool:
    return result.contestant.startswith(MPISTAGE) or result.suite == "quick"


def is_our_failure(result: Result) -> bool:
    return has_library(result) and result.status in ("wrong", "timeout", "crashed")


def complaints(run: Run) -> list[str]:
    """What the jobs printed, where the library was in them or they never started."""
    lines: dict[str, str] = {}
    for result in run.results:
        if result.note and (
            has_library(result) or result.note.startswith("did not start")
        ):
            lines.setdefault(
                result.note[:400], f"{result.card} {result.contestant} {label(result)}"
            )
    return [f"{where}: {note}" for note, where in lines.items()][:5]
