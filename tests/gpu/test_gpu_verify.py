"""`kiln verify`, `bench` and `profile`, and the debugger, on a GPU."""

import sys

import pytest

from helpers import DEVELOPMENT_EXAMPLES, EXAMPLES, ON_GPU, REPO, TOOLKIT, Kernel, kiln
from traces import FAULTS, PLANTED_CPP, TraceFolder, by_uuid, read_rows

TRITON = """
import torch, triton, triton.language as tl

@triton.jit
def twice(y, x, count, BLOCK: tl.constexpr):
    index = tl.arange(0, BLOCK)
    tl.store(y + index, 2 * tl.load(x + index, mask=index < count), mask=index < count)

def run(x, fault):
    y = torch.empty_like(x)
    twice[(1,)](y, x, x.numel() - (fault == 2), BLOCK=16)
    return y
"""
WITH_TORCH = """
#include <c10/cuda/CUDAStream.h>
#include <torch/extension.h>

__global__ void twice(float* y, const float* x) { y[threadIdx.x] = 2 * x[threadIdx.x]; }

void run(torch::Tensor x, int64_t fault, torch::Tensor y) {
  twice<<<1, x.numel() - (fault == 2), 0, c10::cuda::getCurrentCUDAStream()>>>(
      y.data_ptr<float>(), x.data_ptr<float>());
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("run", &run); }
"""


@pytest.fixture
def folder(tmp_path):
    return TraceFolder(tmp_path / "trace", **ON_GPU, **TOOLKIT)


def example(name, tmp_path):
    variables = {"XDG_CACHE_HOME": tmp_path / "cache", **ON_GPU, **TOOLKIT}
    return Kernel.copy(REPO / "kernels-example" / name, tmp_path / name, **variables)


def test_each_planted_bug_costs_one_row(folder, cuda):
    rows = folder.plant("main.cu").rows("verify", *cuda, "--timeout=5", status=1)
    assert by_uuid(rows) == FAULTS


def test_the_sanitizer_names_the_line_of_an_overrun(folder, cuda):
    folder.define().solve("planted", PLANTED_CPP, "main.cu")
    folder.add_workload("none").add_workload("past-the-end", list(FAULTS).index("past-the-end"))
    rows = folder.rows("verify", *cuda, "--sanitize", status=1)
    assert by_uuid(rows) == {"none": "PASSED", "past-the-end": "SANITIZER_ERROR"}
    line = PLANTED_CPP.splitlines().index("  if (fault == 4) y[n] = 0;") + 1
    assert f"main.cu:{line}" in rows[1]["message"]


@pytest.mark.parametrize("flags", [(), ("--cold-l2",)], ids=str)
def test_a_launch_that_no_graph_records_is_timed_by_events(folder, cuda, flags):
    folder.define().solve("planted", PLANTED_CPP, "main.cu")
    folder.add_workload("own").add_workload("legacy", 9)
    assert folder.rows("verify", *cuda, status=1)[1]["trial"] == "another stream"
    rows = folder.rows("bench", *cuda, "--skip=streams", *flags)
    methods = {row["uuid"]: row["timings"]["solution"]["method"] for row in rows}
    assert methods == {"own": "cuda-graph", "legacy": "cuda-events"}


@pytest.mark.parametrize(
    ("source", "file", "spec"),
    [
        (TRITON, "main.py", {"language": "triton"}),
        (WITH_TORCH, "main.cu", {"binding": "torch"}),
    ],
    ids=["triton", "torch"],
)
def test_other_kinds_of_solution(folder, cuda, source, file, spec):
    folder.define().solve("other", source, file, **spec)
    folder.add_workload("none").add_workload("unwritten", list(FAULTS).index("unwritten"))
    rows = folder.rows("bench", *cuda, status=1)
    assert by_uuid(rows) == {"none": "PASSED", "unwritten": "INCORRECT_NUMERICAL"}
    assert rows[0]["timings"]["solution"]["method"] == "cuda-graph"


@pytest.mark.parametrize("name", [*EXAMPLES, *DEVELOPMENT_EXAMPLES])
def test_an_example_is_verified_and_timed(name, tmp_path, cuda):
    kernel, report = example(name, tmp_path), tmp_path / "report.jsonl"
    kiln("bench", kernel.root, *cuda, "--compile", f"--report={report}", **kernel.variables)
    for row in read_rows(report):
        methods = {key: timing["method"] for key, timing in row["timings"].items()}
        assert methods == dict.fromkeys(("solution", "reference", "compile"), "cuda-graph")


def test_a_profile_has_the_kernel_and_its_source(tmp_path, cuda):
    kernel, profile = example("softmax", tmp_path), tmp_path / "softmax.ncu-rep"
    flags = cuda[1], "--workload=large", f"--output={profile}"
    output = kiln("profile", kernel.root, *flags, **kernel.variables)
    assert "packed_softmax_kernel" in output
    assert "DRAM Throughput" in output
    source = kernel.run("ncu", "--import", profile, "--page=source", "--print-source=cuda")
    assert "block_reduce<Max>(largest)" in source


def test_the_debugger_stops_inside_a_debug_kernel(tmp_path):
    kernel = example("swiglu", tmp_path)
    kernel.build(DEBUG=1)
    # The first stop is on the host, where the kernel is launched.
    steps = ["set breakpoint pending on", "break swiglu_kernel", "run", "continue"]
    steps += ["cuda thread 5", "print threadIdx.x", "print count", "kill"]
    output = kernel.run(
        "cuda-gdb",
        "--batch",
        *(word for step in steps for word in ("-ex", step)),
        "--args",
        sys.executable,
        "-c",
        "import kernels, torch; x = torch.ones(1234, device='cuda');"
        "kernels.get_kernel('kiln-examples/swiglu', version=1).swiglu(x, x)",
        LOCAL_KERNELS=f"kiln-examples/swiglu={kernel.root / 'build'}",
    )
    print(output)
    on_gpu = output.partition("Switching focus to CUDA kernel")[2]
    assert "csrc/swiglu_cuda.cu:" in on_gpu
    assert "$1 = 5\n$2 = 1234" in on_gpu
