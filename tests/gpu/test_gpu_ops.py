"""A folder of operators as PyTorch's CUDA backend."""

import sys

import pytest

from helpers import ON_GPU, REPO, TOOLKIT, Kernel, kiln
from operator_folders import COMMON, Backend, planted_statuses, statuses


@pytest.fixture
def backend(tmp_path):
    return Backend(tmp_path / "backend", **ON_GPU, **TOOLKIT)


def test_each_planted_bug_is_caught(backend, cuda):
    rows, _ = backend.plant().check(*cuda, status=1)
    assert statuses(rows) == planted_statuses()


def test_pytorchs_asserts_and_tf32_fail_no_right_operator(backend, cuda):
    for name in ("binary_cross_entropy", "convolution"):
        backend.implement(f"{name}__default", f"def (*given): return torch.ops.aten.{name}(*given)")
    rows, _ = backend.check(*cuda)
    assert [row["status"] for row in rows] == ["PASSED"] * 2


def test_each_common_operator_shows_its_own_watermark(backend, cuda):
    backend.kiln("scaffold", *COMMON)
    rows, _ = backend.check(*cuda, "--watermark")
    assert len({row["watermark"] for row in rows}) == len(COMMON)


def test_an_example_serves_a_transformer(tmp_path, cuda):
    root = tmp_path / "rms-norm"
    local = {"LOCAL_KERNELS": f"kiln-examples/rms-norm={root / 'build'}"}
    variables = {"XDG_CACHE_HOME": tmp_path / "cache", **local, **ON_GPU, **TOOLKIT}
    kernel = Kernel.copy(REPO / "kernels-example/rms-norm", root, **variables)
    kernel.build()
    output = kernel.run(sys.executable, "backend/transformer.py")
    print(output)
    assert "the model on cuda gives 42" in output
    assert "the kernel served 5 calls" in output
    print(kiln("ops", "check", root / "backend", *cuda, **variables))
