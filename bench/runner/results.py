"""What a run measured, and its file."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

FORMAT = 1
MPISTAGE, BY_HAND = "mpistage", "by hand"


@dataclass
class Result:
    suite: str
    card: str
    setting: str  # what differs from two ranks over shared memory, from C
    contestant: str
    row: str
    group: str
    status: str  # ok, wrong, timeout, crashed, unsupported or skipped
    values: dict[str, float] = field(default_factory=dict)
    note: str = ""

    def value(self, name: str = "us") -> float | None:
        """A timeout counts as its limit; wrong data has no time."""
        return self.values.get(name) if self.status in ("ok", "timeout") else None


@dataclass
class Run:
    command: str
    hardware: str
    simulated: bool
    seed: int
    suites: list[str]
    results: list[Result] = field(default_factory=list)

    def select(self, **wanted: str) -> Iterator[Result]:
        for result in self.results:
            if all(getattr(result, name) == value for name, value in wanted.items()):
                yield result

    def find(self, **wanted: str) -> Result | None:
        return next(self.select(**wanted), None)

    def value(self, name: str = "us", **wanted: str) -> float | None:
        result = self.find(**wanted)
        return result.value(name) if result else None

    def distinct(self, name: str, **wanted: str) -> list[str]:
        return list(
            dict.fromkeys(getattr(result, name) for result in self.select(**wanted))
        )

    def only(self, suite: str) -> "Run":
        results = list(self.select(suite=suite))
        return Run(
            self.command, self.hardware, self.simulated, self.seed, [suite], results
        )

    def save(self, path: Path) -> None:
        draft = path.with_name(f"{path.name}.part")
        draft.write_text(json.dumps({"format": FORMAT, **asdict(self)}))
        draft.replace(path)

    @staticmethod
    def load(path: Path) -> "Run":
        try:
            stored = json.loads(path.read_text())
        except (OSError, ValueError) as error:
            raise SystemExit(f"{path}: {error}") from error
        if not isinstance(stored, dict) or stored.pop("format", None) != FORMAT:
            raise SystemExit(f"{path}: not a benchmark run of format {FORMAT}")
        return Run(
            **{**stored, "results": [Result(**result) for result in stored["results"]]}
        )


def latest_by_suite(runs: Sequence[Run]) -> dict[str, Run]:
    """Times drift between runs, so a suite is never pieced together from several."""
    return {suite: run.only(suite) for run in runs for suite in run.distinct("suite")}
