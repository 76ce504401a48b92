"""Tell whether a Torch kernel is bound with pybind11, which no key of build.toml says.

It is only if the preprocessor shows that a source cannot compile for Python's stable ABI. So no
kernel that builds as abi3 is ever taken for one, whatever its dead code mentions.
"""

import os
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from kernel_kiln import storage
from kernel_kiln.compile.cmake_folder import CMakeFolder
from kernel_kiln.compile.plan import Plan, Unit
from kernel_kiln.compile.source_text import SourceText, without_comments
from kernel_kiln.project.files import list_headers
from kernel_kiln.settings import COMPILER_VARIABLES, Settings
from kernel_kiln.toolchain.discover import Toolchain

_WORDS = (b"pybind", b"PYBIND11_MODULE", b"torch/extension.h", b"python")
_MENTION = re.compile(
    r"include[\s\"<=]*\S*(?:pybind|torch/extension\.h|torch/\S*python)|\bPYBIND11_MODULE\b"
)
# From pybind11's pytypes.h, which needs Python's whole API; and from that API alone.
_HAS_PYBIND11, _HAS_WHOLE_API = b"\n#define PYBIND11_OBJECT_COMMON", b"\n#define PyTuple_GET_ITEM"
# The source counts on torch/torch.h for the macro, as cpp_extension lets it.
_UNEXPANDED_MODULE = re.compile(rb"\n[ \t]*PYBIND11_MODULE\s*\(")


def pybind11_source(
    plan: Plan, toolchain: Toolchain, settings: Settings, folder: CMakeFolder
) -> str | None:
    """The first source of an abi3 plan that needs pybind11, if any does."""
    root = folder.root
    headers = list_headers(root, plan.search_folders)
    paths = [*(unit.source for unit in plan.units), *headers]
    suspects = set(_mentioning(root / path for path in paths))
    for unit in plan.units:
        is_forced = _MENTION.search(" ".join(f for f in unit.flags if not f.startswith("-I")))
        if not (suspects or is_forced):
            continue
        command = _preprocessing(unit, toolchain, settings)
        ambient = [settings.variables.get(name) for name in COMPILER_VARIABLES]
        question = storage.fingerprint([command, ambient, toolchain.identity, headers])
        store = folder.state / "pybind11" / storage.fingerprint([toolchain.backend, unit.source])
        asked, files, answer = storage.load(store) or (None, {}, None)
        has_changed = any(folder.digests.of(path) != digest for path, digest in files.items())
        if asked != question or has_changed or answer is None:
            reached = SourceText(root, unit.source, list(unit.flags)).files
            files = {path: folder.digests.of(path) for path in reached}
            may_need = bool(is_forced or suspects.intersection(map(os.path.realpath, files)))
            answer = may_need and _needs_pybind11(command, root, folder.environment(settings))
            storage.save(store, [question, files, answer])
        if answer:
            return unit.source
    return None


def _mentioning(paths: Iterable[Path]) -> Iterable[str]:
    for path in paths:
        # Reading a pipe would never end.
        content = path.read_bytes() if path.is_file() and os.access(path, os.R_OK) else b""
        has_word = any(word in content for word in _WORDS)
        if has_word and _MENTION.search(without_comments(content.decode(errors="replace"))):
            yield os.path.realpath(path)


def _preprocessing(unit: Unit, toolchain: Toolchain, settings: Settings) -> list[str]:
    command, variable = [str(toolchain.cxx.path), "-dD"], "CXXFLAGS"
    if toolchain.cuda and unit.language == "CUDA":
        command = [str(toolchain.cuda.nvcc), f"-ccbin={toolchain.cuda.host.path}", "-Xcompiler=-dD"]
        variable = "CUDAFLAGS"
    # The compile itself will report bad quoting.
    with suppress(ValueError):
        command += shlex.split(settings.variables.get(variable, ""))
    if settings.profile != "debug":
        command += ["-O3", "-DNDEBUG"]
    # nvcc preprocesses for one architecture only.
    flags = [flag for flag in unit.flags if not flag.startswith("-gencode=")]
    return [*command, *flags, "-E", unit.source]


def _needs_pybind11(command: list[str], root: Path, env: dict[str, str]) -> bool | None:
    """None if the source is faulty in some other way, which compiling it will show."""
    import subprocess

    result = subprocess.run(
        command, cwd=root, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    text = result.stdout
    if (_HAS_PYBIND11 in text and _HAS_WHOLE_API not in text) or _UNEXPANDED_MODULE.search(text):
        return True
    return False if result.returncode == 0 else None
