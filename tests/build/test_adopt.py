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
from kernel_kiln.adopt.draft import DRAFT_MARK, LARGEST_COPIED
from kernel_kiln.adopt.licenses import license_of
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
            libraries=["m", "c10"],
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
        namespace py = pybind11;
        PYBIND11_MODULE(sums_cpp, m) { m.def("add", [](py::int_ a, py::int_ b) { return a + b; }); }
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
    expected = [
        (14, "../shared/more.cu"),
    ]
    assert "scipy" in output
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
    assert re.search("add.cpp:3: add takes py::int_.*development build", output)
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
    assert ["-rdc=true" in section.cuda_flags for section in project.sections] == [False, True]
    assert not (project.root / "first").exists()
    assert (project.root / "build.toml").read_text().splitlines()[5] == 'license = "unknown"'
    for todo in (
        "build.toml:6: .*licence",
        "setup.py:3: .*CPU.*AssertionError: needs a GPU",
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
    assert "._ops import" in (package / "rotary_.py").read_text()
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
    assert bool(todos.notes) == (capabilities is None)
    kept = ("HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")
    assert keys["cuda-flags"] == [*(f"-D__CUDA_NO_{name}__" for name in kept), "-UNDEBUG"]


def test_an_option_keeps_its_value(todos):
    flags = ["-Xptxas", "-O3", "--compiler-options", "'-fPIC'", "--std", "c++17"]
    flags += ["-isystemvendor", "-lineinfo"]
    keys = section_keys(Setup(), Extension("x", 1, True, False, ["a.cu"], [], flags, []), todos)
    assert keys["cuda-flags"][5:] == ["-Xptxas=-O3", "-lineinfo"]
    assert keys["include"] == ["vendor"]


def test_a_target_version_becomes_stable_abi():
    flags = ["-DTORCH_TARGET_VERSION=0x020a000000000000"]
    stable, other = (Extension("x", 1, False, False, [], each, [], []) for each in (flags, []))
    assert stable_abi(Setup([stable])) == (2, 10)
    assert stable_abi(Setup([stable, other])) is None


def test_device_asserts_are_off_only_if_setup_py_turned_them_off(todos):
    extension = Extension("x", 1, True, False, ["a.cu"], [], ["-DNDEBUG"], [])
    assert "-UNDEBUG" not in section_keys(Setup(), extension, todos)["cuda-flags"]


def test_what_setup_py_links_is_in_build_toml(tmp_path):
    setup = """\
        import os, setuptools, torch
        from torch.utils.cpp_extension import CUDA_HOME, CUDAExtension
        extension = CUDAExtension(
            "links",
            ["a.cu", "plain.c", "really_cxx.c"],
            define_macros=[("N", "3")],
            include_dirs=["vendor/glm", "nowhere", "/usr/include"],
            libraries=["cuda", "own", "z", "torch_python"],
            library_dirs=[os.path.abspath("lib"), "/opt/far/lib", f"{CUDA_HOME}/lib64"],
            extra_objects=["x.o", f"{CUDA_HOME}/lib64/libcublas.so", "gone/y.a"],
            extra_link_args=["-Wl,-rpath,$ORIGIN", "-l", "rt", "-s", "-Wl,--gc-sections"],
            extra_compile_args=["-std=c++20"],
        )
        if torch.backends.mps.is_available():
            extension.sources = ["a.mm"]
        if os.environ.get("WITH_MORE"):
            extension.sources += ["more.cu"]
        setuptools.setup(ext_modules=[extension])
        """
    files = dict.fromkeys(("lib/libown.a", "x.o", "a.mm", "more.cu"), "")
    files["a.cu"] = 'extern "C" int one(); int two();'
    files |= {"plain.c": "int one() { return 1; }", "really_cxx.c": "int two() { return 2; }"}
    files[".gitmodules"] = '[submodule "glm"]\n\tpath = vendor/glm\n'
    old = write(tmp_path / "old", {"setup.py": setup, **files})
    output = kiln("init", "new", "--from=old", "--license=MIT", cwd=tmp_path)
    (section,) = tomllib.loads((tmp_path / "new/build.toml").read_text())["kernel"].values()
    assert section["src"] == ["a.cu", "plain.c", "really_cxx.cpp"]
    assert (section["c-flags"], section["include"]) == (["-DN=3"], ["vendor/glm"])
    assert section["libraries"] == ["./x.o", "cublas", "cuda", "lib/libown.a", "z", "rt"]
    assert section["library-dirs"] == ["/opt/far/lib"]
    assert section["link-flags"] == ["-Wl,--gc-sections"]
    assert all((tmp_path / "new" / path).is_file() for path in ("x.o", "lib/libown.a"))
    read_project(tmp_path / "new")
    assert re.search(r"note: .*Metal.*a\.mm", output)
    todos = re.findall(rf"{old}/setup.py:(\d+): .*?(glm|far|y\.a|more\.cu)", output)
    assert todos == [("7", "glm"), ("9", "far"), ("10", "y.a"), ("17", "more.cu")]
    assert (tmp_path / "new/TODO.md").read_text().count("- [ ]") == len(todos)


MIT = "Permission is hereby granted, free of\ncharge. The above copyright notice"
BSD = "Redistribution and use in source and binary forms. Redistributions in binary form must"
APACHE = "Apache License\n Version 2.0, January 2004\n TERMS AND CONDITIONS FOR USE"


@pytest.mark.parametrize(
    ("files", "stated", "name"),
    [
        ({"LICENSE": MIT}, "", "MIT"),
        ({"License.txt": BSD}, "BSD License", "BSD-2-Clause"),
        ({"COPYING": f"{BSD} not endorse or promote products"}, "", "BSD-3-Clause"),
        ({"LICENSE.md": APACHE}, "Apache", "Apache-2.0"),
        ({"LICENSE": APACHE}, "MPL-2.0", "MPL-2.0"),
        ({"LICENSE": f"{MIT}, for non-commercial use only"}, "", "other"),
        ({"LICENSE": MIT + " further terms" * 200}, "", "other"),
        ({"LICENSE-MIT": MIT, "LICENSE-APACHE": APACHE}, "", "other"),
        ({}, "", "unknown"),
    ],
)
def test_the_licence_is_read_from_its_file(tmp_path, files, stated, name):
    assert license_of(write(tmp_path, files), stated) == name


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
        torch.ops.load_library(find())
        custom_op("mine::op")
        '''
    after = rewritten(textwrap.dedent(before).encode(), RENAMING, "sub/m.py")
    changed = [line for line in after.decode().splitlines() if line not in before]
    assert changed == [
        "from .. import old_cpp; import os",
        "from ..a import b as c",
        "from .. import x as y  # kept",
        "import older; from .. import a as _old_a; from .._this_package import package as old",
        "from .._ops import add_op_namespace_prefix, ops as kernel_ops",
        '@register_fake(add_op_namespace_prefix("op"))',
        "def f(é): return é, kernel_ops.op, torch.ops.other.op",
        "kernel_ops",
    ]
    left = sorted(line for line, _ in python_todos(after, RENAMING, is_test=False))
    assert left == [11, 13, 14]


def test_a_test_imports_the_package_by_its_new_name():
    after = rewritten(b"import old\nimport old_cpp\nfrom old.a import b\n", RENAMING, None)
    assert after == b"import new as old\nfrom new import old_cpp\nfrom new.a import b\n"
    assert not list(python_todos(after, RENAMING, is_test=True))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            """\
            for name in ["_a", "_b"]:
                spec = PathFinder().find_spec(f"{name}_cpu", [dirname(__file__)])
                if spec is None:
                    raise ImportError(name)
                torch.ops.load_library(spec.origin)
            """,
            "from . import _ops  # noqa: F401\n",
        ),
        (
            """\
            size = 4
            found = list(Path(__file__).parent.glob("_C*.so"))
            assert len(found) == 1
            torch.ops.load_library(found[0])
            """,
            "size = 4\nfrom . import _ops  # noqa: F401\n",
        ),
        (
            "here = dirname(__file__)\ntorch.ops.load_library(here + '/x.so'); print(here)",
            "here = dirname(__file__)\nfrom . import _ops; print(here)",
        ),
        ("torch.ops.load_library('/opt/other.so')", "torch.ops.load_library('/opt/other.so')"),
    ],
)
def test_code_that_loads_the_library_gives_way_to_an_import(before, after):
    assert rewritten(textwrap.dedent(before).encode(), RENAMING, "__init__.py").decode() == after


@pytest.mark.parametrize(
    ("imports", "lookup", "kept"),
    [
        ("from pkg_resources import get_distribution", "get_distribution('Old_Op').version", ""),
        ("import pkg_resources", "pkg_resources.get_distribution(__name__).version", ""),
        ("import importlib.metadata", "importlib.metadata.version('old-op')", None),
        ("from importlib.metadata import version as v", "v(__package__)", None),
    ],
)
def test_a_package_keeps_its_version_without_being_installed(imports, lookup, kept):
    renaming = RENAMING._replace(distribution="old-op", version="1.2")
    after = rewritten(f"{imports}\nv = {lookup}\n".encode(), renaming, "__init__.py").decode()
    assert after == f'{imports if kept is None else kept}\nv = "1.2"\n'
    other = b"from importlib.metadata import version\nv = version('torch')\n"
    assert rewritten(other, renaming, "__init__.py") == other


def test_ops_that_python_defines_move_with_the_others(tmp_path):
    package = """\
        import torch
        import ext
        SPACE = "mine"
        library = torch.library.Library("lib", "DEF")
        library.define("other(Tensor x) -> Tensor")

        @torch.library.custom_op(f"{SPACE}::f", mutates_args=())
        def f(x: torch.Tensor) -> torch.Tensor:
            return ext.f(torch.ops.lib.other(x))
        """
    setup = PYBIND_PROJECT["setup.py"].replace("sums_cpp", "ext")
    files = {
        "setup.py": setup,
        "sums.py": package,
        "add.cpp": 'PYBIND11_MODULE(x, m) { m.def("f", f); }',
    }
    output = kiln("init", "--from", write(tmp_path / "old", files), "--license=MIT", cwd=tmp_path)
    assert "nothing to do by hand" in output
    assert "op-names" not in kiln("check", "--strict", cwd=tmp_path / "sums")
    text = (tmp_path / "sums/torch-ext/sums/__init__.py").read_text()
    assert 'custom_op(add_op_namespace_prefix("f")' in text
    assert '.removesuffix("::"), "FRAGMENT")' in text
    assert "kernel_ops.other(x)" in text
    assert "f = _kernel_ops.ext_f" in (tmp_path / "sums/torch-ext/sums/ext.py").read_text()
