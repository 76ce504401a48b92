"""What Kiln itself costs: beside a bare nvcc, and as a kernel grows."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from edits import DEVICE_FUNCTION, Edit
from kernel_kiln.backends.discover import discover
from kernel_kiln.plan.planner import make_plan
from kernel_kiln.project.reader import read_project
from kernel_kiln.scaffold.init import init_project
from kernel_kiln.scaffold.pyproject import create_pyproject
from kernel_kiln.settings import read_settings
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.util.digests import Digests
from kernel_kiln.util.state import BuildState
from measure import seconds

_BUILD = [sys.executable, "setup.py", "build_kernel"]
_ENV = {**os.environ, "KILN_CACHE": "none", "TORCH_CUDA_ARCH_LIST": "9.0"}
_RUNS = 9
_SIZES = (125, 250, 500)
_BUILD_TOML = """\
[general]
name = "many"
version = 1
license = "MIT"
backends = ["cpu"]
[torch]
src = []
[kernel.many]
backend = "cpu"
depends = ["torch"]
src = {sources}
"""


def edit_in_a_new_project(root: Path) -> None:
    init_project(root, "bench/new", ["cuda"], "MIT", force=False)
    edit = Edit("csrc/relu_cuda.cu", DEVICE_FUNCTION)
    shown = subprocess.run(
        [*_BUILD, "--show-commands"], cwd=root, env=_ENV, capture_output=True, text=True, check=True
    )
    nvcc = next(line for line in shown.stderr.splitlines() if f" -c {edit.file} " in line)
    bare = [shlex.split(nvcc)[0], "-O3", "-arch=sm_90", "-c", edit.file, "-o", "bare.o"]
    ours, theirs = [], []
    for number in range(_RUNS):
        edit.apply(root, number)
        ours.append(seconds([_BUILD], root, _ENV))
        theirs.append(seconds([bare], root, _ENV))
    print(f"a .cu edit: {median(ours):.2f} s, {median(ours) / median(theirs):.2f} times bare nvcc")


def many_sources(root: Path, count: int) -> None:
    (root / "torch-ext/many").mkdir(parents=True)
    (root / "torch-ext/many/__init__.py").touch()
    for index in range(count):
        (root / f"{index}.h").write_text(f"int f{index}();\n")
        (root / f"{index}.cpp").write_text(
            f'#include "{index}.h"\nint f{index}() {{ return 1; }}\n'
        )
    sources = [f"{index}.cpp" for index in range(count)]
    (root / "build.toml").write_text(_BUILD_TOML.format(sources=sources))
    create_pyproject(root, force=True)
    seconds([_BUILD], root, _ENV)
    settings = read_settings(_ENV)
    probes = Probes(BuildState(root / "_probes"), Digests(None), settings.variables)
    toolchain = discover(read_project(root), settings, probes)
    plans, no_ops = [], []
    for _ in range(_RUNS):
        start = time.perf_counter()
        make_plan(read_project(root), toolchain, settings)
        plans.append(time.perf_counter() - start)
        no_ops.append(seconds([_BUILD], root, _ENV))
    print(f"{count} sources: plan {median(plans) * 1000:.0f} ms, no-op {median(no_ops):.2f} s")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        edit_in_a_new_project(Path(scratch, "new"))
        for count in _SIZES:
            many_sources(Path(scratch, str(count)), count)


if __name__ == "__main__":
    main()
