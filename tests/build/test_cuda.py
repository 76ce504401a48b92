"""CUDA builds with the real nvcc. None needs a GPU."""

import re

import pytest

from helpers import CUDA_WHEELS, command_for, compiled, error_code, error_line, run, script
from toolkits import fake_driver, linked_toolkit

pytestmark = pytest.mark.compile

ANSWER = "src/answer.cu"


def machine_code(library):
    """The architectures of the cubins in a library, as ptxas noted them there."""
    return {code.decode() for code in re.findall(rb"-arch sm_(\w+)", library.read_bytes())}


def test_the_binary_holds_what_the_metadata_says(tiny_cuda):
    tiny_cuda.edit("build.toml", "cuda-flags = []", 'cuda-flags = ["--use_fast_math"]')
    flags = ["--cuda-arch-list=8.0+PTX 9.0a", "--nvcc-threads=2", "--max-jobs=5", "--show-commands"]
    output = tiny_cuda.build(*flags)
    words = command_for(ANSWER, output)
    assert words[0] == str(CUDA_WHEELS / "bin/nvcc")
    assert {"--threads=2", "--use_fast_math", "-O3"} <= set(words)
    assert [word.partition("=")[2] for word in words if word.startswith("-gencode")] == [
        "arch=compute_80,code=sm_80",
        "arch=compute_80,code=compute_80",
        "arch=compute_90a,code=sm_90a",
    ]
    assert "ninja -j2 " in output
    assert tiny_cuda.variant().name == "torch211-cxx11-cu130-x86_64-linux"
    assert tiny_cuda.metadata()["backend"] == {"type": "cuda", "archs": ["8.0+PTX", "9.0a"]}
    assert machine_code(tiny_cuda.library) == {"80", "90a"}

    first = tiny_cuda.id
    assert compiled(tiny_cuda.build(flags[0], NVCC_THREADS="1")) == []
    assert tiny_cuda.id == first
    assert compiled(tiny_cuda.build()) == [ANSWER]
    assert (machine_code(tiny_cuda.library), tiny_cuda.id != first) == ({"90"}, True)


@pytest.mark.parametrize(
    ("flag", "present", "absent"),
    [("--debug", {"-g", "-G"}, {"-O3", "-lineinfo"}), ("--lineinfo", {"-O3", "-lineinfo"}, {"-G"})],
)
def test_device_debug_info(tiny_cuda, flag, present, absent):
    words = set(command_for(ANSWER, tiny_cuda.build(flag, "--show-commands")))
    assert present <= words
    assert not absent & words


def test_cxx_is_nvccs_host_compiler_too(tiny_cuda, tmp_path):
    compiler = script(tmp_path / "g++", 'exec /usr/bin/g++ "$@"')
    output = tiny_cuda.build("--show-commands", CXX=compiler)
    assert f"-ccbin={compiler}" in command_for(ANSWER, output)


def test_a_build_targets_the_local_gpu(tiny_cuda, tmp_path):
    driver = fake_driver(tmp_path / "driver")
    tiny_cuda.build(TORCH_CUDA_ARCH_LIST=None, LD_LIBRARY_PATH=driver)
    assert machine_code(tiny_cuda.library) == {"89"}


def test_without_a_gpu_the_cpu_variant_is_kept_fresh_too(tiny_cuda):
    tiny_cuda.variables["TORCH_CUDA_ARCH_LIST"] = None
    assert "no GPU found; building 8.0+PTX" in tiny_cuda.build()
    tiny_cuda.edit("include/value.h", "one", "two")
    output = tiny_cuda.run("ninja", "-C", "_cmake_build", "local_install")
    assert compiled(output) == ["src/answer.cpp", ANSWER]
    assert tiny_cuda.loaded("kernel.__name__", "cpu") == "two" + tiny_cuda.metadata("*cpu*")["id"]
    assert tiny_cuda.loaded("kernel.__name__") == "two" + tiny_cuda.metadata("*cu130*")["id"]


def test_a_bare_nvcc_gets_library_headers_from_torchs_wheels(tiny_cuda, tmp_path):
    bare = linked_toolkit(tmp_path / "bare")
    for header in bare.glob("include/cublas*"):
        header.unlink()
    tiny_cuda.write("include/value.h", '#include <cublas_v2.h>\n#define VALUE "found"\n')
    assert "cublas_v2.h" in run(
        bare / "bin/nvcc", "-E", "--x=cu", "include/value.h", cwd=tiny_cuda.root, status=None
    )
    # As on many machines, the nvcc on PATH is only a wrapper.
    wrapper = script(tmp_path / "bin/nvcc", f'exec {bare}/bin/nvcc "$@"')
    output = tiny_cuda.build(
        "--show-commands", CUDA_HOME=None, PATH=f"{wrapper.parent}:/usr/bin:/bin"
    )
    assert (command_for(ANSWER, output)[0], tiny_cuda.answer()) == (str(wrapper), "found")


def test_the_nvcc_of_a_wheel_is_found_unasked(tiny_cuda):
    output = tiny_cuda.build("--show-commands", CUDA_HOME=None, PATH="/usr/bin:/bin")
    assert command_for(ANSWER, output)[0] == str(CUDA_WHEELS / "bin/nvcc")


def test_plain_cmake_builds_cuda(tiny_cuda):
    tiny_cuda.run("cmake", "-B", "D", f"-DPython_EXECUTABLE={tiny_cuda.python}")
    tiny_cuda.run("cmake", "--build", "D", "--target", "local_install")
    first = tiny_cuda.id
    tiny_cuda.build()
    assert (tiny_cuda.id, tiny_cuda.answer()) == (first, "one")


def test_another_torch_never_gets_this_ones_objects(tiny_cuda):
    tiny_cuda.build("--backend=cpu")
    output = run("python", "setup.py", "build_kernel", cwd=tiny_cuda.root)
    assert compiled(output) == ["src/answer.cpp", "torch-ext/report.cpp"]
    assert tiny_cuda.metadata("torch211*")["id"] != tiny_cuda.metadata("torch213*")["id"]


def test_a_header_of_another_cuda_major_is_refused(tiny_cuda):
    tiny_cuda.write("src/cublas_api.h", "#define CUBLAS_VER_MAJOR 12\n")
    tiny_cuda.write(ANSWER, '#include "cublas_api.h"\nconst char* answer() { return "one"; }\n')
    for _ in range(2):
        output = tiny_cuda.build(status=1)
        assert error_code(output) == "cuda-major"
        assert "src/cublas_api.h" in error_line(output)
    tiny_cuda.edit("src/cublas_api.h", "12", "13")
    tiny_cuda.build()


def test_toolchain_errors_are_named_before_compiling(tiny_cuda, tmp_path):
    output = tiny_cuda.build("--cuda-home", tmp_path, status=1)
    assert error_code(output) == "nvcc"
    assert f"CUDA_HOME (--cuda-home) is '{tmp_path}'" in error_line(output)
    body = f'[ "$1" = --version ] && echo "release 12.6" && exit\nexec {CUDA_WHEELS}/bin/nvcc "$@"'
    script(tmp_path / "bin/nvcc", body)
    output = tiny_cuda.build("--cuda-home", tmp_path, status=1)
    assert error_code(output) == "cuda-major"
    assert all(version in error_line(output) for version in ("CUDA 13.0", "CUDA 12.6"))
    output = run(
        "python", "setup.py", "build_kernel", "--backend=cuda", cwd=tiny_cuda.root, status=1
    )
    assert error_code(output) == "cpu-torch"
