"""A Trace folder's solutions, built by Kiln and loaded by `kernels`."""

import os
import pickle
import sys
import textwrap
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest

from helpers import CUDA_PYTHON, CUDA_WHEELS, compiled, environment, run, script, wait_for
from kernel_kiln.verify.model import Solution
from kernel_kiln.verify.trace.solution_build import SolutionBuildError, build_solution
from kernel_kiln.verify.trace.solution_project import project_files, runs_on

WORKER = """
import os, pickle, sys, torch
from dataclasses import replace
from pathlib import Path
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.verify.trace.solution_build import build_solution
from kernel_kiln.verify.worker.load_candidate import load_solution

folder = Path(sys.argv[1])
solution = pickle.loads((folder / "solution").read_bytes())
variant = build_solution(solution, folder, sys.argv[2], os.environ, 900)
entry = load_solution(solution, variant)
x, out = torch.tensor([1.0, 2.0]), torch.zeros(2)

def entry_called(symbol):
    try:
        return load_solution(replace(solution, entry_symbol=symbol), variant)
    except KilnError as error:
        return str(error)

print(eval(sys.argv[3]))
"""

FFI_EXPORTS = """
    #include <tvm/ffi/container/array.h>
    #include <tvm/ffi/container/tensor.h>
    #include <tvm/ffi/extra/c_env_api.h>
    #include <tvm/ffi/function.h>
    #include "math/offset.h"
    using namespace tvm::ffi;

    void into(TensorView x, double scale, TensorView out) {
      for (int i = 0; i < x.numel(); ++i)
        static_cast<float*>(out.data_ptr())[i] =
            static_cast<float*>(x.data_ptr())[i] * scale + offset();
    }
    Array<Tensor> both(Tensor x) {
      Tensor out = Tensor::FromEnvAlloc(TVMFFIEnvTensorAlloc, x.shape(), x.dtype(), x.device());
      into(x, 1, out);
      return {x, out};
    }
    TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, into);
    TVM_FFI_DLL_EXPORT_TYPED_FUNC(both, both);
"""


def solution(language, sources, **fields):
    """The first source holds `run`."""
    sources = {path: textwrap.dedent(text) for path, text in sources.items()}
    entry = next(iter(sources))
    plain = Solution(
        "../My $(op); é", "op", "me", language, "tvm-ffi", sources, entry, "run", (), True
    )
    return replace(plain, **fields)


def build(solution, folder, timeout=900, **variables):
    return build_solution(solution, folder, "cpu", environment(**variables), timeout)


def failure(solution, folder, **options):
    with pytest.raises(SolutionBuildError) as caught:
        build(solution, folder, **options)
    assert caught.value.diagnostic.code == "bad-solution"
    assert "\n" not in str(caught.value)
    return caught.value


def evaluate(solution, folder, expression, python=sys.executable, device="cpu", **variables):
    (folder / "solution").write_bytes(pickle.dumps(solution))
    return run(python, "-c", WORKER, folder, device, expression, **variables).splitlines()[-1]


def last_compiled(folder):
    (log,) = folder.glob("*/build.log")
    return compiled(log.read_text())


@pytest.mark.parametrize(
    ("language", "file", "dependencies", "on_cpu"),
    [
        ("python", "a.py", ("cublas",), True),
        ("triton", "a.py", (), True),
        ("tilelang", "a.py", (), False),
        ("cuda", "a.cpp", (), False),
        ("cpp", "a.cpp", (), True),
        ("cpp", "a.cu", (), False),
        ("cpp", "a.cpp", ("cuBLAS >= 12",), False),
    ],
)
def test_what_needs_a_gpu(language, file, dependencies, on_cpu):
    candidate = solution(language, {file: ""}, dependencies=dependencies)
    assert (runs_on(candidate, "cpu"), runs_on(candidate, "cuda")) == (on_cpu, True)


def test_python_files_find_each_other_whatever_they_are_called(tmp_path):
    sources = {
        "./impl/main.py": """
            import beside, kernels, random, tools.deep
            from .. import kernels as relative
            from .yaml import wrapped
            def run(x):
                y = x * kernels.SCALE + beside.ONE + tools.deep.TEN
                return y.tolist(), kernels is relative, wrapped, random.Random.__name__
        """,
        "impl/beside.py": "ONE = 1",
        "impl/yaml.py": "import yaml\nwrapped = yaml.safe_load('7')",
        "kernels.py": "SCALE = 2",
        "random.py": "raise ImportError",
        "tools/deep.py": "TEN = 10",
        "__init__.py": "",
        "setup.py": "raise SystemExit(1)",
        **dict.fromkeys(("build.toml", "metadata.json", "CMakeLists.txt"), "not that ("),
    }
    answer = evaluate(solution("python", sources), tmp_path, "entry(x), entry_called('gone')")
    assert answer.startswith("(([13.0, 15.0], True, 7, 'Random'), ")
    assert "no function 'gone'; define it in ./impl/main.py" in answer


def test_triton_runs_in_its_interpreter(tmp_path):
    source = """
        import triton
        import triton.language as tl

        @triton.jit
        def twice(x, out, N: tl.constexpr):
            tl.store(out + tl.arange(0, N), tl.load(x + tl.arange(0, N)) * 2)

        def run(x, out):
            twice[(1,)](x, out, 2)
    """
    candidate, call = solution("triton", {"triton.py": source}), "entry(x, out) or out.tolist()"
    assert evaluate(candidate, tmp_path, call, CUDA_PYTHON, TRITON_INTERPRET=1) == "[2.0, 4.0]"


def test_an_edit_leaves_no_trace_and_spares_the_earlier_variant(tmp_path):
    before = solution("python", {"main.py": "A = 1", "gone/old.py": "", "data": "", "d/e": ""})
    after = solution("python", {"main.py": "A = 2", "data/new.py": "", "d": ""})
    first, second = build(before, tmp_path), build(after, tmp_path)
    files = sorted(str(p.relative_to(second / "sources")) for p in second.glob("sources/**/*"))
    assert files == ["d", "data", "data/new.py", "main.py"]
    assert (first / "sources/main.py").read_text() == "A = 1"
    assert build(before, tmp_path) == first
    os.utime(second.parent, (0, 0))
    assert build(before, tmp_path).is_dir()
    assert not second.exists()


def test_runs_at_once_each_get_their_own(tmp_path):
    texts = [f"A = {number}" for number in range(3)]
    with ThreadPoolExecutor(3) as pool:
        variants = list(pool.map(lambda t: build(solution("python", {"a.py": t}), tmp_path), texts))
    assert [(variant / "sources/a.py").read_text() for variant in variants] == texts
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("candidate", "words"),
    [
        (solution("python", {"a.py": "", "b/c.py": "\ndef ("}), "b/c.py:2: error: invalid syntax"),
        (solution("python", {"a.py": "\0"}), "null bytes"),
        (solution("python", {"a.txt": ""}), "'a.txt'"),
        (solution("python", {"a.py": "", "../b.py": ""}), "'../b.py'"),
        (solution("cpp", {"a.h": ""}), ".cpp"),
        (solution("cpp", {"a.cpp": ""}, dependencies=("mkl", "torch", "boost")), "'mkl', 'boost';"),
    ],
)
def test_errors_that_need_no_compiler(tmp_path, candidate, words):
    error = failure(candidate, tmp_path)
    assert words in str(error)
    assert words in error.log


def test_a_bad_setting_is_named(tmp_path):
    error = failure(solution("python", {"a.py": ""}), tmp_path, DEBUG="maybe")
    assert str(error).startswith("DEBUG")
    assert "'maybe'" in str(error)


@pytest.mark.parametrize(
    ("written", "pinned"),
    [("cutlass", "cutlass_4_5"), ("CUTLASS_3_7", "cutlass_3_8"), ("cutlass==3.6.0", "cutlass_3_6")],
)
def test_cutlass_is_a_pinned_release(written, pinned):
    candidate = solution("cuda", {"a.cu": ""}, dependencies=("cublas", written))
    document = tomllib.loads(project_files(candidate, "cuda")["build.toml"].decode())
    assert document["kernel"]["solution"]["depends"] == [pinned]


def test_a_timeout_ends_the_build(tmp_path):
    noted = tmp_path / "pid"
    compiler = script(tmp_path / "cxx", 'trap "" TERM\necho $$ > "$NOTED"\nexec sleep 600')
    candidate = solution("cpp", {"a.cpp": ""})
    timeout = 0.5
    # On a busy machine, the build may not have reached the compiler yet.
    while not (noted.exists() and noted.read_text()):
        timeout *= 2
        error = failure(candidate, tmp_path / "cache", timeout=timeout, CXX=compiler, NOTED=noted)
        assert f"more than {timeout:g} s" in str(error)
    pid = int(noted.read_text())
    wait_for(
        lambda: all(
            process.pid != pid or process.info["status"] == psutil.STATUS_ZOMBIE
            for process in psutil.process_iter(["status"])
        )
    )


@pytest.mark.compile
def test_tvm_ffi_in_both_styles_through_edits(tmp_path):
    sources = {
        "src/main.cc": FFI_EXPORTS,
        "math/offset.h": "int offset();",
        "math/offset.c": "#include <assert.h>\nint offset() { int n=0; assert(n=10); return n; }",
        "CMakeLists.txt": "not that (",
    }
    calls = "entry(x, 2, out), out, entry_called('both')(x), entry_called('get_function')"
    answer = evaluate(solution("cpp", sources), tmp_path, calls)
    assert answer.startswith("(None, tensor([12., 14.]), (tensor([1., 2.]), tensor([11., 12.])), ")
    assert "no function 'get_function'; export it with TVM_FFI_DLL" in answer
    first = build(solution("cpp", sources), tmp_path)
    assert last_compiled(tmp_path) == []

    del sources["math/offset.c"]
    assert "offset()" in str(failure(solution("cpp", sources), tmp_path))
    sources["math/new.cxx"] = "int offset() {\n  return unknown;\n}"
    error = failure(solution("cpp", sources), tmp_path)
    assert str(error).startswith("math/new.cxx:2:10: error: ")
    assert "return unknown;" in error.log
    sources["math/new.cxx"] = "int offset() { return 20; }"
    assert build(solution("cpp", sources), tmp_path) != first
    assert last_compiled(tmp_path) == ["csrc/math/new.cxx"]


@pytest.mark.compile
@pytest.mark.extended
def test_the_torch_binding(tmp_path):
    source = """
        #include <ATen/core/Tensor.h>
        #include <torch/csrc/utils/pybind.h>

        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
          m.def("run", [](at::Tensor x, double scale) { return x.mul(scale); });
        }
    """
    candidate = solution("cpp", {"main.cpp": source}, binding="torch", takes_outputs=False)
    answer = evaluate(candidate, tmp_path, "entry(x, 3), entry_called('gone')", DEBUG=1)
    assert answer.startswith("(tensor([3., 6.]), ")
    assert "no function 'gone'; bind it in PYBIND11_MODULE" in answer


@pytest.mark.compile
def test_cpp_for_cuda_calls_cublas_and_cudnn_with_tvm_ffi(tmp_path):
    source = """
        #include <cublas_v2.h>
        #include <cudnn.h>
        #include <tvm/ffi/function.h>

        bool run() {
          int major = 0;
          cublasGetProperty(MAJOR_VERSION, &major);
          return major == CUBLAS_VER_MAJOR && cudnnGetVersion() == CUDNN_VERSION;
        }
        TVM_FFI_DLL_EXPORT_TYPED_FUNC(run, run);
    """
    candidate = solution("cpp", {"main.cpp": source}, dependencies=("cublas", "cudnn"))
    variables = {"CUDA_HOME": CUDA_WHEELS, "TORCH_CUDA_ARCH_LIST": "9.0"}
    assert evaluate(candidate, tmp_path, "entry()", CUDA_PYTHON, "cuda", **variables) == "True"
