#!/usr/bin/env python3
"""Runs mpi4py's own tests, one job for each module, with the Python that runs this script.

On host arrays every test must end the same way with the library as without it.
With --gpu, the modules that take arrays run on CuPy and Numba, with the library only.
"""

import argparse
import importlib
import importlib.metadata
import json
import os
import shlex
import subprocess
import sys
import tarfile
import tempfile
import unittest
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

GPU_MODULES = [
    "test_p2p_buf*",
    "test_cco*buf*",
    "test_cco*vec*",
    "test_rma*",
    "test_pack",
    "test_io",
]
GPU_BACKENDS = {"cupy", "numba"}
# These start further jobs, which do not inherit the preload.
LEFT_OUT = {"test_spawn", "test_dynproc"}
# Of the ranks' results for one test, the worst counts.
SEVERITY = ["skipped", "passed", "unfinished", "failed"]

Results = dict[str, tuple[str, str]]


def use_gpu_arrays(typecodes: str) -> None:
    """Leaves only CuPy's and Numba's arrays, and runs what mpi4py skips for them on some MPIs."""
    vars(importlib.import_module("mpiunittest"))["is_mpi_gpu"] = lambda *_: False
    backends = importlib.import_module("arrayimpl").ArrayBackends
    backends[:] = [array for array in backends if array.backend in GPU_BACKENDS]
    if len(backends) < len(GPU_BACKENDS):
        sys.exit("--gpu needs CuPy and Numba, and one of them cannot be imported")
    for array in backends if typecodes != "all" else []:
        array.TypeMap = {code: array.TypeMap[code] for code in typecodes}


def run_as_rank(folder: str, tests: str, typecodes: str, *options: str) -> None:
    """Records each test as it starts and ends, so that a crash or a hang names its test."""

    def record(test: unittest.TestCase, result: str, cause: str = "") -> None:
        with open(Path(folder, f"{os.getpid()}.jsonl"), "a") as log:
            print(json.dumps([test.id(), result, cause]), file=log)

    class Recorder(unittest.TextTestResult):
        def startTestRun(self) -> None:
            if "--cupy" in options:
                use_gpu_arrays(typecodes)

        def startTest(self, test: unittest.TestCase) -> None:
            super().startTest(test)
            self.before = len(self.errors), len(self.failures)
            record(test, "unfinished")

        def stopTest(self, test: unittest.TestCase) -> None:
            super().stopTest(test)
            faults = self.errors[self.before[0] :] + self.failures[self.before[1] :]
            if faults:
                record(test, "failed", faults[0][1].strip().splitlines()[-1])
            elif self.skipped and self.skipped[-1][0] is test:
                record(test, "skipped")
            else:
                record(test, "passed")

    sys.path.insert(0, tests)
    runner = unittest.TextTestRunner()
    runner.resultclass = Recorder  # type: ignore[assignment]
    argv = ["main.py", "--no-builddir", *options]
    importlib.import_module("main").main(module=None, argv=argv, testRunner=runner)


def fetch(source: Path) -> Path:
    """The test folder of the source package that matches the installed mpi4py."""
    version = importlib.metadata.version("mpi4py")
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
    pip += ["--no-binary=mpi4py", f"--dest={source}", f"mpi4py=={version}"]
    if not list(source.glob("mpi4py-*/test")):
        subprocess.run(pip, check=True)
        with tarfile.open(source / f"mpi4py-{version}.tar.gz") as package:
            package.extractall(source, filter="data")
    return max(source.glob("mpi4py-*/test"))


def run_module(options: argparse.Namespace, module: Path, library: str) -> Results:
    with tempfile.TemporaryDirectory() as folder:
        command = ["timeout", "--kill-after=5", str(options.timeout)]
        command += shlex.split(options.launcher)
        command += ["env", f"LD_PRELOAD={library}", sys.executable, "-B"]
        command += [os.path.abspath(__file__), "--rank", folder, str(module.parent)]
        command += [options.typecodes, "-i", f"^{module.name}$"]
        command += ["--cupy", "--numba"] if options.gpu else []
        job = subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        results: Results = {}
        for log in Path(folder).glob("*.jsonl"):
            rows = map(json.loads, log.read_text().splitlines())
            for test, ended in {row[0]: (row[1], row[2]) for row in rows}.items():
                known = results.get(test, ended)
                results[test] = max(known, ended, key=lambda r: SEVERITY.index(r[0]))
    if job.returncode and all(end != "failed" for end, _ in results.values()):
        output = job.stderr.decode(errors="replace")[-600:]
        results[f"{module.stem} (job)"] = "failed", f"exit {job.returncode}: {output}"
    return results


def run_all(options: argparse.Namespace, modules: list[Path], library: str) -> Results:
    results: Results = {}
    with ThreadPoolExecutor(options.jobs) as pool:
        for part in pool.map(lambda m: run_module(options, m, library), modules):
            results |= part
    for test, (end, cause) in sorted(results.items()):
        if end in ("failed", "unfinished"):
            print(f"  {end}: {test} {cause}")
    counts = Counter(end for end, _ in results.values())
    totals = ", ".join(f"{counts[end]} {end}" for end in SEVERITY)
    print(f"{'With' if library else 'Without'} the library: {totals}", flush=True)
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="libmpistage.so")
    parser.add_argument("launcher", help="such as 'mpirun -n 2'")
    parser.add_argument("modules", nargs="*", help="patterns such as 'test_p2p*'")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument(
        "--typecodes", default="all", help="with --gpu: NumPy's letters, such as 'id'"
    )
    parser.add_argument("--jobs", type=int, default=1, help="how many side by side")
    parser.add_argument("--timeout", type=int, default=600, help="seconds for a job")
    parser.add_argument(
        "--source",
        type=Path,
        default=Path.home() / ".cache/mpistage-test/mpi4py",
        help="the folder with mpi4py's unpacked source package; fetched if missing",
    )
    options = parser.parse_intermixed_args()
    tests = fetch(options.source.resolve())
    patterns = options.modules or (GPU_MODULES if options.gpu else ["test_*"])
    found = {module for pattern in patterns for module in tests.glob(f"{pattern}.py")}
    modules = sorted(module for module in found if module.stem not in LEFT_OUT)

    loaded = run_all(options, modules, str(options.library.resolve(strict=True)))
    ends = {test: end for test, (end, _) in loaded.items()}
    if "passed" not in ends.values():
        return 1
    if options.gpu:
        return int(not set(ends.values()) <= {"passed", "skipped"})
    plain = {test: end for test, (end, _) in run_all(options, modules, "").items()}
    changed = sorted(test for test in ends | plain if ends.get(test) != plain.get(test))
    for test in changed:
        print(f"  {test}: {plain.get(test)} without, {ends.get(test)} with")
    print(f"{len(changed)} tests end differently")
    return int(bool(changed))


if __name__ == "__main__":
    if sys.argv[1:2] == ["--rank"]:
        run_as_rank(*sys.argv[2:])
    else:
        sys.exit(main())
