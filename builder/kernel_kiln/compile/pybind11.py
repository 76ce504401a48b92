"""Tell whether a Torch kernel is bound with pybind11, which no key of build.toml says.

It is only if the preprocessor shows that a source cannot compile for Python's stable ABI. So no
kernel that builds as abi3 is ever taken for one, whatever its dead code mentions.
"""

import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from kernel_kiln.backends.discover import Toolchain
from kernel_kiln.compile.cmake.folder import CMakeFolder
from kernel_kiln.cxx.includes import SourceText
from kernel_kiln.cxx.lexer import COMMENT_OR_LITERAL, without_comments
from kernel_kiln.plan.planner import Plan, Unit
from kernel_kiln.project.files import list_headers
from kernel_kiln.settings import COMPILER_VARIABLES, Settings
from kernel_kiln.util import storage

_WORDS = (b"pybind", b"PYBIND11_MODULE", b"torch/extension.h", b"python")
_MENTION = re.compile(
    r"include[\s\"<=]*\S*(?:pybind|torch/extension\.h|torch/\S*python)|\bPYBIND11_MODULE\b"
)
# From pybind11's pytypes.h, which needs Python's whole API; and from that API alone.
_HAS_PYBIND11, _HAS_WHOLE_API = b"\n#define PYBIND11_OBJECT_COMMON", b"\n#define PyTuple_GET_ITEM"
# The source counts on torch/torch.h for the macro, as cpp_extension lets it.
_UNEXPANDED_MODULE = re.compile(rb"\n[ \t]*PYBIND11_MODULE\s*\(")
_LINE_MARKER = re.compile(rb'\n# \d+ "([^"<].*)"')


def pybind11_source(
    plan: Plan, toolchain: Toolchain, settings: Settings, folder: CMakeFolder
) -> str | None:
    """The first source of an abi3 plan that needs pybind11, if any does."""
    root = folder.root
    headers = list_headers(root, plan.search_folders)
    paths = [*(unit.source for unit in plan.units), *headers]
    suspects = set(_mentioning(root / path for path in paths))
    ambient = [settings.variables.get(name) for name in COMPILER_VARIABLES]
    shared = storage.fingerprint([ambient, toolchain.identity, headers])
    digest_of, real_path = cache(folder.digests.of), cache(os.path.realpath)
    for unit in plan.units:
        is_forced = _MENTION.search(" ".join(f for f in unit.flags if not f.startswith("-I")))
        # A source that CMakeLists.txt generates may not be there yet.
        if not (suspects or is_forced) or not (root / unit.source).is_file():
            continue
        command = _preprocessing(unit, toolchain, settings)
        question = storage.fingerprint([command, shared])
        store = folder.state / "pybind11" / storage.fingerprint([toolchain.backend, unit.source])
        asked, files, answer = storage.load(store) or (None, {}, None)
        has_changed = any(digest_of(path) != digest for path, digest in files.items())
        if asked != question or has_changed or answer is None:
            reached = SourceText(root, unit.source, list(unit.flags)).files
            files, answer = {path: digest_of(path) for path in reached}, False
            if is_forced or suspects.intersection(map(real_path, files)):
                answer, read = _ask_preprocessor(command, root, folder.environment(settings))
                # Flags such as -include and -isystem bring headers that no text leads to.
                files |= {path: digest_of(path) for path in _own(read, plan, toolchain)}
            # An answer about a file that was saved meanwhile may be about either text.
            if all(folder.digests.of(path) == digest for path, digest in files.items()):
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
    command += settings.flags_in(variable)
    if settings.profile != "debug":
        command += ["-O3", "-DNDEBUG"]
    # nvcc preprocesses for one architecture only.
    flags = [flag for flag in unit.flags if not flag.startswith("-gencode=")]
    return [*command, *flags, "-E", unit.source]


def _own(paths: Iterable[str], plan: Plan, toolchain: Toolchain) -> Iterable[str]:
    """The toolchain's identity stands for the others."""
    cuda = toolchain.cuda.include if toolchain.cuda else ()
    folders = (*plan.framework.include, *cuda, *map(Path, toolchain.cxx.system_include))
    foreign = tuple(f"{os.path.normpath(folder)}/" for folder in folders)
    return (path for path in paths if not os.path.normpath(path).startswith(foreign))


def _ask_preprocessor(
    command: list[str], root: Path, env: dict[str, str]
) -> tuple[bool | None, list[str]]:
    """Whether the source needs pybind11, and the files that were read.

    None if it is faulty in some other way, which compiling it will show.
    """
    import subprocess

    result = subprocess.run(
        command, cwd=root, env=env, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    text = result.stdout
    read = [str(root / os.fsdecode(name)) for name in set(_LINE_MARKER.findall(text))]
    if (_HAS_PYBIND11 in text and _HAS_WHOLE_API not in text) or _uses_module_macro(text):
        return True, read
    return False if result.returncode == 0 else None, read


def _uses_module_macro(text: bytes) -> bool:
    """A raw string may hold the source of a module that the kernel compiles when it runs."""
    if not _UNEXPANDED_MODULE.search(text):
        return False
    code = COMMENT_OR_LITERAL.sub('""', text.decode(errors="replace"))
    return bool(_UNEXPANDED_MODULE.search(code.encode()))
