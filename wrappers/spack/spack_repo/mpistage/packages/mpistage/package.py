from pathlib import Path

from spack.package import (
    EnvironmentModifications,
    Prefix,
    Spec,
    depends_on,
    license,
    make,
    requires,
    version,
)
from spack_repo.builtin.build_systems.makefile import MakefilePackage


class Mpistage(MakefilePackage):
    """Makes any MPI take CUDA device pointers, through LD_PRELOAD.

    One build serves every MPI and CUDA version, so it depends on neither."""

    # The clone that holds this recipe.
    git = Path(__file__).resolve().parents[6].as_uri()

    license("MIT")

    version("main", branch="main")

    requires("platform=linux")
    depends_on("c", type="build")
    depends_on("rust@1.100:", type="build")

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        env.set("CARGO_HOME", str(Path(self.stage.path) / "cargo"))

    def install(self, spec: Spec, prefix: Prefix) -> None:
        make("install", f"PREFIX={prefix}")

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        env.append_path("LD_PRELOAD", str(Path(self.prefix.lib) / "libmpistage.so"))
