"""The MPIs of peers.toml, as command lines."""

import os
import shlex
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .processes import Command


@dataclass(frozen=True)
class Launch:
    installation: str  # also names the build of the benchmark that runs on it
    words: Sequence[str]
    environment: Mapping[str, str]
    peer: bool

    def launcher(self, ranks: int) -> list[str]:
        return [word.replace("{ranks}", str(ranks)) for word in self.words]

    def command(
        self,
        ranks: int,
        program: Sequence[str],
        rank_environment: Mapping[str, str],
        folder: Path | None = None,
    ) -> Command:
        """`rank_environment` is kept from the launcher, which should not carry a preload."""
        settings = [f"{name}={value}" for name, value in rank_environment.items()]
        return Command(
            [*self.launcher(ranks), "env", *settings, *program],
            self.environment,
            folder,
        )


def load(path: Path, prefix: Path) -> dict[str, Launch]:
    file = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    if file.get("format") != 1:
        raise SystemExit(f"{path}: expected format = 1")

    def placed(texts: Sequence[str]) -> list[str]:
        return [text.replace("{prefix}", str(prefix)) for text in texts]

    launches = {}
    for name, entry in file["launches"].items():
        installation = file["installations"][entry["installation"]]
        folders = [
            *placed(installation.get("libraries", [])),
            os.environ.get("LD_LIBRARY_PATH"),
        ]
        launches[name] = Launch(
            entry["installation"],
            placed(shlex.split(f"{installation['start']} {entry.get('options', '')}")),
            {
                "LD_LIBRARY_PATH": ":".join(filter(None, folders)),
                **entry.get("environment", {}),
            },
            entry.get("peer", False),
        )
    return launches
