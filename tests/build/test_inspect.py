"""`kiln inspect`, with the real nvcc. None needs a GPU."""

import json
import re
import shutil
import struct

import pytest

from helpers import CUDA_WHEELS, compiled, error_code, error_line, kiln
from kernel_kiln.binary.cubin import GpuKernel, ResourceUsage, spilled_bytes
from kernel_kiln.inspection.cuda_tools import CudaTools
from kernel_kiln.inspection.gpu_kernels import paired
from kernel_kiln.inspection.history import build_before, keep_build
from kernel_kiln.settings import read_settings
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.util.state import BuildState

ANSWER = "src/answer.cu"
KERNELS = r"""
#include "value.h"
const char* answer() { return VALUE; }

template <class T, int N> __device__ __forceinline__ void juggle(T* p, int n) {
  T a[N];
  _Pragma("unroll") for (int i = 0; i < N; i++) a[i] = p[i * n + threadIdx.x];
  _Pragma("unroll 1") for (int k = 0; k < n; k++) {
    _Pragma("unroll") for (int i = 0; i < N; i++) a[i] = a[i] * a[(i + 7) % N] + p[k];
  }
  _Pragma("unroll") for (int i = 0; i < N; i++) p[i * n + threadIdx.x] = a[i];
}

namespace {
template <class T> __global__ void __maxnreg__(32) spills(T* p, int n) { juggle<T, 30>(p, n); }
}
void* keep[] = {(void*)spills<float>, (void*)spills<char>};

extern "C" __global__ void __launch_bounds__(256, 6) into_shared(float* p, int n) {
  asm volatile(".pragma \"enable_smem_spilling\";");
  juggle<float, 40>(p, n);
}

__global__ void indexed(float* p, int n) {
  float a[64];
  _Pragma("unroll 1") for (int i = 0; i < n; i++) a[i & 63] = p[i];
  p[0] = a[n & 63];
}
"""
TILE = r"""
#include "value.h"
const char* answer() { return VALUE; }

__device__ __noinline__ float helper(float x) { return x * 3; }

namespace {
__global__ void tile(float* p) {
  __shared__ float s[64];
  s[threadIdx.x] = helper(p[0]);
  asm volatile("{\n.reg .b32 t;\n}\n\n// }\n");
  __syncthreads();
  p[1] = s[3];
}
}
void* keep = (void*)tile;

__global__ void first(int* p) { p[0] = 1; }
"""
PTXAS_SAYS = re.compile(
    r"entry function '(\w+)' for 'sm_(\w+)'\n.*\n"
    r" *(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads\n"
    r".*Used (\d+) registers(?:.* (\d+) bytes smem)?"
)


def inspect(kernel, *options, **more):
    return kernel.run(kernel.python, "-m", "kernel_kiln", "inspect", *options, **more)


def report(kernel, *options):
    """Only standard output, which must be JSON although the build prints too."""
    command = [kernel.python, "-m", "kernel_kiln", "inspect", "--json", *options]
    kernel.run("sh", "-c", '"$@" > ../report.json', "sh", *command)
    return json.loads((kernel.root.parent / "report.json").read_text())


def changes(found):
    return {row["name"].removeprefix("(anonymous namespace)::"): row["change"] for row in found}


@pytest.mark.compile
def test_the_figures_are_those_of_ptxas(tiny_cuda):
    tiny_cuda.write(ANSWER, KERNELS)
    tiny_cuda.edit("build.toml", "cuda-flags = []", 'cuda-flags = ["-Xptxas=-v"]')
    tiny_cuda.variables["TORCH_CUDA_ARCH_LIST"] = "8.0+PTX 9.0a 12.0"
    expected = {}
    for symbol, code, *numbers in PTXAS_SAYS.findall(tiny_cuda.build("--max-jobs=1")):
        stack, stores, loads, registers, shared = (int(number or 0) for number in numbers)
        expected[symbol, code] = ResourceUsage(registers, stores, loads, stack, shared)._asdict()
    assert len(expected) == 4 * 3

    found = report(tiny_cuda)
    assert (found["format"], found["id"], found["previous_id"]) == (1, tiny_cuda.id, None)
    rows = found["kernels"]
    assert {(r["symbol"], r["arch"].replace(".", "")): r["figures"] for r in rows} == expected
    assert {row["source"] for row in rows} == {ANSWER}
    for row in rows:
        figures = ResourceUsage(**row["figures"])
        if "::spills<" in row["name"]:
            assert figures.spill_stores > 0
        elif row["name"] == "indexed(float*, int)":
            assert (figures.stack, figures.spill_stores) == (256, 0)
        else:
            assert figures.shared > 0

    (row,) = report(tiny_cuda, "-k", "spills<char>", "--arch", "sm_90")["kernels"]
    assert row["name"] == "void (anonymous namespace)::spills<char>(char*, int)"
    assert row["arch"] == "9.0a"
    for option, code, fact in (
        ("--arch=7.5", "no-gpu-code", "TORCH_CUDA_ARCH_LIST=7.5"),
        ("--kernel=absent", "usage", "indexed(float*, int)"),
    ):
        output = inspect(tiny_cuda, option, status=1)
        assert error_code(output) == code
        assert fact in error_line(output)


@pytest.mark.compile
def test_changes_and_listings_follow_the_builds(tiny_cuda):
    tiny_cuda.write(ANSWER, TILE)
    tiny_cuda.build()
    first = tiny_cuda.id
    tiny_cuda.edit(ANSWER, "s[64]", "s[128]")
    tiny_cuda.edit(ANSWER, "void first", "void second")
    tiny_cuda.build()
    tiny_cuda.build()
    built = tiny_cuda.library.read_bytes()

    found = report(tiny_cuda, "--ptx", "--sass")
    assert found["previous_id"] == first
    assert changes(found["kernels"]) == {
        "tile(float*)": "changed",
        "first(int*)": "gone",
        "second(int*)": "new",
    }
    tile, gone, second = found["kernels"]
    assert (tile["before"]["shared"], tile["figures"]["shared"]) == (256, 512)
    assert (gone["figures"], "ptx" in gone, "sass" in gone) == (None, False, False)
    assert re.findall(r"\.(entry|func) ", tile["ptx"]) == ["entry", "func"]
    assert "[512]" in tile["ptx"] and "bar.sync" in tile["ptx"]
    assert "BAR.SYNC" in tile["sass"]
    assert "STG" in second["sass"] and "BAR.SYNC" not in second["sass"]

    again = inspect(tiny_cuda, "--ptx")
    assert re.search(r"(?m)^ +9\.0 +\d+ +0 +0 +0 +256 -> 512  changed$", again)
    assert f"since {first}: 1 changed, 1 new, 1 gone" in again
    assert second["ptx"] in again
    assert compiled(again) == [] and "again for its PTX" not in again
    assert tiny_cuda.library.read_bytes() == built

    # This one is built by `inspect` itself, and its cubins are compressed.
    before = tiny_cuda.id
    tiny_cuda.edit(ANSWER, "p[0] = 1;", "p[0] = 77;")
    tiny_cuda.edit("build.toml", "cuda-flags = []", 'cuda-flags = ["-Xfatbin=-compress-all"]')
    found = report(tiny_cuda, "--ptx")
    assert b"\0.nv.info._Z6secondPi\0" in built
    assert b"\0.nv.info._Z6secondPi\0" not in tiny_cuda.library.read_bytes()
    assert (found["previous_id"], found["id"]) == (before, tiny_cuda.id)
    assert changes(found["kernels"]) == {"tile(float*)": "same", "second(int*)": "changed"}
    assert ", 77;" in found["kernels"][1]["ptx"]


def test_kernels_without_gpu_code_get_one_line(tiny, noarch):
    tiny.edit("build.toml", '["cpu", "cuda"]', '["cpu"]')
    text = (tiny.root / "build.toml").read_text()
    tiny.write("build.toml", text.partition("[kernel.cuda]")[0])
    for kernel, cause in ((tiny, "CUDA"), (noarch, "noarch")):
        (line,) = kiln("inspect", kernel.root, status=1).splitlines()
        assert error_code(line) == "no-gpu-code"
        assert cause in line
        assert not (kernel.root / "build").exists()


def test_a_missing_tool_is_named_with_its_wheel(tmp_path, monkeypatch):
    monkeypatch.setattr(CudaTools, "_folders", lambda _: [tmp_path])
    finder = CudaTools(BuildState(tmp_path), read_settings({"PATH": str(tmp_path / "nothing")}))
    with pytest.raises(KilnError, match=r"--sass.* install nvidia-cuda-nvdisasm`") as raised:
        finder.find("nvdisasm", "--sass")
    assert raised.value.diagnostic.code == "tool-missing"
    beside = shutil.copy(CUDA_WHEELS / "bin/nvdisasm", tmp_path)
    assert str(finder.find("nvdisasm", "--sass")) == beside


def test_two_builds_are_kept(tmp_path):
    state = BuildState(tmp_path)
    state.path.mkdir()
    for name in "abccb":
        (tmp_path / "library").write_text(name)
        keep_build(state, name, tmp_path / "library")
    assert build_before(state, "b").read_text() == "c"
    assert sorted(path.name for path in state.last_builds.glob("*.so")) == ["b.so", "c.so"]
    # A copy that fails neither raises nor is taken for a build.
    keep_build(state, "d", tmp_path / "absent")
    assert build_before(state, "d").read_text() == "b"


def test_equal_names_and_architectures_pair_up():
    def kernel(arch, registers):
        usage = ResourceUsage(registers, 0, 0, 0, 0)
        return GpuKernel("f()", arch, usage, str(registers), "", 0, None, b"")

    before = [kernel("9.0", 10), kernel("9.0", 20), kernel("7.5", 10)]
    now = [kernel("9.0", 20), kernel("9.0", 12), kernel("8.0", 10)]
    assert paired(now, before) == [
        (now[0], "same", before[1]),
        (now[1], "changed", before[0]),
        (now[2], None, None),
    ]


def test_spills_that_cannot_be_counted_are_unknown():
    store_of_8, nop = (0x387 | 5 << 73).to_bytes(16, "little"), (0x918).to_bytes(16, "little")
    mark = struct.pack("<II", 1, 0)
    assert spilled_bytes(mark, store_of_8 * 8192) == (8, 0)
    # ptxas would leave this one mark for 8,193 spills.
    assert spilled_bytes(mark, store_of_8 * 8193) is None
    assert spilled_bytes(mark, nop) is None
    assert spilled_bytes(struct.pack("<II", 2, 0), store_of_8) is None
