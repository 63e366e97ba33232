"""Writes a run's tables between the markers in the docs, and redraws the chart."""

from collections.abc import Sequence
from pathlib import Path

from . import chart, report
from .results import Run, latest_by_suite

PAGES = ("performance.md", "applications.md")
CHART = "speed-up.svg"


def section(run: Run) -> str:
    tables = sorted(report.tables(run), key=lambda table: table.detail)
    parts = [f"Run on {run.hardware}, with `{run.command}`."]
    if run.suites == ["figures"]:
        parts.append(f"![The speed-up in each main row]({CHART})")
    return "\n\n".join([*parts, *(table.markdown() for table in tables)])


def update(folder: Path, runs: Sequence[Run]) -> None:
    if any(run.simulated for run in runs):
        raise SystemExit(
            "times from the simulated driver mean nothing and stay out of the docs"
        )
    for suite, run in latest_by_suite(runs).items():
        start, end = f"<!-- {suite} -->", f"<!-- /{suite} -->"
        for page in (folder / name for name in PAGES):
            before, found, rest = page.read_text(encoding="utf-8").partition(start)
            if found:
                after = rest.partition(end)[2]
                page.write_text(
                    f"{before}{start}\n{section(run)}\n{end}{after}", encoding="utf-8"
                )
                print(f"wrote {suite} into {page}")
        if suite == "figures":
            (folder / CHART).write_text(chart.draw(run), encoding="utf-8")
