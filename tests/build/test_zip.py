"""The zip layout, with the real `kernels`."""

import io
import os
import shutil
import zipfile

import pytest

from forks import USAGE_ERROR, build, forked_pytest, new_kernel
from helpers import CUDA_PYTHON, OLD_LOADER, run
from kernel_kiln.audit.findings import Policy
from kernel_kiln.audit.run import audit
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.variant.archive import zipped

PACKAGE = "torch-ext/my_op"
ZIP = ("build.toml", "edition = 6", 'edition = 6\nbuild-layout = "zip"')
USES = """\
    import inspect
    from importlib.resources import files

    import my_op.lazy.deep
    import my_op.space.inner.leaf

    def test_it(kernel):
        assert kernel is my_op and kernel.__file__.endswith(f"{kernel.__name__}.zip/__init__.py")
        assert my_op.space.inner.leaf.twice(2) == 4
        assert (files(kernel) / "space/größe.json").read_text() == "[1]"
        assert (files(my_op.lazy) / "table.txt").read_text() == "2"
        assert "2 * x" in inspect.getsource(kernel.twice)
        assert "Defining it" in inspect.getsource(kernel)
"""
TRITON = """\
    import triton, triton.language as tl

    @triton.jit
    def fill(out):
        tl.store(out, 7.0)
"""


@pytest.fixture(scope="module")
def run_pytest(tmp_path_factory):
    with forked_pytest(tmp_path_factory.mktemp("forks")) as run_pytest:
        yield run_pytest


@pytest.fixture
def op(tmp_path):
    kernel = new_kernel(tmp_path)
    kernel.edit(*ZIP)
    shutil.rmtree(kernel.root / "build")
    return kernel


def release(kernel):
    build(kernel, KILN_RELEASE="1", KILN_NO_AUDIT="1", KILN_BACKEND="cpu")
    return kernel.variant() / f"{kernel.id}.zip"


def findings(kernel, load="never"):
    (found,) = audit([kernel.variant()], Policy(load=load)).by_variant.values()
    return {(finding.code, finding.place): finding for finding in found}


def test_the_plugin_proves_a_zipped_release_whose_package_works(op, run_pytest):
    op.write(f"{PACKAGE}/space/inner/leaf.py", "from ...twice import twice")
    op.write(f"{PACKAGE}/space/größe.json", "[1]")
    op.write(f"{PACKAGE}/lazy/table.txt", "2")
    op.write("tests/test_it.py", USES)
    archive = release(op)
    assert {path.name for path in op.variant().iterdir()} == {archive.name, "metadata.json"}
    assert "1 passed" in run_pytest(op.root)
    assert '"kernels>=0.19"' in run_pytest(op.root, status=USAGE_ERROR, PYTHONPATH=OLD_LOADER)
    with zipfile.ZipFile(archive, "a") as altered:
        altered.writestr("extra.py", "")
    assert "altered" in run_pytest(op.root, status=USAGE_ERROR)
    op.write(f"{PACKAGE}/lazy/table.txt", "3")
    assert "lazy/table.txt" in run_pytest(op.root, status=USAGE_ERROR)


def test_only_a_release_is_zipped_and_always_to_the_same_bytes(op):
    first = release(op).read_bytes()
    build(op, KILN_BACKEND="cpu")
    assert "build-layout" not in op.metadata()
    assert not list(op.variant().glob("*.zip"))
    os.utime(op.root / PACKAGE / "twice.py", (1e9, 1e9))
    (op.root / PACKAGE / "twice.py").chmod(0o700)
    assert release(op).read_bytes() == first
    with zipfile.ZipFile(release(op)) as archive:
        modes = {(entry.is_dir(), entry.external_attr >> 16) for entry in archive.infolist()}
    assert modes == {(True, 0o40755), (False, 0o100644)}


def test_triton_compiles_a_kernel_from_the_archive(op, tmp_path):
    op.write(f"{PACKAGE}/__init__.py", f"{TRITON}    from . import lazy")
    op.write(f"{PACKAGE}/lazy/__init__.py", TRITON)
    build(op, KILN_RELEASE="1", KILN_NO_AUDIT="1", KILN_BACKEND="cuda")
    op.python = CUDA_PYTHON
    triton = "__import__('triton')"
    source = f"{triton}.compiler.ASTSource(module.fill, {{'out': '*fp32'}})"
    target = f"{triton}.backends.compiler.GPUTarget('cuda', 90, 32)"
    ptx = f"{triton}.compile({source}, {target}).asm['ptx']"
    stores = f"['st.global' in {ptx} for module in (kernel, kernel.lazy)]"
    assert op.loaded(stores, TRITON_CACHE_DIR=tmp_path / "triton") == "[True, True]"


@pytest.mark.compile
def test_libraries_stay_where_python_can_load_them(tiny):
    tiny.edit(*ZIP)
    tiny.edit("build.toml", "[torch]", '[torch]\npyext = ["so"]')
    opening = "import ctypes, os; own = ctypes.CDLL(os.path.dirname(__file__) + '/deep/own.so')"
    tiny.write("torch-ext/tiny/vendor/__init__.py", opening)
    tiny.write("torch-ext/tiny/__init__.py", "from . import _ops, vendor")
    tiny.write("torch-ext/tiny/vendor/deep/own.c", "int PyInit_own() { return 7; }")
    folder = tiny.root / "torch-ext/tiny/vendor/deep"
    run("gcc", "-shared", "-fPIC", "own.c", "-o", "own.so", cwd=folder)
    assert "__file__" not in tiny.build("--release")
    with zipfile.ZipFile(tiny.variant() / f"{tiny.id}.zip") as archive:
        assert archive.namelist() == ["__init__.py", "_ops.py", "vendor/", "vendor/__init__.py"]
    # The kernel's own library prints the first word.
    assert tiny.loaded("kernel.vendor.own.PyInit_own()") == "one7"


def test_the_audits_read_the_zipped_files(op):
    op.edit(f"{PACKAGE}/twice.py", "def", "import my_op\ncustom_op('a::b')\ndef")
    op.write(f"{PACKAGE}/paths.txt", f"/nix/store/{'a' * 32}-x")
    op.write(f"{PACKAGE}/lazy/deep.py", "def read():\n    return open(__file__ + '.json')")
    op.write(f"{PACKAGE}/tool.py", "if __name__ == '__main__':\n    print(__file__)")
    release(op)
    assert {key: finding.is_error for key, finding in findings(op).items()} == {
        ("paths", "paths.txt"): True,
        ("imports", "twice.py:1"): True,
        ("op-names", "twice.py:2"): True,
        ("archive", "lazy/deep.py:2"): False,
    }


def test_loading_names_a_zipped_file_as_reading_does(op):
    code = "import torch\ntorch.library.define('fixed'.lower() + '::op', '() -> ()')\ndef"
    op.edit(f"{PACKAGE}/twice.py", "def", code)
    release(op)
    assert "fixed::op" in findings(op, load="always")["op-names", "twice.py"].text


def test_an_archive_that_cannot_be_loaded_is_an_error(op):
    archive = release(op)
    with zipfile.ZipFile(archive, "w") as other:
        other.writestr("my_op/__init__.py", "")
    assert findings(op)["metadata", "__init__.py"].is_error
    archive.write_text("cut short")
    assert findings(op)["archive", archive.name].is_error


@pytest.mark.parametrize(
    ("names", "cause"), [(map(str, range(1 << 16)), "65,535"), (["\udcff"], "UTF-8")]
)
def test_what_python_could_not_import_from_is_refused(names, cause):
    with pytest.raises(KilnError, match=cause):
        zipped(dict.fromkeys(names, b""), "id")["id.zip"].write(io.BytesIO())
