"""The examples, each built once for each backend."""

from functools import cache

import pytest

from helpers import (
    CUDA_PYTHON,
    CUDA_WHEELS,
    DEVELOPMENT_EXAMPLES,
    EXAMPLES,
    OLD_LOADER,
    REPO,
    Kernel,
    kiln,
)
from kernel_kiln.scaffold.pyproject import pyproject_files
from operator_folders import Backend
from traces import read_rows

OPS = {"swiglu": "swiglu", "rms-norm": "forward"}
SMALL_WORKLOADS = {"swiglu": 3, "rms-norm": 3, "soft-cap": 3, "softmax": 1, "ema": 1}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    @cache
    def built(name):
        root = tmp_path_factory.mktemp("example") / name
        kernel = Kernel.copy(REPO / "kernels-example" / name, root)
        kernel.build("--backend=cpu")
        return kernel

    return built


@pytest.fixture(params=EXAMPLES)
def example(request, built):
    return built(request.param)


def run_tests(kernel, *arguments, **variables):
    output = kernel.run("python", "-m", "pytest", *arguments, **variables)
    return output.splitlines()[-1]


@pytest.mark.compile
def test_it_passes_its_tests(example):
    summary = run_tests(example)
    assert "passed" in summary
    assert "skipped" not in summary


def verified(kernel):
    """Each example's large workloads come last."""
    report, limit = kernel.root.parent / "report.jsonl", SMALL_WORKLOADS[kernel.root.name]
    caches = kernel.root.parent / "cache"
    kiln("verify", kernel.root, f"--limit={limit}", f"--report={report}", XDG_CACHE_HOME=caches)
    rows = read_rows(report)
    return [(row["status"], row["build"]) for row in rows] == [("PASSED", kernel.id)] * limit


@pytest.mark.compile
def test_it_verifies(example):
    assert verified(example)


@pytest.mark.compile
@pytest.mark.extended
def test_rms_norm_runs_in_a_transformer(built):
    kernel = built("rms-norm")
    local = {"LOCAL_KERNELS": f"kiln-examples/rms-norm={kernel.root / 'build'}"}
    output = kernel.run("python", "backend/transformer.py", **local)
    assert "the model on cpu gives 42" in output
    assert "the kernel served 5 calls" in output
    backend = Backend(kernel.root / "backend", XDG_CACHE_HOME=kernel.root.parent / "cache", **local)
    sources = ["float32", "bfloat16", "float16"]
    dtypes = (f"--dtype={each}" for each in sources)
    rows, _ = backend.check(*dtypes, "--script", backend.root / "transformer.py")
    assert [row["uuid"] for row in rows] == [*sources, "script"]


@pytest.mark.compile
@pytest.mark.parametrize("name", DEVELOPMENT_EXAMPLES)
@pytest.mark.extended
def test_a_development_example_verifies(name, tmp_path):
    assert verified(Kernel.copy(REPO / "kernels-example" / name, tmp_path / name))


@pytest.mark.compile
def test_the_old_loader_takes_it(example):
    assert "passed" in run_tests(example, "-k", "non_contiguous", PYTHONPATH=OLD_LOADER)


@pytest.mark.compile
@pytest.mark.parametrize("name", OPS)
def test_it_builds_for_cuda_and_registers_its_op(name, tmp_path):
    kernel = Kernel.copy(REPO / "kernels-example" / name, tmp_path / name, CUDA_PYTHON)
    assert "warning" not in kernel.build(CUDA_HOME=CUDA_WHEELS, TORCH_CUDA_ARCH_LIST="9.0")
    op = f"{kernel.id}::{OPS[name]}"
    assert (
        kernel.loaded(f"torch._C._dispatch_has_kernel_for_dispatch_key('{op}', 'CUDA')") == "True"
    )


@pytest.mark.parametrize("name", [*EXAMPLES, *DEVELOPMENT_EXAMPLES])
def test_its_generated_files_are_current(name):
    for file, content in pyproject_files().items():
        assert (REPO / "kernels-example" / name / file).read_bytes() == content
