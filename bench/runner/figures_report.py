"""mpistage against the best of the peers and staging by hand."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from . import rows
from .card import CARDS
from .results import BY_HAND, MPISTAGE, Result, Run
from .rows import Row
from .suites import over
from .tables import (
    Table,
    at_least,
    cell,
    geometric_mean,
    mean_cell,
    quotient,
    ratio_cell,
    worst_cell,
)


@dataclass(frozen=True)
class Goals:
    contiguous: float
    vector: float
    floor: float
    floor_aside: str


GOALS = {
    "mps": Goals(1.0, 10, 0.5, "iallreduce"),
    "shared": Goals(1.4, 5, 0.3, "bcast"),
}
MEAN_GOAL = 2.0
MATCHES = 1 / 1.05


class Standings:
    """One card's results."""

    def __init__(self, run: Run, card: str) -> None:
        self.run, self.card = run, card
        self.results = {
            (r.group, r.row, r.contestant): r for r in run.select(card=card)
        }
        self.peers = [
            n for n in run.distinct("contestant") if n not in (MPISTAGE, BY_HAND)
        ]

    def result(self, row: Row, name: str) -> Result | None:
        return self.results.get((row.group, row.text, name))

    def us(self, row: Row, name: str) -> float | None:
        result = self.result(row, name)
        return result.value() if result else None

    def fastest(self, row: Row, names: Sequence[str]) -> str:
        times = {name: us for name in names if (us := self.us(row, name))}
        return min(times, key=lambda name: times[name], default="")

    def ratio(self, row: Row, names: Sequence[str] | None = None) -> float | None:
        best = self.fastest(row, [BY_HAND, *self.peers] if names is None else names)
        return quotient(self.us(row, best), self.us(row, MPISTAGE))

    def ratios(
        self, listed: list[Row], names: Sequence[str] | None = None
    ) -> list[float | None]:
        return [self.ratio(row, names) for row in listed]


def rows_of(run: Run, group: str) -> list[Row]:
    present = run.distinct("row", group=group)
    known = {"fixed": rows.FIXED, "random": rows.near_fixed(run.seed)}
    if group in known:
        return [row for row in known[group] if row.text in present]
    return [Row.parse(text, group) for text in present]


def contiguous(listed: list[Row]) -> list[Row]:
    return [row for row in listed if row.case in rows.CONTIGUOUS_CASES]


def times(run: Run, title: str, listed: list[Row], detail: bool) -> Table:
    table = Table(
        f"{title}, in µs; ratio = best other / mpistage", ["row"], detail=detail
    )
    table.rows = [[row.label] for row in listed]
    for card in run.distinct("card"):
        standings = Standings(run, card)
        table.header += [f"{CARDS[card]}: mpistage", BY_HAND, "best peer", "ratio"]
        for line, row in zip(table.rows, listed, strict=True):
            peer = standings.fastest(row, standings.peers)
            line += [cell(standings.result(row, name)) for name in (MPISTAGE, BY_HAND)]
            line += [f"{cell(standings.result(row, peer))} {peer}".strip()]
            line += [ratio_cell(standings.ratio(row))]
    return table


def summary_column(standings: Standings) -> dict[str, str]:
    goals = GOALS[standings.card]
    fixed, drawn = rows_of(standings.run, "fixed"), rows_of(standings.run, "random")
    mean = geometric_mean(standings.ratios(fixed)) or 0
    column = {
        "all rows": mean_cell(standings.ratios(fixed), MEAN_GOAL),
        "all rows, random sizes": mean_cell(standings.ratios(drawn), 0.9 * mean),
        "contiguous point-to-point": mean_cell(
            standings.ratios(contiguous(fixed)), goals.contiguous
        ),
        "the same, random sizes": mean_cell(standings.ratios(contiguous(drawn))),
    }
    for name in (BY_HAND, *standings.peers):
        column[f"{name} alone: all; contiguous"] = "; ".join(
            mean_cell(standings.ratios(listed, [name]))
            for listed in (fixed, contiguous(fixed))
        )
    floored = {
        row.label: standings.ratio(row)
        for row in fixed
        if row.case != goals.floor_aside
    }
    column["worst row"] = worst_cell(goals.floor, floored)
    for row in fixed:
        if row.case == "iallreduce":
            column[f"{row.label}, by hand"] = at_least(
                MATCHES, standings.ratio(row, [BY_HAND])
            )
        elif row.case == "vector":
            column[row.label] = at_least(goals.vector, standings.ratio(row))
            span = replace(row, options=f"{row.options},span", group="baseline")
            column[f"{row.label}, by hand as one span"] = ratio_cell(
                quotient(standings.us(span, BY_HAND), standings.us(row, MPISTAGE))
            )
        elif (row.case, row.size) == ("hostpeer", rows.HUNDRED_MB):
            column[f"{row.label}, peers"] = at_least(
                1.4, standings.ratio(row, standings.peers)
            )
    return column


def by_card(title: str, columns: dict[str, dict[str, str]]) -> Table:
    labels = dict.fromkeys(label for column in columns.values() for label in column)
    lines = [
        [label, *(column.get(label, "-") for column in columns.values())]
        for label in labels
    ]
    return Table(title, ["", *(CARDS[card] for card in columns)], lines)


def figures(run: Run) -> list[Table]:
    columns = {
        card: summary_column(Standings(run, card)) for card in run.distinct("card")
    }
    others = [*rows_of(run, "between"), *rows_of(run, "baseline")]
    return [
        times(
            run, f"Random sizes (seed {run.seed})", rows_of(run, "random"), detail=True
        ),
        times(
            run,
            "Sizes in between, and other ways to stage a vector",
            others,
            detail=True,
        ),
        times(run, "Main rows", rows_of(run, "fixed"), detail=False),
        by_card("Best other / mpistage: geometric means and single rows", columns),
    ]


def quick(run: Run, earlier: Run | None) -> list[Table]:
    fixed = rows_of(run, "fixed")
    listed, tables = [*fixed, *rows_of(run, "between")], []
    for card in run.distinct("card"):
        now, then = Standings(run, card), Standings(earlier or run, card)
        was = MPISTAGE if MPISTAGE in then.run.distinct("contestant") else then.peers[0]
        rivals = [BY_HAND, *then.peers] if then.run.suites == ["figures"] else [was]
        best = {row: then.us(row, then.fastest(row, rivals)) for row in listed}
        table = Table(f"{CARDS[card]}: µs, and best earlier / now", ["row", "earlier"])
        table.rows = [[row.label, cell(then.result(row, was))] for row in listed]
        table.rows += [["mean, main rows", ""], ["mean, contiguous", ""]]
        for name in run.distinct("contestant"):
            ratios = {row: quotient(best[row], now.us(row, name)) for row in listed}
            cells = [
                [cell(now.result(row, name)), ratio_cell(ratios[row])] for row in listed
            ]
            for some in (fixed, contiguous(fixed)):
                cells.append(["", mean_cell([ratios[row] for row in some])])
            table.header += [name, "ratio"]
            for line, pair in zip(table.rows, cells, strict=True):
                line += pair
        tables.append(table)
    return tables


def verdicts(run: Run) -> list[Table]:
    listed, tables = rows_of(run, "fixed"), []
    names = run.distinct("contestant")
    for card in run.distinct("card"):
        standings = Standings(run, card)
        table = Table(
            f"{CARDS[card]}: mpistage over each peer, with its verdict, in µs", ["row"]
        )
        table.rows = [*([row.label] for row in listed), ["worst"]]
        for peer in (name for name in names if over(name) in names):
            table.header += [f"{peer} alone", MPISTAGE, "ratio"]
            ratios = [
                quotient(standings.us(r, peer), standings.us(r, over(peer)))
                for r in listed
            ]
            for line, row, ratio in zip(table.rows, listed, ratios, strict=False):
                line += [
                    cell(standings.result(row, name)) for name in (peer, over(peer))
                ]
                line += [ratio_cell(ratio)]
            table.rows[-1] += [
                "",
                "",
                at_least(0.9, min(filter(None, ratios), default=None)),
            ]
        tables.append(table)
    return tables
