"""The checks that need a GPU: `make test-gpu`.

With `KILN_RESULT` set to what `nix build` made at the root, its variants are tested as well.
"""

import json
import os
import re
import sys
from pathlib import Path

import pytest
import torch

from focusing import KERNELS, SOURCE, built, focus, make_focusable, repeats
from helpers import DEVELOPMENT_EXAMPLES, EXAMPLES, ON_GPU, REPO, TOOLKIT, Kernel, kiln, run
from optimisations import build_optimised_and_plain

RESULT = os.environ.get("KILN_RESULT")
# A library exports only names that start with PyInit_.
REPORT_ON_DEMAND = """
    #include <cstdio>
    const char* answer();
    extern "C" int PyInit_report() { return std::printf("%s ", answer()), std::fflush(stdout); }
"""


def passes_its_tests(kernel, local=None):
    output = kernel.run(sys.executable, "-m", "pytest", "-q", LOCAL_KERNELS=local)
    summary = output.splitlines()[-1]
    print(f"\n{kernel.root.name}: {summary}")
    return "passed" in summary and "skipped" not in summary


@pytest.mark.parametrize(
    ("name", "origin"),
    [(name, "build_kernel") for name in (*EXAMPLES, *DEVELOPMENT_EXAMPLES)]
    + [(name, "release") for name in EXAMPLES if RESULT],
)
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


def test_the_pytest_plugin_knows_this_gpu(tmp_path):
    kiln("init", "--name=acme/my-op", cwd=tmp_path)
    kernel = Kernel(tmp_path / "my-op", **ON_GPU, **TOOLKIT)
    kernel.build()
    capability = "{}.{}".format(*torch.cuda.get_device_capability())
    kernel.write(
        "tests/test_needs.py",
        f"""\
        import my_op, pytest, torch

        @pytest.mark.needs_capability("{capability}")
        @pytest.mark.needs_toolkit("12.0")
        def test_met(kernel, device):
            assert my_op is kernel
            assert my_op.relu(torch.ones(1, device=device)).is_cuda

        @pytest.mark.needs_capability("99.0")
        def test_unmet():
            assert False
        """,
    )
    strict = (sys.executable, "-m", "pytest", "-rs", "--kiln-strict")
    output = kernel.run(*strict)
    assert f"is build/{kernel.variant().name} ({kernel.id})" in output
    assert f"needs capability 99.0 or later, and the GPU has {capability}" in output
    assert "6 passed, 1 skipped" in output
    assert "[no-gpu-test]" in kernel.run(*strict, "-k", "unmet or is_known", status=1)
    kernel.edit("csrc/relu_cuda.cu", "#include", "// Edited.\n#include", keep_mtime=True)
    output = kernel.run(*strict, status=4)
    assert "[stale-build]" in output
    assert "csrc/relu_cuda.cu changed" in output


def test_results_agree_with_every_optimisation_and_with_none(tmp_path):
    kernel = Kernel.copy(
        REPO / "tests/support/kernels/tiny", tmp_path / "tiny", **ON_GPU, **TOOLKIT
    )
    dtypes = "(torch.float16, torch.float32, torch.float64)"
    waves = f"[kernel.ops.wave(torch.arange(500).to('cuda', d)).tolist() for d in {dtypes}]"
    fast, plain = build_optimised_and_plain(kernel, lambda: json.loads(kernel.loaded(waves)))
    assert fast == plain
    expected = (3 * torch.arange(500.0).sin() + 0.25).expand(3, -1)
    torch.testing.assert_close(torch.tensor(fast), expected, atol=4e-3, rtol=0)


def test_the_kernels_of_all_shards_share_their_variables(tmp_path):
    kernel = Kernel.copy(
        REPO / "tests/support/kernels/tiny", tmp_path / "tiny", **ON_GPU, **TOOLKIT
    )
    kernel.write("src/answer.cu", (REPO / "tests/support/kernels/sharded.cu").read_text())
    # While the library loads, its kernels are not registered yet.
    kernel.write("torch-ext/report.cpp", REPORT_ON_DEMAND)
    assert "sharded kernels" in kernel.build("--shards=3", "--explain")
    value = total = 0
    for n in reversed(range(8)):
        total += 31 + 2 * value + 10 ** (n % 4) + (n if n % 3 == 0 else 0)
        value += n
    call = f"__import__('ctypes').CDLL('{kernel.library}').PyInit_report()"
    assert kernel.loaded(call) == f"{value} {total} 8 0"


def test_a_bug_in_a_kernel_that_focus_left_out_fails_the_test_that_uses_it(tmp_path):
    tiny = Kernel.copy(REPO / "tests/support/kernels/tiny", tmp_path / "tiny", **ON_GPU, **TOOLKIT)
    kernel = make_focusable(tiny)
    kernel.edit(SOURCE, "int value = N;", "int value = N == 12 ? 13 : N;")
    output = focus(kernel, "not way12")
    assert (repeats(output), built(output), "12 passed" in output) == (1, KERNELS - 1, True)
    output = focus(kernel, "way12", status=1)
    assert (repeats(output), "1 failed" in output, "113 % 100" in output) == (1, True, True)

    kernel.edit(SOURCE, "N == 12 ? 13 : N;", "N;")
    output = focus(kernel, "way12", KILN_EXPLAIN=1)
    assert (repeats(output), built(output), "1 passed" in output) == (0, 1, True)
    assert "reused host code" in output


def test_verify_bench_and_profile_take_focus(tmp_path):
    kernel = Kernel.copy(REPO / "kernels-example/rms-norm", tmp_path / "k", **ON_GPU, **TOOLKIT)
    command = (sys.executable, "-m", "kernel_kiln")
    output = kernel.run(*command, "verify", "--focus", "--limit=2", "--report=rows.jsonl")
    assert re.search(r"running again(?s:.*)--focus built [1-9]\d* of", output)
    rows = map(json.loads, (kernel.root / "rows.jsonl").read_text().splitlines()[1:])
    assert {row["status"] for row in rows} == {"PASSED"}
    assert "running again" not in kernel.run(*command, "bench", "--focus", "--limit=1")
    assert "--focus built 1 of" in kernel.run(*command, "profile", "--focus", "--", "--set=basic")
    assert (kernel.root / "profile.ncu-rep").is_file()
    assert not (kernel.root / "build").exists()


def test_the_shells_lookup_finds_a_driver_that_triton_can_use(tmp_path):
    caches = ("XDG_CACHE_HOME", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
    variables = {name: tmp_path / name for name in caches}
    found = run(sys.executable, REPO / "builder/nix/scripts/driver.py", **variables)
    variables |= dict(line.split("=", 1) for line in found.splitlines())
    print(
        f"\ndriver: {' '.join(path.name for path in Path(variables['LD_LIBRARY_PATH']).iterdir())}"
    )
    output = run(sys.executable, REPO / "tests/support/kernels/on_a_gpu.py", **variables, **ON_GPU)
    assert output.splitlines()[-1] == "all work"
