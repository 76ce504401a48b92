"""What a source needs of torch/python.h, which brings pybind11 and all of torch::nn."""

import re
from pathlib import Path

from kernel_kiln.cxx.includes import Include, IncludePath, SourceText, includes_in

# It tells pybind11 how to convert tensors and Torch's other types.
CASTERS = "torch/csrc/utils/pybind.h"
_USES_PYBIND11 = re.compile(r"\bpybind11\b|\bpy\s*::|\bnamespace\s+py\b|=\s*py\s*;|\bPYBIND11_")
# It turns Torch's errors and warnings into Python's.
EXCEPTIONS = "torch/csrc/Exceptions.h"
_USES_EXCEPTIONS = re.compile(r"\bwrap_pybind_function")
_CONVERTS = re.compile(r"struct \w* ?type_caster<|polymorphic_type_hook|PYBIND11_(DECLARE|MAKE)_")


def python_headers(text: SourceText) -> list[str]:
    """Python.h stays in any case, since it brings the overloads of the C library's functions."""
    if _USES_EXCEPTIONS.search(text.code):
        return [CASTERS, EXCEPTIONS]
    is_included = any(name.startswith("pybind11/") for name in text.foreign)
    is_binding = is_included or _USES_PYBIND11.search(text.code)
    return [CASTERS if is_binding else "torch/csrc/python_headers.h"]


def lost_conversion(include: Path, api: Path) -> str | None:
    """A header with a conversion that CASTERS lacks. A binding compiles without, and then fails."""
    whole, kept = (_converting([include, api], start) for start in ("torch/extension.h", CASTERS))
    return min(whole - kept, default=None)


def _converting(folders: list[Path], start: str) -> set[str]:
    found = set()

    def read(path: str) -> list[Include]:
        text = Path(path).read_text("latin-1")
        if _CONVERTS.search(text):
            found.add(path)
        includes = includes_in(text)
        found.update(each.name for each in includes if each.name.startswith("pybind11/"))
        # ATen and c10 know nothing of Python.
        return [each for each in includes if each.name.startswith("torch/")]

    for _ in IncludePath(folders).follow([str(folders[0] / start)], read):
        pass
    return found
