"""Make a kernel project of a corpus in verdicts/, whose kernels are called wrong_* or right_*."""

import shutil
from pathlib import Path

from helpers import Kernel
from kernel_kiln.scaffold.pyproject import create_pyproject
from traces import read_rows

CORPUS = Path(__file__).with_name("verdicts")
BUILD_TOML = """\
[general]
name = "corpus"
version = 1
edition = 6
license = "MIT"
backends = ["cpu", "cuda"]
"""
NATIVE_SECTIONS = """\
[torch]
src = ["csrc/binding.cpp"]
[kernel.cpu]
language = "cpp-cpu"
depends = ["torch"]
src = ["csrc/kernels.cpp"]
[kernel.cuda]
language = "cpp-cuda"
depends = ["torch"]
src = ["csrc/kernels.cu"]
"""
REFERENCES = """\
from kernel_kiln.workloads import reference
from {module} import CASES

def declare(name, _, function, inputs, options):
    def named(*inputs):
        return function(*inputs)
    named.__name__ = name
    globals()[name] = reference(opcheck=False, **options)(named)
    globals()[name].workload(*inputs, name="w")

for name, case in CASES.items():
    declare(name, *case)
"""


def corpus_project(root, module, *arguments, **variables):
    """`module` has the cases. Its kernels are in itself, or in the C++ or CUDA file of its name."""
    kernel = Kernel(root, *arguments, **variables)
    kernel.write("benchmarks/references.py", REFERENCES.format(module=module))
    shutil.copy(CORPUS / f"{module}.py", root / "benchmarks")
    package = "torch-ext/corpus/__init__.py"
    if module != "native_kernels":
        kernel.write("build.toml", f"{BUILD_TOML}[torch-noarch]\n")
        kernel.write(package, (CORPUS / f"{module}.py").read_text())
        return kernel
    shutil.copytree(CORPUS / "csrc", root / "csrc")
    kernel.write("build.toml", BUILD_TOML + NATIVE_SECTIONS)
    kernel.write(package, "from ._ops import ops\n__getattr__ = lambda name: getattr(ops, name)\n")
    create_pyproject(root, force=True)
    return kernel


def misjudged(kernel, *flags, **options):
    """The rows of all kernels, and the messages of those whose verdict is not their name's."""
    report = kernel.root / "report.jsonl"
    command = (kernel.python, "-m", "kernel_kiln", "verify", f"--report={report}", *flags)
    kernel.output = kernel.run(*command, status=1, OMP_NUM_THREADS=1, **options)
    rows = read_rows(report)
    blameless = ("PASSED", "BAD_WORKLOAD", "COMPILE_ERROR")
    return rows, {
        row["definition"]: f"{row['status']} {row.get('message', '')}"
        for row in rows
        if (
            row["status"] in blameless
            if "wrong" in row["definition"]
            else row["status"] != "PASSED"
        )
    }
