"""`kiln init --from`, on small cpp_extension projects."""

import os
import re
import shutil
import sys
import textwrap
import tomllib

import pytest
from kernels._rust import Build

from helpers import Kernel, error_code, error_line, kiln, run
from kernel_kiln.adopt.build_toml import section_keys, stable_abi
from kernel_kiln.adopt.cpp import adopt_sources
from kernel_kiln.adopt.draft import DRAFT_MARK, LARGEST_COPIED
from kernel_kiln.adopt.python import Renaming, python_todos, rewritten
from kernel_kiln.adopt.setup_py import Extension, Setup
from kernel_kiln.adopt.todos import Todos
from kernel_kiln.project.reader import read_project

OPS_PROJECT = {
    "setup.py": """\
        import glob, os, subprocess
        import torch
        from setuptools import find_packages, setup
        from torch.utils.cpp_extension import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension

        here = os.path.dirname(os.path.abspath(__file__))
        open(f"{here}/src/old_pkg/version.py", "w").write("VERSION = 7")
        sources, macros, kind = glob.glob(f"{here}/native/*.cpp"), [("WORD", '"a b"')], CppExtension
        if torch.cuda.is_available():
            assert b"release" in subprocess.check_output([f"{CUDA_HOME}/bin/nvcc", "-V"])
            sources += glob.glob("native/*.cu") + glob.glob("../shared/*.cu")
            macros, kind = [*macros, ("WITH_CUDA", None)], CUDAExtension
        nvcc = ["-O3", "-gencode", "arch=compute_90a,code=sm_90a", "--use_fast_math"]
        extension = kind(
            "old_pkg._C",
            sources,
            include_dirs=[f"{here}/include"],
            define_macros=macros,
            libraries=["z", "c10"],
            extra_compile_args={"cxx": ["-std=c++17", "-Wall"], "nvcc": nvcc},
        )
        setup(
            name="Old Project",
            license="MIT",
            package_dir={"": "src"},
            packages=find_packages("src"),
            install_requires=["torch>=2", "apache-tvm-ffi", "scipy"],
            ext_modules=[extension],
            cmdclass={"build_ext": BuildExtension.with_options(use_ninja=False)},
        )
        """,
    "LICENSE": "the terms",
    "include/word.h": "constexpr int64_t letters = sizeof(WORD) - 1;\n",
    # The stable headers compile in a fraction of the time.
    "native/ops.cpp": """\
        // TORCH_LIBRARY(comment, m)
        #include <torch/csrc/stable/library.h>
        #include "word.h"

        namespace inner {
        void twice(StableIValue* stack, uint64_t, uint64_t) { stack[0] *= 2; }
        void count(StableIValue* stack, uint64_t, uint64_t) { stack[0] = letters; }
        STABLE_TORCH_LIBRARY(old_ns, m) { m.def("old_ns::twice(int x) -> int"); }
        STABLE_TORCH_LIBRARY_FRAGMENT(old_ns, m) { m.def("count() -> int"); }
        STABLE_TORCH_LIBRARY_IMPL(old_ns, CompositeExplicitAutograd, m) {
          m.impl("twice", &twice);
          m.impl("count", &count);
        }
        }
        """,
    "native/device.cu": "__global__ void nothing() {}\n",
    "../shared/more.cu": "",
    "src/old_pkg/__init__.py": "import old_pkg._C as _C\nfrom old_pkg.deep.ops import *\n",
    "src/old_pkg/deep/ops.py": """\
        import torch
        from old_pkg.version import VERSION

        def twice(x):
            return torch.ops.old_ns.twice(x)
        """,
    "src/old_pkg/table.json": "[]",
    "src/old_pkg/_C.abi3.so": "stale",
    "test/test_it.py": """\
        import torch
        import old_pkg

        def test_it():
            assert old_pkg.twice(old_pkg.VERSION) == 14
            assert torch.ops.old_ns.count() == len("a b")
        """,
}
PYBIND_PROJECT = {
    "setup.py": """\
        from setuptools import setup
        from torch.utils.cpp_extension import CppExtension

        setup(name="sums", py_modules=["sums"], ext_modules=[CppExtension("sums_cpp", ["add.cpp"])])
        """,
    "add.cpp": """\
        #include <pybind11/pybind11.h>
        PYBIND11_MODULE(sums_cpp, m) { m.def("add", [](int a, int b) { return a + b; }); }
        """,
    "sums.py": "import sums_cpp\n\ndef double(x):\n    return sums_cpp.add(x, x)\n",
}
RENAMING = Renaming("new", {"old": (), "old_cpp": ("old_cpp",)}, frozenset({"ns"}))


def write(root, files):
    for name, text in files.items():
        Kernel(root).write(name, text)
    return root


def contents(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


@pytest.fixture(scope="module")
def drafted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("adopt")
    old = write(folder / "old project", OPS_PROJECT)
    before = contents(old)
    output = kiln("init", "--from", old, cwd=folder)
    assert contents(old) == before
    return folder / "old-pkg", output


def test_build_toml_says_what_setup_py_computes(drafted):
    root, _ = drafted
    Build.open(root)
    document = tomllib.loads((root / "build.toml").read_text())
    general, cpu, cuda = document["general"], *document["kernel"].values()
    assert (general["license"], general["python-depends"]) == ("MIT", ["tvm-ffi"])
    assert general["backends"] == ["cpu", "cuda"]
    assert document["torch"] == {"pyext": ["json", "py"]}
    assert (cpu["src"], cpu["include"]) == (["native/ops.cpp"], ["include"])
    assert cpu["cxx-flags"] == ['-DWORD="a b"', "-Wall"]
    assert cuda["src"] == ["native/device.cu", "native/ops.cpp"]
    assert cuda["cuda-capabilities"] == ["9.0a"]
    assert cuda["cuda-flags"][-3:] == ['-DWORD="a b"', "-DWITH_CUDA", "--use_fast_math"]
    assert (root / "LICENSE").read_text() == "the terms"
    assert not list(root.rglob("*.so"))


def test_what_is_left_is_listed_with_its_line(drafted):
    root, output = drafted
    todos = (root / "TODO.md").read_text().split("- [ ] ")[1:]
    assert all(todo in output for todo in todos)
    expected = [(14, "../shared/more.cu"), (19, "-lz"), (27, "scipy")]
    for todo, (line, subject) in zip(todos, expected, strict=True):
        assert f"old project/setup.py:{line}: " in todo
        assert subject in todo


@pytest.mark.compile
def test_the_draft_builds_and_passes_the_projects_tests(drafted, tmp_path):
    kernel = Kernel(shutil.copytree(drafted[0], tmp_path / "kernel"))
    assert "warning" not in kernel.build()
    assert "1 passed" in kernel.run("pytest")


@pytest.mark.compile
def test_a_pybind11_project_is_drafted_and_installs(tmp_path):
    old = write(tmp_path / "old", PYBIND_PROJECT)
    output = kiln("init", "--from=.", "--name=acme/my-sums", "--license=MIT", cwd=old)
    assert "TODO.md" not in output
    assert not (old / "my-sums/TODO.md").exists()
    kernel = Kernel(old / "my-sums")
    project = read_project(kernel.root)
    assert (project.repo_id, project.backends) == ("acme/my-sums", ("cpu",))
    options = ("--no-index", "--no-deps", "--no-build-isolation", "--target", tmp_path / "site")
    kernel.run(sys.executable, "-m", "pip", "install", *options, ".")
    (info,) = tmp_path.glob("site/*.dist-info/WHEEL")
    assert f"Tag: cp3{sys.version_info.minor}-cp3{sys.version_info.minor}-" in info.read_text()
    code = "import my_sums; print(my_sums.double(4))"
    assert run(sys.executable, "-c", code, cwd=tmp_path / "site") == "8\n"


@pytest.mark.parametrize("path", [".", "..", "src"])
def test_not_even_force_drafts_among_the_projects_files(tmp_path, path):
    old = write(tmp_path / "old", {**OPS_PROJECT, "src/build.toml": "# the project's own"})
    before = contents(tmp_path)
    refusal = kiln("init", path, "--from=.", "--force", cwd=old, status=1)
    assert error_code(refusal) == "usage"
    assert f"`kiln init {old}-kernel --from {old}`" in error_line(refusal)
    assert contents(tmp_path) == before


def test_a_cuda_only_project_is_drafted_again_inside_itself(tmp_path):
    setup = """\
        import setuptools, torch
        from torch.utils.cpp_extension import CUDAExtension
        assert torch.cuda.is_available(), "needs a GPU"
        pair = [CUDAExtension("first", ["a.cu"]),
                CUDAExtension("second", ["b.cu"], dlink=True)]
        setuptools.setup(ext_modules=pair)
        """
    old = write(tmp_path, {"setup.py": setup, "a.cu": "", "b.cu": "", "test_a.py": ""})
    write(old / "first", {"build.toml": DRAFT_MARK.decode(), "earlier.h": ""})
    output = kiln("init", "--from=.", "--overwrite", cwd=old)
    project = read_project(old / "first")
    assert project.backends == ("cuda",)
    assert [section.src for section in project.sections] == [("a.cu",), ("b.cu",)]
    assert not (project.root / "first").exists()
    assert (project.root / "build.toml").read_text().splitlines()[5] == 'license = "unknown"'
    for todo in (
        "build.toml:6: .*licence",
        "setup.py:3: .*CPU.*AssertionError: needs a GPU",
        "setup.py:5: .*second and first",
        "setup.py:5: .*relocatable",
        "test_a.py:1: .*tests/",
    ):
        assert re.search(todo, output)


AWKWARD_PROJECT = {
    "setup.py": """\
        import os, setuptools, torch
        from torch.utils.cpp_extension import CppExtension
        for path in ("weights.bin", "linked/note.txt", os.environ["PWD"] + "/conftest.py"):
            open(path, "w").write("# written")
        flags = ["-isystem", f"{torch.__path__[0]}/include", "-DKEPT"]
        extension = CppExtension("rotary", ["a.cpp"], extra_compile_args=flags)
        setuptools.setup(packages=["pkg"], ext_modules=[extension])
        """,
    "pyproject.toml": "[project]\nname = 1\nlicense = 2\ndependencies = 3",
    "a.cpp": "",
    "conftest.py": "",
    "weights.bin": "",
    "pkg/__init__.py": "",
    "pkg/table.bin": "",
    "pkg/rotary.py": "import rotary\n",
    "common/note.txt": "mine",
    "common/helper.py": "VALUE = 1",
}


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    old = write(tmp_path_factory.mktemp("adopt") / "old", AWKWARD_PROJECT)
    for large in ("weights.bin", "pkg/table.bin"):
        os.truncate(old / large, LARGEST_COPIED + 1)
    (old / "linked").symlink_to(old / "common")
    (old / "pkg/common").symlink_to("../common")
    (old / "common/loop").symlink_to("..")
    kiln("init", "../new", "--from=.", cwd=old, PWD=old)
    return old, old.parent / "new"


def test_setup_py_cannot_write_through_to_the_project(awkward):
    old, _ = awkward
    assert (old / "weights.bin").stat().st_size == LARGEST_COPIED + 1
    assert (old / "common/note.txt").read_text() == "mine"
    assert (old / "conftest.py").read_text() == ""


def test_no_file_of_the_package_is_left_behind_or_replaced(awkward):
    _, root = awkward
    package = root / "torch-ext/pkg"
    assert (package / "table.bin").stat().st_size == LARGEST_COPIED + 1
    assert sorted(path.name for path in (package / "common").iterdir()) == ["helper.py", "note.txt"]
    assert (package / "rotary.py").read_text() == "from . import rotary_ as rotary\n"
    assert "import _ops" in (package / "rotary_.py").read_text()
    assert "old/conftest.py:1: " in (root / "TODO.md").read_text()


def test_an_option_goes_with_a_path_that_kiln_supplies(awkward):
    section = tomllib.loads((awkward[1] / "build.toml").read_text())["kernel"]["cpu"]
    assert (section["cxx-flags"], section.get("include")) == (["-DKEPT"], None)


def test_a_setup_py_that_is_missing_or_fails_is_named(tmp_path):
    refusal = kiln("init", "--from=.", cwd=tmp_path, status=1)
    assert (error_code(refusal), "setup.py" in refusal) == ("usage", True)
    write(tmp_path, {"setup.py": "import os\nimport not_installed"})
    refusal = error_line(kiln("init", "--from=.", cwd=tmp_path, status=1))
    assert error_code(refusal) == "cannot-adopt"
    assert "setup.py:2: " in refusal
    assert "No module named 'not_installed'" in refusal
    assert [path.name for path in tmp_path.iterdir()] == ["setup.py"]


@pytest.fixture
def todos(tmp_path):
    return Todos(write(tmp_path, {"setup.py": ""}))


@pytest.mark.parametrize(
    ("nvcc", "noted", "capabilities"),
    [
        ("-arch sm_80 -gencode=arch=compute_100,code=sm_100", {}, ["8.0+PTX", "10.0"]),
        ("--generate-code arch=compute_86,code=[sm_86,compute_86]", {}, ["8.6+PTX"]),
        ("-arch=native", {"arch_list": "7.5;Hopper"}, ["7.5", "9.0+PTX"]),
        ("-gencode arch=compute_80,code=sm_80", {"asked_for_gpu": True}, None),
    ],
)
def test_architectures_become_capabilities(todos, nvcc, noted, capabilities):
    flags = [*nvcc.split(), "--threads", "4", "-U__CUDA_NO_HALF_OPERATORS__"]
    extension = Extension("x", 1, True, False, ["a.cu"], [], flags, [])
    keys = section_keys(Setup(**noted), extension, todos)
    assert keys.get("cuda-capabilities") == capabilities
    assert bool(todos.listed()) == (capabilities is None)
    kept = ("HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")
    assert keys["cuda-flags"] == [f"-D__CUDA_NO_{name}__" for name in kept]


def test_an_option_keeps_its_value(todos):
    flags = ["-Xptxas", "-O3", "--compiler-options", "'-fPIC'", "--std", "c++17"]
    flags += ["-isystemvendor", "-lineinfo"]
    keys = section_keys(Setup(), Extension("x", 1, True, False, ["a.cu"], [], flags, []), todos)
    assert keys["cuda-flags"][4:] == ["-Xptxas=-O3", "-lineinfo"]
    assert keys["include"] == ["vendor"]


def test_a_target_version_becomes_stable_abi():
    flags = ["-DTORCH_TARGET_VERSION=0x020a000000000000"]
    stable, other = (Extension("x", 1, False, False, [], each, [], []) for each in (flags, []))
    assert stable_abi(Setup([stable])) == (2, 10)
    assert stable_abi(Setup([stable, other])) is None


@pytest.mark.parametrize(
    ("code", "lines"),
    [
        ("TORCH_LIBRARY(one, m) {}\nTORCH_LIBRARY(two, m) {}", [1, 2]),
        ('m.set_python_module("pkg.ops");\nm.impl_abstract_pystub("pkg.ops");', [1, 2]),
        ("#define space one\nTORCH_LIBRARY(space, m) {}", [2]),
        ("TORCH_LIBRARY_IMPL(aten, CPU, m) {}\n/*\n*/ PyObject* PyInit__C() {}", [3]),
        ('TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {}\nauto op = find("_C::op");', [2]),
    ],
)
def test_cpp_that_is_not_certain_is_listed_and_left(tmp_path, todos, code, lines):
    write(tmp_path, {"a.cpp": '#include "b.inl"', "b.inl": code})
    tables = {"kernel.cpu": {"language": "cpp-cpu", "src": ["a.cpp"]}}
    assert adopt_sources(tmp_path, tables, ["pkg._C"], todos).files["b.inl"] == code.encode()
    assert [todo.place for todo in todos.listed()] == [f"b.inl:{n}" for n in lines]


def test_the_one_namespace_becomes_the_kernels(tmp_path, todos):
    write(tmp_path, {"a.cpp": "// Mine.\nTORCH_LIBRARY(x, m) {}\nTORCH_LIBRARY_IMPL(x, CPU, m) {}"})
    tables = {"kernel.cpu": {"language": "cpp-cpu", "src": ["a.cpp"]}}
    assert adopt_sources(tmp_path, tables, ["pkg._C"], todos).files["a.cpp"].splitlines() == [
        b"// Mine.",
        b'#include "registration.h"',
        b"TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {}",
        b"TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CPU, m) {}",
    ]
    assert todos.listed() == []


def test_a_second_pybind11_module_is_listed(tmp_path, todos):
    write(tmp_path, dict.fromkeys(("a.cpp", "b.cpp"), "\nPYBIND11_MODULE(x, m) {}"))
    tables = {f"kernel.{n}": {"language": "cpp-cpu", "src": [f"{n}.cpp"]} for n in "ab"}
    adopt_sources(tmp_path, tables, ["a", "b"], todos)
    (todo,) = todos.listed()
    assert (todo.code, todo.place, todo.is_error) == ("to-do", "b.cpp:2", False)
    assert "a.cpp" in todo.message


def test_a_header_outside_the_project_is_listed_and_not_copied(tmp_path, todos):
    root = write(tmp_path / "old", {"../far.h": "", "near.inl": '\n#include "../far.h"'})
    (root / "a.cpp").write_bytes(b'/* \xe9 */\n#include "near.inl"\nPYBIND11_MODULE(x, m) {}')
    tables = {"kernel.cpu": {"language": "cpp-cpu", "src": ["a.cpp"]}}
    files = adopt_sources(root, tables, ["x"], todos).files
    assert files.keys() == {"a.cpp", "near.inl"}
    assert files["a.cpp"].endswith(b"\nPYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {}")
    assert [todo.place for todo in todos.listed()] == [f"{todos.source}/near.inl:2"]


def test_python_is_rewritten_only_where_that_is_certain():
    before = '''\
        """Has ns::op."""
        from __future__ import annotations
        import old_cpp, os
        import old.a.b as c
        from old import x as y  # kept
        import older, old.a

        @register_fake("ns::op")
        def f(é): return é, torch.ops.ns.op, torch.ops.other.op
        name = f"ns::{f}"
        getattr(torch.ops, "ns")
        torch.ops.load_library(path)
        custom_op("mine::op")
        '''
    after = rewritten(textwrap.dedent(before).encode(), RENAMING, "sub/m.py")
    changed = [line for line in after.decode().splitlines() if line not in before]
    assert changed == [
        "from ..a import b as c",
        "from .. import x as y  # kept",
        "from .._ops import add_op_namespace_prefix, ops as kernel_ops",
        '@register_fake(add_op_namespace_prefix("op"))',
        "def f(é): return é, kernel_ops.op, torch.ops.other.op",
    ]
    left = sorted(line for line, _ in python_todos(after, RENAMING, is_test=False))
    assert left == [3, 6, 11, 12, 13, 14]


def test_a_test_imports_the_package_by_its_new_name():
    after = rewritten(b"import old\nimport old_cpp\nfrom old.a import b\n", RENAMING, None)
    assert after == b"import new as old\nfrom new import old_cpp\nfrom new.a import b\n"
    assert not list(python_todos(after, RENAMING, is_test=True))
