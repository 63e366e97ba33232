"""Fills the wheel with what `make install` installs. It holds no Python module."""

import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class InstallHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # `make wheel` has already built against glibc 2.28.
        portable = os.environ.get("PORTABLE_BUILD")
        if not portable:
            if not shutil.which("cargo"):
                raise SystemExit("mpistage: building needs Rust's cargo on PATH")
            self.run("cargo", "build", "--release", "--locked", "--target-dir=target")

        self.tree = Path(tempfile.mkdtemp())
        self.run("packaging/install.sh", portable or "target/release", str(self.tree))
        build_data["shared_scripts"] = {str(self.tree / "bin/mpistage"): "mpistage"}
        build_data["shared_data"] = {
            str(path): str(path.relative_to(self.tree))
            for path in self.tree.rglob("*")
            if path.is_file() and path.parent.name != "bin"
        }
        system = "manylinux_2_28" if portable else "linux"
        build_data["tag"] = f"py3-none-{system}_{platform.machine()}"
        build_data["pure_python"] = False

    def finalize(self, *_: object) -> None:
        shutil.rmtree(self.tree)

    def run(self, *words: str) -> None:
        subprocess.run(words, cwd=self.root, check=True)
