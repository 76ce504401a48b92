"""Kiln beside old libraries, under the oldest loader, and on a free-threaded Python."""

import json
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from forks import new_kernel
from helpers import (
    CUDA_PYTHON,
    OLD_LIBRARIES,
    OLD_LOADER,
    REPO,
    error_code,
    error_line,
    kiln,
    run,
    warning_codes,
)
from kernel_kiln.toolchain import free_threading
from wheel_hook import requirements

PROJECT = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]
# All that Kiln can see of such a Python: this variable, and no parser.
FREE_THREADED = """\
import sys, sysconfig
sysconfig.get_config_vars()["Py_GIL_DISABLED"] = 1
sys.modules["tree_sitter_cpp"] = None
"""


def required(python, is_free_threaded):
    parser = PROJECT["optional-dependencies"]["parser"]
    added = requirements(parser, python, is_free_threaded=is_free_threaded)
    found = map(Requirement, [*PROJECT["dependencies"], *added])
    return {
        r.name: r for r in found if not r.marker or r.marker.evaluate({"python_version": python})
    }


@pytest.mark.parametrize(
    ("name", "version"),
    # For transformers 4.57, kernels 0.16 and gradio.
    [("huggingface-hub", "0.36.2"), ("huggingface-hub", "1.10.0"), ("tomlkit", "0.13.3")],
)
def test_installing_kiln_leaves_what_other_packages_need(name, version):
    assert version in required("3.11", False)[name].specifier


def test_only_a_free_threaded_python_goes_without_the_parser():
    assert "tree-sitter-cpp" in required("3.14", False)
    assert "tree-sitter-cpp" not in required("3.14", True)


def test_the_oldest_tomlkit_edits_inline_tables(tmp_path):
    old = 'general = {name = "op"}\ntorch.universal = true\n'
    for name, path in (("new", ""), ("old", OLD_LIBRARIES)):
        (tmp_path / name).mkdir()
        (tmp_path / name / "build.toml").write_text(old)
        code = (
            f"import sys; sys.path.insert(0, {str(path)!r})\n"
            "import pathlib, tomlkit, kernel_kiln.project.update as update\n"
            "update.update_build(pathlib.Path(), 'MIT'); print(tomlkit.__version__)"
        )
        version = run(sys.executable, "-c", code, cwd=tmp_path / name)
    assert version == "0.13.3\n"
    assert (tmp_path / "old/build.toml").read_text() == (tmp_path / "new/build.toml").read_text()


def test_the_oldest_loader_audits_a_cpu_variant_under_a_cuda_torch(tmp_path):
    variant = new_kernel(tmp_path).variant("torch-cpu")
    command = (CUDA_PYTHON, "-m", "kernel_kiln", "check-abi", "--from", variant)
    output = run(*command, PYTHONPATH=f"{REPO / 'builder'}:{OLD_LOADER}")
    assert "passed" in output and "not loaded" not in output


@pytest.fixture
def no_gil(tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(FREE_THREADED)
    return {"PYTHONPATH": f"{tmp_path / 'site'}:{REPO / 'builder'}"}


def test_a_free_threaded_python_is_told_of_abi3_before_anything_compiles(tiny, no_gil):
    output = tiny.build(status=1, **no_gil)
    assert error_code(output) == "free-threaded"
    assert "abi3" in error_line(output)
    assert "compiled" not in output
    report = json.loads(kiln("doctor", "--json", cwd=tiny.root, status=1, **no_gil))
    assert ("free-threaded", "fault") in [(f["check"], f["severity"]) for f in report["findings"]]


def test_a_free_threaded_python_checks_all_but_the_cpp(tiny, no_gil):
    output = kiln("check", cwd=tiny.root, **no_gil)
    assert "missing-package" in warning_codes(output)
    assert "C++ for cpu" in output
    strict = kiln("check", "--strict", cwd=tiny.root, status=1, **no_gil)
    assert error_code(strict) == "missing-package"
    assert "GIL" in error_line(strict)


def test_a_library_that_is_not_abi3_builds_with_a_warning(monkeypatch, capsys):
    monkeypatch.setattr(free_threading, "is_free_threaded", lambda: True)
    free_threading.check_build(is_abi3=False)
    output = capsys.readouterr().err
    assert warning_codes(output) == ["free-threaded"]
    assert "pip install --no-build-isolation ." in output
