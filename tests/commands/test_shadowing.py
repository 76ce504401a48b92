"""Suites whose packages and modules have the names of installed ones."""

import pytest

from forks import build, forked_pytest, new_kernel
from helpers import kiln

MODES = ["prepend", "append", "importlib"]
PACKAGE_TEST = """\
    import {name}.utils
    import kernels, my_op, yaml
    from {name} import utils as by_name
    from {name}.utils import ANSWER
    from . import utils

    def test_it(kernel, answer):
        from kernels import get_kernel

        assert get_kernel("acme/my-op", version=1) is kernel
        assert by_name is utils and answer == ANSWER == 42
        assert kernel.twice(2) == 4 and kernel.late() == {{"a": 1}}
"""


@pytest.fixture(scope="module")
def run_pytest(tmp_path_factory):
    with forked_pytest(tmp_path_factory.mktemp("forks")) as run_pytest:
        yield run_pytest


@pytest.fixture
def op(tmp_path):
    """It imports the loader and other packages, one of them only when it is called."""
    kernel = new_kernel(tmp_path)
    late = "def late():\n    import yaml\n    return yaml.safe_load('a: 1')\n"
    imports = "from colorsys import rgb_to_hsv\nfrom kernels import get_kernel\n"
    kernel.edit("torch-ext/my_op/__init__.py", "import torch\n", f"import torch\n{imports}{late}")
    build(kernel)
    return kernel


def write_package(kernel, folder):
    fixture = "@pytest.fixture\ndef answer(): return ANSWER"
    kernel.write(f"{folder}/__init__.py", "")
    kernel.write(f"{folder}/utils.py", "ANSWER = 42")
    head = "import my_op, pytest\nfrom .utils import ANSWER"
    kernel.write(f"{folder}/conftest.py", f"{head}\n{fixture}")
    kernel.write(f"{folder}/test_it.py", PACKAGE_TEST.format(name=folder.rpartition("/")[2]))


@pytest.mark.parametrize("mode", MODES)
def test_packages_named_like_the_loader_the_kernel_or_its_imports(op, run_pytest, mode):
    for name in ("kernels", "my_op", "yaml", "colorsys"):
        write_package(op, f"tests/{name}")
    assert "4 passed" in run_pytest(op.root, f"--import-mode={mode}")
    # Named like this, its conftest.py is imported before anything else.
    assert "1 passed" in run_pytest(op.root, f"--import-mode={mode}", "tests/kernels")


@pytest.mark.parametrize("mode", MODES)
def test_helper_modules_are_the_suites_alone(op, run_pytest, mode):
    op.write("pytest.ini", "[pytest]\npythonpath = tests")
    op.write("tests/kernels.py", "HELPER = 1")
    op.write("tests/colorsys.py", "HELPER = 2")
    op.write(
        "tests/test_it.py",
        """\
        import colorsys
        from kernels import HELPER, get_kernel

        def test_it(kernel):
            assert (HELPER, colorsys.HELPER) == (1, 2)
            assert get_kernel("acme/my-op", version=1) is kernel
            assert kernel.rgb_to_hsv.__module__ == "colorsys"
        """,
    )
    assert "1 passed" in run_pytest(op.root, f"--import-mode={mode}")


def test_a_folder_that_is_no_package_does_not_replace_the_loader(op, run_pytest):
    op.write("kernels/test_it.py", "def test_it(kernel): assert kernel.twice(1) + 1 == 4")
    output = run_pytest(op.root, "--import-mode=importlib", "kernels", status=1)
    assert "assert (2 + 1) == 4" in output


def test_kiln_test_runs_such_a_package_at_the_top_of_the_project(op):
    write_package(op, "kernels")
    assert "1 passed" in kiln("test", cwd=op.root)
