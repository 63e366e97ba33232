"""Tables for a terminal and for Markdown, and the arithmetic in their cells."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass, field

from .results import Result


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str]] = field(default_factory=list)
    detail: bool = False  # folded away in the docs

    def text(self) -> str:
        lines = [self.header, *self.rows]
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        body = (
            " ".join([line[0].ljust(first), *map(str.rjust, line[1:], widths)])
            for line in lines
        )
        return "\n".join([f"== {self.title}", *(line.rstrip() for line in body)])

    def markdown(self) -> str:
        rule = ["---", *["--:"] * (len(self.header) - 1)]
        body = "\n".join(
            f"| {' | '.join(line)} |" for line in [self.header, rule, *self.rows]
        )
        if self.detail:
            return f"<details><summary>{self.title}</summary>\n\n{body}\n\n</details>"
        return f"**{self.title}**\n\n{body}"


def number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{round(value, 4):.3g}"


def cell(result: Result | None, name: str = "us") -> str:
    if result is None:
        return "-"
    if result.status == "timeout" and name in result.values:
        return f">{number(result.value(name))}"
    return (
        number(result.value(name)) if result.status == "ok" else result.status.upper()
    )


def quotient(above: float | None, below: float | None) -> float | None:
    return above / below if above is not None and below else None


def difference(more: float | None, less: float | None) -> float | None:
    return None if more is None or less is None else more - less


def ratio_cell(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}" if ratio < 10 else number(ratio)


def geometric_mean(ratios: Iterable[float | None]) -> float | None:
    known = [ratio for ratio in ratios if ratio]
    return statistics.geometric_mean(known) if known else None


def against_goal(text: str, goal: float, met: bool) -> str:
    return text if met else f"{text} (misses {goal:.3g})"


def at_least(goal: float, ratio: float | None) -> str:
    return (
        "-" if ratio is None else against_goal(ratio_cell(ratio), goal, ratio >= goal)
    )


def at_most(goal: float, value: float | None) -> str:
    return "-" if value is None else against_goal(number(value), goal, value <= goal)


def mean_cell(ratios: list[float | None], goal: float = 0) -> str:
    """A mean that lacks rows says so."""
    known = sum(ratio is not None for ratio in ratios)
    text = at_least(goal, geometric_mean(ratios))
    return (
        text if known in (0, len(ratios)) else f"{text} [{known} of {len(ratios)} rows]"
    )


def worst_cell(goal: float, ratios: dict[str, float | None]) -> str:
    known = {label: ratio for label, ratio in ratios.items() if ratio is not None}
    if not known:
        return "-"
    label = min(known, key=lambda label: known[label])
    lacking = (
        f" [{len(known)} of {len(ratios)} rows]" if len(known) < len(ratios) else ""
    )
    return f"{label}: {at_least(goal, known[label])}{lacking}"
