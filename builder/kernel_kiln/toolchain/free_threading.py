"""What a free-threaded Python cannot do. It has no limited API, and loads no abi3 library."""

import re
import sys
import sysconfig

from kernel_kiln.project.model import Project
from kernel_kiln.toolchain.fixes import ToolchainError
from kernel_kiln.util import Diagnostic, show

_CODE = "free-threaded"
_PYBIND11 = re.compile(rb"pybind|PYBIND11_MODULE|torch/extension\.h")


def is_free_threaded() -> bool:
    return bool(sysconfig.get_config_var("Py_GIL_DISABLED"))


def check_build(*, is_abi3: bool) -> None:
    """Stop before the compiler fails on Python.h, after all other sources."""
    if is_free_threaded():
        if is_abi3:
            raise ToolchainError(_no_abi3())
        show(_not_loadable())


def findings(project: Project | None) -> list[Diagnostic]:
    """For `kiln doctor`."""
    if not is_free_threaded():
        return []
    if project is None or project.noarch:
        return [_no_abi3().as_warning()]
    if project.framework == "tvm-ffi":
        return [_not_loadable()]
    if _mentions_pybind11(project):
        # Only a build asks the preprocessor whether it really uses that.
        return [_no_abi3().as_warning(), _not_loadable()]
    return [_no_abi3()]


def how_to_get_parser() -> str:
    if is_free_threaded():
        return "it is abi3 and this Python is free-threaded, so use a Python with the GIL"
    return "run `pip install tree-sitter tree-sitter-cpp`"


def _no_abi3() -> Diagnostic:
    cause = (
        f"{sys.executable} is a free-threaded Python, which can neither build nor load the abi3 "
        "library of a [torch] kernel (noarch, tvm-ffi and pybind11 kernels do build)"
    )
    return Diagnostic(_CODE, cause, hint="use a Python with the GIL, or `kiln build`")


def _not_loadable() -> Diagnostic:
    cause = "on a free-threaded Python, get_kernel takes a compiled variant for abi3 and refuses it"
    command = "pip install --no-build-isolation ."
    return Diagnostic(_CODE, cause, command, "use a Python with the GIL", is_error=False)


def _mentions_pybind11(project: Project) -> bool:
    sections = (project.binding, *project.sections)
    paths = [project.root / source for section in sections for source in section.src]
    return any(path.is_file() and _PYBIND11.search(path.read_bytes()) for path in paths)
