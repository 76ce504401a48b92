"""The checks that need a GPU: `make test-gpu`.

With `KILN_RESULT` set to what `nix build` made at the root, its variants are tested as well.
"""

import json
import os
import sys
from pathlib import Path

import pytest
import torch

from helpers import EXAMPLES, REPO, Kernel, kiln, run
from shortcuts import build_both_ways

# The other tests hide the GPU.
ON_GPU = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}
TOOLKIT = {name: os.environ.get(name) for name in ("CUDA_HOME", "CXX")}
RESULT = os.environ.get("KILN_RESULT")


@pytest.fixture(autouse=True)
def needs_gpu():
    assert torch.cuda.is_available(), "these tests need a CUDA Torch and a GPU"


def passes_its_tests(kernel, local=None):
    output = kernel.run(sys.executable, "-m", "pytest", "-q", LOCAL_KERNELS=local)
    summary = output.splitlines()[-1]
    print(f"\n{kernel.root.name}: {summary}")
    return "passed" in summary and "skipped" not in summary


@pytest.mark.parametrize("origin", ["build_kernel", *(["release"] if RESULT else [])])
@pytest.mark.parametrize("name", EXAMPLES)
def test_example(name, origin, tmp_path):
    kernel = Kernel.copy(REPO / "kernels-example" / name, tmp_path / name, **ON_GPU, **TOOLKIT)
    if origin == "release":
        variants = Path(RESULT, name).resolve()
    else:
        kernel.build()
        variants = kernel.root / "build"
    assert passes_its_tests(kernel, f"kiln-examples/{name}={variants}")


@pytest.mark.parametrize("flags", [(), ("--debug",), ("--lineinfo",)], ids=str)
def test_a_new_project_is_built_for_this_gpu_alone(tmp_path, flags):
    kiln("init", "--name=acme/my-op", cwd=tmp_path)
    kernel = Kernel(tmp_path / "my-op", **ON_GPU, **TOOLKIT)
    kernel.build(*flags)
    gpus = {
        "{}.{}".format(*torch.cuda.get_device_capability(i))
        for i in range(torch.cuda.device_count())
    }
    assert set(kernel.metadata()["backend"]["archs"]) == gpus
    assert passes_its_tests(kernel)


def test_results_agree_with_every_shortcut_and_with_none(tmp_path):
    kernel = Kernel.copy(REPO / "tests/kernels/tiny", tmp_path / "tiny", **ON_GPU, **TOOLKIT)
    dtypes = "(torch.float16, torch.float32, torch.float64)"
    waves = f"[kernel.ops.wave(torch.arange(500).to('cuda', d)).tolist() for d in {dtypes}]"
    fast, plain = build_both_ways(kernel, lambda: json.loads(kernel.loaded(waves)))
    assert fast == plain
    expected = (3 * torch.arange(500.0).sin() + 0.25).expand(3, -1)
    torch.testing.assert_close(torch.tensor(fast), expected, atol=4e-3, rtol=0)


def test_the_shells_lookup_finds_a_driver_that_triton_can_use(tmp_path):
    caches = ("XDG_CACHE_HOME", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
    variables = {name: tmp_path / name for name in caches}
    found = run(sys.executable, REPO / "builder/nix/scripts/driver.py", **variables)
    variables |= dict(line.split("=", 1) for line in found.splitlines())
    print(
        f"\ndriver: {' '.join(path.name for path in Path(variables['LD_LIBRARY_PATH']).iterdir())}"
    )
    output = run(sys.executable, REPO / "tests/kernels/on_a_gpu.py", **variables, **ON_GPU)
    assert output.splitlines()[-1] == "all work"
