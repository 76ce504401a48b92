"""pybind11 bindings. A release refuses one before it compiles, which shows what Kiln detects."""

import shutil
import sysconfig

import pytest

from helpers import REPO, Kernel, compiled, error_code, error_line, kiln
from kernel_kiln.compile.launcher.trim.binding import CASTERS
from kernel_kiln.compile.launcher.trim.shims import Shims
from kernel_kiln.cxx import includes as source_text
from kernel_kiln.cxx.includes import SourceText
from kernel_kiln.toolchain.torch import find_torch

pytestmark = pytest.mark.compile
INCLUDE = "#include <pybind11/pybind11.h>"
PYTHON_OP = """
from ._ops import add_op_namespace_prefix

@torch.library.custom_op(add_op_namespace_prefix("twice"), mutates_args=())
def _twice(x: torch.Tensor) -> torch.Tensor:
    return 2 * x

def twice(x):
    return ops.twice(x)
"""


def is_detected(kernel, **variables):
    """Without its CMakeLists.txt, any other kernel stops just after planning."""
    (kernel.root / "CMakeLists.txt").unlink(missing_ok=True)
    output = kernel.build("--release", status=1, **variables)
    assert error_code(output) in ("pybind11", "no-cmake-lists"), output
    return error_code(output) == "pybind11"


@pytest.fixture(scope="module")
def ema(tmp_path_factory):
    kernel = Kernel.copy(REPO / "kernels-example/ema", tmp_path_factory.mktemp("ema") / "ema")
    assert "for this Python version alone" in kernel.build()
    return kernel


def test_only_code_that_cannot_be_abi3_counts(tiny):
    tiny.write("include/bound.h", INCLUDE)
    sources = {
        "": False,
        '#include "bound.h"': True,
        f"/*\n{INCLUDE}\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{}}\n*/": False,
        f"#ifdef STANDALONE\n{INCLUDE}\nPYBIND11_MODULE(fixed, m) {{}}\n#endif": False,
        f"#ifndef Py_LIMITED_API\n{INCLUDE}\n#endif": False,
        f"#undef Py_LIMITED_API\n{INCLUDE}": False,
        f"#if __cplusplus > 201100\n{INCLUDE}\n#endif": True,
        "PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {}": True,
        'auto text = R"cpp(\nPYBIND11_MODULE(later, m) {}\n)cpp";': False,
    }
    for source, expected in sources.items():
        tiny.write("src/answer.cpp", source)
        assert is_detected(tiny) == expected, source


def test_detection_follows_headers_and_flags(tiny):
    tiny.write("src/answer.cpp", f'#include "value.h"\n#if BOUND\n{INCLUDE}\n#endif')
    assert not is_detected(tiny)
    assert is_detected(tiny, CXXFLAGS="-DBOUND")
    assert not is_detected(tiny)
    tiny.write("include/value.h", "#define BOUND 1")
    assert is_detected(tiny)


def test_detection_follows_a_header_that_a_flag_brings(tiny):
    tiny.edit("build.toml", "cxx-flags = []", 'cxx-flags = ["-include", "include/config.h"]')
    tiny.write("src/answer.cpp", f"#if BOUND\n{INCLUDE}\n#endif")
    for bound in (1, 0, 1):
        tiny.write("include/config.h", f"#define BOUND {bound}")
        assert is_detected(tiny) == bound


def test_a_header_that_sources_share_is_parsed_once(tiny, monkeypatch):
    parsed = []
    monkeypatch.setattr(source_text, "without_comments", lambda text: parsed.append(text) or text)
    header = f"// {tiny.root}"
    tiny.write("include/value.h", header)
    for source in ("src/answer.cpp", "src/answer.cu"):
        assert header in SourceText(tiny.root, source, ["-Iinclude"]).files.values()
    assert parsed.count(header) == 1


def test_nvcc_decides_for_a_cuda_source(tiny_cuda):
    for condition, expected in (("ifndef", False), ("ifdef", True)):
        tiny_cuda.write("src/answer.cu", f"#{condition} __CUDACC__\n{INCLUDE}\n#endif")
        assert is_detected(tiny_cuda) == expected


def test_trimming_keeps_the_casters_that_torch_h_brings(tmp_path):
    (tmp_path / "a.cpp").write_text("#include <torch/torch.h>\nPYBIND11_MODULE(a, m) {}")
    include = find_torch().root / "include"
    assert "torch/extension.h" not in Shims(SourceText(tmp_path, "a.cpp", []), include).files
    bound = Shims(SourceText(tmp_path, "a.cpp", ["-DTORCH_API_INCLUDE_EXTENSION_H"]), include)
    assert CASTERS in bound.files["torch/extension.h"]


def test_check_finds_a_bound_function_that_nothing_defines(tmp_path):
    kernel = Kernel.copy(REPO / "kernels-example/ema", tmp_path / "ema")
    kernel.edit("csrc/ema_cpu.cpp", "ema_cpu(", "ema_host(")
    assert "error: [missing-definition] ema_cpu: 0 of 1" in kiln("check", kernel.root, status=1)


def test_the_example_passes_its_tests_and_checks(ema):
    assert ema.library.name == ema.id + sysconfig.get_config_var("EXT_SUFFIX")
    assert " 12 passed" in kiln("test", ema.root).splitlines()[-1]
    assert f"{ema.variant().name}: loads" in kiln("check", "--strict", "--load", ema.root)


def test_a_release_names_the_cause_and_the_fix(ema):
    output = ema.build("--release", status=1)
    assert error_code(output) == "pybind11"
    assert "torch-ext/binding.cpp" in error_line(output)
    assert "TORCH_LIBRARY_EXPAND" in error_line(output)


def test_another_python_is_refused(ema):
    code = (
        "import importlib.machinery, pathlib, kernels, torch\n"
        "importlib.machinery.EXTENSION_SUFFIXES[0] = '.cpython-399-x86_64-linux-gnu.so'\n"
        "kernels.get_local_kernel(pathlib.Path('build'))"
    )
    assert "only the Python version that built it" in ema.run("python", "-c", code, status=1)


def test_a_new_id_compiles_nothing_and_loads_beside_the_old(ema, tmp_path):
    old = shutil.copytree(ema.root / "build", tmp_path / "old")
    ema.edit("torch-ext/ema/__init__.py", '__all__ = ["ema"]', PYTHON_OP)
    assert compiled(ema.build()) == []
    both = f"(kernels.get_local_kernel(__import__('pathlib').Path({str(old)!r})), kernel)"
    each = "(k.ema(torch.tensor([0.0, 4.0]), 0.5).tolist(), hasattr(k.ops, 'twice'))"
    said = ema.loaded(f"*[{each} for k in {both}], kernel.twice(torch.ones(1))")
    assert said == "([0.0, 2.0], False) ([0.0, 2.0], True) tensor([2.])"


def test_a_fixed_module_name_is_refused(tiny):
    # The entry point of PYBIND11_MODULE(mine, m), without the half that is slow to compile.
    module = "#include <pybind11/pytypes.h>\nPYBIND11_PLUGIN_IMPL(mine) { return nullptr; }"
    tiny.edit("src/answer.cpp", "const char*", f"{module}\nconst char*")
    output = tiny.build(status=1)
    assert error_code(output) == "pybind11"
    assert " mine" in error_line(output)
    assert "PYBIND11_MODULE(TORCH_EXTENSION_NAME, ...)" in error_line(output)
