"""An edit within device functions skips the host's half, and gives the object that nvcc gives."""

import psutil
import pytest

from helpers import Kernel, error_code, explained
from optimisations import strategies
from toolkits import linked_toolkit, torch_for
from watching import watching

pytestmark = pytest.mark.compile

CU, HEADER = "src/answer.cu", "include/kernels.cuh"
SKIPPED, NO_PARSE = {"reused host code"}, {"no cudafe++"}
KERNELS = """\
    #ifdef __CUDA_ARCH__
    __device__ inline int only_on_device() { return 1; }
    #endif
    __device__ inline float twice(float x) {
      return x * 2;
    }
    __host__ __device__ inline float both(float x) {
      return x + 3;
    }
    template <typename T>
    __global__ void scale(T* x)
    {
    #pragma unroll
      for (int i = 0; i < 4; ++i) x[i] = twice(x[i]);
    }
    template <typename F>
    __global__ void run(F f) {
      f();
    }
"""
CODE = """\
    #include <cstdint>
    #include <cstdio>
    #include "kernels.cuh"
    #define CHECK(x) if (!(x)) fail(__FILE__, static_cast<uint32_t>(__LINE__))
    void fail(const char* file, uint32_t line) { std::printf("%s:%u ", file, line); }
    // One more header.

    __global__ void fill(float* out) {
      out[0] = 1;
    }

    void launch(float* x, int a, int b) {
      fill<<<1, 1>>>(x);
      scale<<<1, 1>>>(x);
      run<<<1, 1>>>([=] __device__() {
        x[0] = a;
      });
    }

    const char* answer() {
      CHECK(both(1) ==
            0);
      return "";
    }
"""
# Each edit, and what it may skip.
EDITS = [
    (CU, "out[0] = 1;", "out[0] = 2;", SKIPPED),
    (HEADER, "x[i] = twice(x[i]);", "{\n  x[i] = twice(x[i]) + 1;\n\n}", SKIPPED),
    (HEADER, "return x * 2;", "float y = x * 5;\n  return y;", NO_PARSE),
    (CU, "out[0] = 2;", 'out[0] = 3;\n  out[1] = "}"[1];\n', NO_PARSE),
    # These reach the host's code: through the stub, a capture, a body, and a moved number.
    (CU, "out[0] = 3;", "static int calls;\n  out[0] = ++calls;", None),
    (CU, "x[0] = a;", "x[0] = a + b;", set()),
    (HEADER, "x + 3", "x + 4", set()),
    (CU, 'return "";', 'return __LINE__ % 2 ? "odd" : "even";', set()),
    (CU, "++calls;", "++calls;\n", set()),
    (CU, '"}"[1];', "0;\n}\nint added() {\n  return 1;", set()),
]


@pytest.fixture
def kernel(tiny_cuda):
    tiny_cuda.write(CU, CODE)
    tiny_cuda.write(HEADER, KERNELS)
    return tiny_cuda


def skipped(kernel):
    return strategies(explained(CU, kernel.build("--explain"))) & (SKIPPED | NO_PARSE)


def check_edits(kernel, folder, edits):
    assert not skipped(kernel)
    plain = Kernel.copy(kernel.root, folder / "plain", kernel.python, **kernel.variables)
    for file, old, new, expected in edits:
        for each in (kernel, plain):
            each.edit(file, old, new)
        found = skipped(kernel)
        assert expected in (None, found), new
        # With threads of its own, nvcc runs whole.
        plain.build(NVCC_THREADS=2)
        assert (kernel.id, kernel.library.read_bytes()) == (plain.id, plain.library.read_bytes())


def test_each_edit_gives_the_library_that_plain_nvcc_gives(kernel, tmp_path):
    check_edits(kernel, tmp_path, EDITS)
    line = (kernel.root / CU).read_text().partition("  CHECK(")[0].count("\n") + 1
    assert kernel.answer().startswith(f"{CU}:{line} ")


@pytest.mark.extended
def test_so_it_does_with_cuda_12_and_two_architectures(kernel, cuda_12, tmp_path):
    kernel.variables |= {"CUDA_HOME": cuda_12, "PYTHONPATH": torch_for("12.8", tmp_path / "site")}
    kernel.variables["TORCH_CUDA_ARCH_LIST"] = "8.0 9.0"
    check_edits(kernel, tmp_path, [EDITS[0], EDITS[3]])


def test_a_line_that_a_default_argument_asks_for_moves_too(kernel, tmp_path):
    toolkit = kernel.variables["CUDA_HOME"] = linked_toolkit(tmp_path / "cuda")
    # Its text is not UTF-8, which must make no difference.
    header = 'inline int line(int n = __builtin_LINE()) { return "é"[1] + n; }'
    (toolkit / "include/line.h").write_text(header, "latin-1")
    kernel.edit(CU, "// One more header.", "#include <line.h>")
    kernel.edit(CU, 'return "";', 'return std::printf("%d", line()), "";')
    kernel.build()
    before = int(kernel.answer().split()[1])
    kernel.edit(CU, "out[0] = 1;", "out[0] = 1;\n")
    assert skipped(kernel) == NO_PARSE
    assert int(kernel.answer().split()[1]) == before + 1


def test_what_only_the_host_pass_refuses_is_still_refused(kernel):
    kernel.edit(CU, "out[0] = 1;", "int one = 1;\n#if __CUDA_ARCH__ < 800\n*out = one;\n#endif")
    kernel.build()
    for file, old, new in [(CU, "int one", "int two"), (HEADER, "x * 2;", "only_on_device();")]:
        kernel.edit(file, old, new)
        assert error_code(kernel.build(status=1)) == "compile-failed"
        kernel.edit(file, new, old)


def test_under_a_watch_cicc_has_read_the_headers_before_the_edit(kernel, tmp_path):
    kernel.edit(CU, "#include <cstdint>", "#include <cstdint>\n#include <regex>")
    kernel.write("tests/test_nothing.py", "def test_loads(kernel): assert kernel.ops")
    variables = {"KILN_BACKEND": "cuda", "KILN_EXPLAIN": 1, "KILN_NO_BACKGROUND": None}

    def after(file, old, new):
        kernel.edit(file, old, new)
        return watch.next_round()

    with watching(kernel, **variables) as watch:
        assert "head start" not in watch.next_round()
        assert "head start" in explained(CU, after(HEADER, "x * 2", "x * 3"))
        assert after(CU, "out[0]", "uot[0]").count('"uot" is undefined') == 1
        # One that has read other headers is of no use.
        kernel.edit(CU, "uot[0] = 1;", "out[0] = 1;")
        watch.next_round()
        assert "head start" not in after(
            CU, "#include <regex>", "#include <regex>\n#include <list>"
        )
        assert "head start" in explained(CU, after(CU, "x[0] = a;", "x[0] = a + b;\n"))
        started = psutil.Process(watch.process.pid).children(recursive=True)
        assert "sh" in [process.name() for process in started]
    assert not psutil.wait_procs(started, timeout=30)[1]
    assert not [path for path in kernel.root.rglob("*") if path.is_fifo()]
    plain = Kernel.copy(kernel.root, tmp_path / "plain", kernel.python, **kernel.variables)
    plain.build(NVCC_THREADS=2)
    assert (kernel.id, kernel.library.read_bytes()) == (plain.id, plain.library.read_bytes())


def test_a_damaged_copy_of_the_host_half_is_not_used(kernel):
    kernel.build()
    (kept,) = kernel.root.glob("_cmake_build/kiln-state/host-halves/*")
    kept.write_bytes(kept.read_bytes().replace(b"\tcall\t", b"\tjmp\t ", 1))
    kernel.edit(*EDITS[0][:3])
    assert not skipped(kernel)
