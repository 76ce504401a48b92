"""A pybind11 project behaves the same once `kiln init --from` has made ops of its functions."""

import re
import sys

import pytest

from helpers import CUDA_PYTHON, CUDA_WHEELS, Kernel, error_code, kiln, run
from pages import DOCS, blocks, section
from pybind11_project import PROJECT, write

pytestmark = pytest.mark.compile

TRACED = """if True:
    import kernels, pathlib, torch
    kernel = kernels.get_local_kernel(pathlib.Path("build"))
    out = torch.zeros(1)
    torch.compile(lambda: kernel.fill(out, torch.ones(1)), backend="aot_eager", fullgraph=True)()
    schemas = (op.default._schema for op in (kernel.fill, kernel.fill_too))
    print(out.item(), kernel.fill_cuda, *schemas)
"""


def test_the_how_to_gives_a_kernel_that_passes_the_projects_tests(tmp_path):
    write(tmp_path / "old-project", PROJECT)
    (_, init), (_, check) = blocks(section("guide/migrating.md", "From cpp_extension"))
    assert "nothing to do by hand" in run("bash", "-ec", init, cwd=tmp_path)
    kernel = Kernel(tmp_path / "my-op")
    (diff,) = (
        code for kind, code in blocks((DOCS / "guide/bindings.md").read_text()) if kind == "diff"
    )
    header, old, new = diff.splitlines()
    kernel.edit(header.removeprefix("+++ "), old[1:], new[1:])
    assert "4 passed" in run("bash", "-ec", check, cwd=tmp_path)
    assert kernel.library.name.endswith(".abi3.so")
    assert kernel.metadata()["license"] == "MIT"
    printed = re.sub(r"\w+::", "", kernel.run(sys.executable, "-c", TRACED).splitlines()[-1])
    assert printed == (
        "1.0 None C_fill(Tensor(a0!) arg0, Tensor arg1) -> () "
        "C_fill_too(Tensor(a0!) arg0, Tensor(a1!) arg1) -> NoneType"
    )


@pytest.mark.extended
def test_those_tests_pass_on_the_cpp_extension_build(tmp_path):
    old = Kernel(write(tmp_path, PROJECT))
    old.run(sys.executable, "setup.py", "build_ext", "--inplace")
    assert "4 passed" in old.run(sys.executable, "-m", "pytest")


@pytest.mark.extended
def test_extensions_that_keep_pybind11_share_a_development_build(tmp_path):
    code = """\
        #include <pybind11/pybind11.h>
        namespace py = pybind11;
        struct Box {{ int value = {0}; }};
        int number() {{ py::gil_scoped_release release; return {0}; }}
        void bind_more(py::module& m) {{ m.def("number", &number); }}
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{
          py::class_<Box>(m, "Box").def(py::init<>()).def_readonly("value", &Box::value);
          bind_more(m);
        }}
        """
    setup = """\
        from setuptools import setup
        from torch.utils.cpp_extension import CppExtension
        setup(ext_modules=[CppExtension(f"pair.{n}", [f"{n}.cpp"]) for n in "ab"], license="MIT")
        """
    files = {
        "a.cpp": code.format(1),
        "b.cpp": code.format(2),
        "pair/__init__.py": "from . import a, b",
    }
    write(tmp_path / "old", {"setup.py": setup, **files})
    assert "development build" in kiln("init", "--from=old", cwd=tmp_path)
    kernel = Kernel(tmp_path / "pair")
    kiln("check", "--strict", "--load", cwd=kernel.root)
    values = "[(m.Box().value, m.number()) for m in (kernel.a, kernel.b)]"
    assert kernel.loaded(values) == "[(1, 1), (2, 2)]"
    assert error_code(kiln("compile", "--release", cwd=kernel.root, status=1)) == "pybind11"


@pytest.mark.extended
def test_an_assert_stays_in_the_device_code(tmp_path):
    setup = """\
        from setuptools import setup
        from torch.utils.cpp_extension import CUDAExtension
        setup(ext_modules=[CUDAExtension("checked", ["a.cu"])], license="MIT")
        """
    code = "#include <cassert>\n__global__ void check(int* x) { assert(*x == 12345); }"
    kiln("init", "--from", write(tmp_path / "old", {"setup.py": setup, "a.cu": code}), cwd=tmp_path)
    variables = {"CUDA_HOME": CUDA_WHEELS, "TORCH_CUDA_ARCH_LIST": "9.0"}
    kernel = Kernel(tmp_path / "checked", CUDA_PYTHON, CUDAFLAGS="--no-compress", **variables)
    kernel.build()
    assert b"*x == 12345" in kernel.library.read_bytes()
    kernel.edit("build.toml", '"-UNDEBUG",', "")
    kernel.build()
    assert b"*x == 12345" not in kernel.library.read_bytes()
