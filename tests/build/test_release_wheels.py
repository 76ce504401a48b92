"""`kiln wheel`: a release as wheels that an index takes, which choose a variant on import."""

import email
import json
import shutil
import sys
import tarfile
import zipfile

import pytest

from helpers import CUDA_PYTHON, CUDA_WHEELS, REPO, Kernel, error_code, error_line, git, kiln, run
from pages import blocks, section

pytestmark = pytest.mark.compile

BINDING = """
    #include <torch/csrc/stable/library.h>
    #include <sstream>
    #include "registration.h"
    // Or the host's compiler would take these from a libstdc++ that is too new for manylinux.
    template class std::basic_stringstream<char>;
    template class std::basic_stringbuf<char>;
    STABLE_TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) { ops.def("twice(Tensor x) -> Tensor"); }
    REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
"""
PACKAGE = """
    import torch
    from ._ops import add_op_namespace_prefix, ops

    torch.library.impl(add_op_namespace_prefix("twice"), "cpu")(lambda x: 2 * x)
"""
WHEEL = "my_op-1.4.0-cp39-abi3-manylinux_2_28_x86_64.whl"
# What the wheel needs is all there is.
ALONE = "import sys; sys.modules['kernel_kiln'] = sys.modules['kernels'] = None; import torch; "
LOADED = "; print([name.split('_')[-2] for name in sys.modules if name.startswith('tiny._ops_')])"


def manuals_tables():
    pages = [section("guide/wheels.md", h) for h in ("Publish on PyPI", "Fix the op namespace")]
    return "".join(code for page in pages for kind, code in blocks(page) if kind == "toml")


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """With a CPU variant for each of two Torches, and a CUDA one."""
    root = tmp_path_factory.mktemp("released") / "tiny"
    kernel = Kernel.copy(REPO / "tests/support/kernels/tiny", root)
    kernel.write("torch-ext/report.cpp", BINDING)
    kernel.write("torch-ext/tiny/__init__.py", PACKAGE)
    kernel.edit("build.toml", "src/answer.cu", "src/answer.cpp")
    kernel.edit("build.toml", "edition = 6", 'edition = 6\npython-depends = ["tvm-ffi"]')
    kernel.write("pyproject.toml", manuals_tables())
    kernel.write("README.md", "# Über")
    kernel.write("LICENSE", "the terms")
    kernel.write(".gitignore", "/build\n/_cmake*\n/compile_commands.json\n/secret")
    kernel.write("secret", "")
    git(root, "init")
    git(root, "add", ".")
    git(root, "commit", "--message", "First")
    flags = ("--release", "--no-audit")
    kernel.build(*flags)
    for backend in ("cpu", "cuda"):
        Kernel(root, CUDA_PYTHON, CUDA_HOME=CUDA_WHEELS).build(*flags, "--backend", backend)
    kiln("wheel", root)
    with zipfile.ZipFile(root / "dist" / WHEEL) as archive:
        archive.extractall(root.parent / "site")
    return kernel


@pytest.fixture
def copy(released, tmp_path):
    ignored = shutil.ignore_patterns("_cmake*", "dist", "compile_commands.json")
    return Kernel(shutil.copytree(released.root, tmp_path / "tiny", ignore=ignored))


def imported(released, code, python=sys.executable, **options):
    return run(python, "-c", ALONE + code, cwd=released.root.parent / "site", **options)


def test_an_index_would_take_them(released):
    dist = released.root / "dist"
    assert sorted(path.name for path in dist.glob("[!.]*")) == [WHEEL, "my_op-1.4.0.tar.gz"]
    assert git(released.root, "status", "--porcelain") == ""
    run(sys.executable, "-m", "twine", "check", "--strict", *dist.glob("[!.]*"))
    shown = json.loads(run("sh", "-c", 'auditwheel show --json "$0" 2> /dev/null', dist / WHEEL))
    assert shown["sym_tag"].startswith("manylinux_2_")
    assert int(shown["sym_tag"].split("_")[2]) <= 28
    info = released.root.parent / "site/my_op-1.4.0.dist-info"
    metadata = email.message_from_string((info / "METADATA").read_text())
    required = ["numpy", "torch", "torch<2.14,>=2.11.dev0", "apache-tvm-ffi"]
    assert metadata.get_all("Requires-Dist") == required
    assert metadata.get_payload().strip() == "# Über"
    assert (info / "licenses/LICENSE").read_text() == "the terms"


def test_it_has_the_fixed_namespace_and_needs_neither_kiln_nor_the_loader(released):
    code = "import tiny; print(tiny.ops.twice.default, torch.ops.my_op.twice(torch.ones(1)).item())"
    assert imported(released, code + LOADED).splitlines() == ["my_op.twice.default 2.0", "['cpu']"]


def test_a_cuda_torch_gets_the_cuda_variant_if_there_is_a_gpu(released):
    assert imported(released, "import tiny" + LOADED, CUDA_PYTHON).strip() == "['cpu']"
    code = "torch.cuda.device_count = lambda: 1; import tiny"
    assert imported(released, code + LOADED, CUDA_PYTHON).strip() == "['cuda']"


def test_it_says_why_no_variant_fits(released):
    output = imported(released, "torch.__version__ = '2.12.1'; import tiny", status=1)
    assert "ImportError: tiny has no build for Torch 2.12.1" in output
    assert "torch213-cxx11-cpu-x86_64-linux is for Torch 2.13" in output


def test_pip_builds_the_sdist_under_the_same_version(released, tmp_path):
    sdist = released.root / "dist/my_op-1.4.0.tar.gz"
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if "secret" in name or "/build/" in name]
    options = (
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--no-cache-dir",
        "--no-binary=:all:",
    )
    pip = (sys.executable, "-m", "pip", "wheel", *options, "--find-links", sdist.parent)
    run(*pip, "my-op==1.4.0", cwd=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == [WHEEL.replace("manylinux_2_28", "linux")]


@pytest.mark.parametrize(
    ("file", "old", "new", "code", "named"),
    [
        ("pyproject.toml", "[project]", "[other]", "bad-pyproject", "[project]"),
        ("pyproject.toml", '"1.4.0"', '"new"', "bad-pyproject", "new"),
        (
            "pyproject.toml",
            'version = "1.4.0"',
            'dynamic = ["version"]',
            "bad-pyproject",
            "--version",
        ),
        ("pyproject.toml", '"my_op"', '"my-op"', "bad-pyproject", "op-namespace"),
    ],
)
def test_a_wrong_pyproject_is_named(copy, file, old, new, code, named):
    copy.edit(file, old, new)
    output = kiln("wheel", copy.root, status=1)
    assert error_code(output) == code
    assert named in error_line(output)
    assert not (copy.root / "dist").exists()


def test_a_stale_release_or_one_that_cannot_be_renamed_is_refused(copy):
    for variant in copy.root.glob("build/torch21[13]*"):
        if "211-cxx11-cpu" not in variant.name:
            shutil.rmtree(variant)
    copy.write(
        "src/answer.cpp", '#include "registration.h"\nauto n = STRINGIFY(TORCH_EXTENSION_NAME);'
    )
    assert error_code(kiln("wheel", copy.root, status=1)) == "stale-build"
    Kernel(copy.root, CUDA_PYTHON).build("--release", "--no-audit", "--backend", "cpu")
    assert "src/answer.cpp" in error_line(kiln("wheel", copy.root, status=1))


def test_a_noarch_release_is_one_pure_wheel(noarch, tmp_path):
    noarch.write(
        "pyproject.toml", '\ufeff[project]\r\nname = "Soft.Cap"\r\ndynamic = ["version"]\r\n'
    )
    noarch.build("--release", "--no-audit")
    kiln("wheel", noarch.root, "--version", "2.0rc1", "--no-sdist", "-o", tmp_path / "out")
    (wheel,) = (tmp_path / "out").glob("[!.]*")
    assert wheel.name == "soft_cap-2.0rc1-py3-none-any.whl"
    code = "import soft_cap._ops; print(soft_cap._ops.get_backend())"
    assert run(sys.executable, "-c", code, PYTHONPATH=wheel).strip() == "cpu"
