"""The hints that follow the errors of the real compilers and linkers."""

import pytest

from helpers import error_code, error_line, run

pytestmark = pytest.mark.compile


def hinted(kernel, code="compile-failed", **variables):
    """The hints of a failed build, which come after all that the compiler said."""
    output = kernel.build(status=1, **variables)
    lines = output.splitlines()
    assert (lines[-1], error_code(output)) == (error_line(output), code)
    hints = [line for line in lines if line.startswith("kiln: hint: ")]
    assert lines[-1 - len(hints) : -1] == hints
    return "\n".join(hints)


def test_compiling_cpp(tiny):
    tiny.write("third party/lib/deep.h", "")
    sources = {
        "int answer = ;": None,
        "#include <nowhere.h>": None,
        "#define BOUND <pybind11/pytypes.h>\n#include BOUND": "torch/extension.h",
        "#include <lib/deep.h>": '"third party"',
        "#include <cutlass/cutlass.h>": "cutlass_3_8",
        "#include <cusparse.h>": "#ifdef CUDA_KERNEL",
        "__global__ void fill() {}": "src/answer.cpp holds CUDA code",
        "#include <immintrin.h>\nvoid f(__m256i* a) { *a = _mm256_abs_epi8(*a); }": "-mavx2",
    }
    for source, hint in sources.items():
        tiny.write("src/answer.cpp", source)
        hints = hinted(tiny)
        assert len(hints.splitlines()) == (1 if hint else 0), source
        assert hint is None or hint in hints, source


def test_a_header_outside_torchs_stable_abi(tiny):
    tiny.edit("build.toml", "[torch]", '[torch]\nstable-abi = "2.10"')
    tiny.write("src/answer.cpp", "#include <torch/extension.h>")
    (hint,) = hinted(tiny).splitlines()
    assert "stable-abi" in hint


def test_compiling_cuda(tiny_cuda):
    kernel = "__global__ void f(int* out) {{ {} }}".format
    sources = {
        kernel('asm("griddepcontrol.wait;");'): "needs capability 9.0",
        kernel('asm("wgmma.fence.sync.aligned;");'): "capability 8.0 lacks that instruction",
        kernel("__shared__ int big[20000]; big[*out] = 1; *out = big[out[1]];"): "48 KB",
        "__device__ int far();\n" + kernel("*out = far();"): "__device__",
        "#include <nvml.h>": "pip install 'cuda-toolkit[nvml]==13.0.*'",
    }
    for source, hint in sources.items():
        tiny_cuda.write("src/answer.cu", source)
        assert hint in hinted(tiny_cuda, TORCH_CUDA_ARCH_LIST="8.0"), source


@pytest.mark.parametrize("linker", ["bfd", "gold"])
def test_linking(tiny, tmp_path, linker):
    use = f"-fuse-ld={linker}"
    assert "libnothing.so" in hinted(tiny, "link-failed", LDFLAGS=f"{use} -lnothing")
    (tmp_path / "fixed.c").write_text("int count; int* where(void) { return &count; }")
    run("gcc", "-c", "-fno-pic", "fixed.c", cwd=tmp_path)
    assert "-fPIC" in hinted(tiny, "link-failed", LDFLAGS=f"{use} {tmp_path}/fixed.o")
    tiny.write("torch-ext/report.cpp", 'const char* answer() { return "two"; }')
    assert "answer()" in hinted(tiny, "link-failed", LDFLAGS=use)


def test_a_build_that_succeeds_gets_no_hint(tiny):
    tiny.edit("src/answer.cpp", "const char*", '#warning "recompile with -fPIC"\nconst char*')
    output = tiny.build()
    assert ("recompile with -fPIC" in output, "hint" in output) == (True, False)
