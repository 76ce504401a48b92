"""Tell whether a Torch kernel is bound with pybind11, which no key of build.toml says.

It is only if the preprocessor shows that a source cannot compile for Python's stable ABI. So no
kernel that builds as abi3 is ever taken for one, whatever its dead code mentions.
"""

import os
import re
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path

from kernel_kiln.backends.discover import Toolchain
from kernel_kiln.compile.cmake.folder import CMakeFolder
from kernel_kiln.cxx.flags import for_preprocessing
from kernel_kiln.cxx.includes import SourceText, unconditional_includes
from kernel_kiln.cxx.lexer import code_only, without_comments
from kernel_kiln.cxx.preprocessed import pieces
from kernel_kiln.plan.planner import Plan, Unit
from kernel_kiln.project.files import list_headers
from kernel_kiln.settings import COMPILER_VARIABLES, Settings
from kernel_kiln.util import process, storage

_WORDS = (b"pybind", b"PYBIND11_MODULE", b"torch/extension.h", b"python")
_EXTENSION = "torch/extension.h"
_MENTION = re.compile(
    r"include[\s\"<=]*\S*(?:pybind|torch/extension\.h|torch/\S*python)|\bPYBIND11_MODULE\b"
)
# From pybind11's pytypes.h, which needs Python's whole API; and from that API alone.
_HAS_PYBIND11, _HAS_WHOLE_API = "\n#define PYBIND11_OBJECT_COMMON", "\n#define PyTuple_GET_ITEM"
# The source counts on torch/torch.h for the macro, as cpp_extension lets it.
_UNEXPANDED_MODULE = re.compile(r"\n[ \t]*PYBIND11_MODULE\s*\(")

# Whether a source needs pybind11, and the digests of the files that decided that.
# None if it has some other error, which compiling it will show.
_Answer = tuple[bool | None, dict[str, str | None]]


def pybind11_source(
    plan: Plan, toolchain: Toolchain, settings: Settings, folder: CMakeFolder
) -> str | None:
    """The first source of an abi3 plan that needs pybind11, if any does."""
    root = folder.root
    headers = list_headers(root, plan.search_folders)
    paths = [*(unit.source for unit in plan.units), *headers]
    suspects = set(_mentioning(root / path for path in paths))
    ambient = [settings.variables.get(name) for name in COMPILER_VARIABLES]
    shared_key = storage.fingerprint([ambient, toolchain.identity, headers])
    # Sources share most of their headers.
    digest_of, real_path = cache(folder.digests.of), cache(os.path.realpath)

    def decide(unit: Unit, command: list[str]) -> _Answer:
        text = SourceText(root, unit.source, list(unit.flags))
        files = {path: digest_of(path) for path in text.files}
        if not _is_in_flags(unit) and suspects.isdisjoint(map(real_path, files)):
            return False, files
        if _surely_has_pybind11(text, root / unit.source, command):
            return True, files
        answer, read = _preprocess(command, root, folder.environment(settings))
        # Flags such as -include and -isystem bring headers that no text leads to.
        return answer, files | {path: digest_of(path) for path in _own(read, plan, toolchain)}

    for unit in plan.units:
        # A source that CMakeLists.txt generates may not be there yet.
        if not (suspects or _is_in_flags(unit)) or not (root / unit.source).is_file():
            continue
        command = _command_for(unit, toolchain, settings)
        answer, _ = storage.memo(
            folder.state.pybind11_answers
            / storage.fingerprint([toolchain.backend.name, unit.source]),
            [command, shared_key],
            partial(decide, unit, command),
            is_current=lambda saved: saved[1] == {path: digest_of(path) for path in saved[1]},
            # An answer about a file that was saved meanwhile may be about either text.
            may_keep=lambda new: new[0] is not None and new[1] == folder.digests.of_all(new[1]),
        )
        if answer:
            return unit.source
    return None


def _surely_has_pybind11(text: SourceText, source: Path, command: list[str]) -> bool:
    """Preprocessing Torch's whole headers takes seconds, and the commonest case is plain."""
    includes = unconditional_includes(source.read_text(errors="replace"))
    mentions = [word for word in (*command, *text.files.values()) if "Py_LIMITED_API" in word]
    # Only Kiln's own definition. A source that undoes it gets Python's whole API by itself.
    return _EXTENSION in includes and _EXTENSION in text.foreign and len(mentions) == 1


def _is_in_flags(unit: Unit) -> bool:
    return bool(_MENTION.search(" ".join(f for f in unit.flags if not f.startswith("-I"))))


def _mentioning(paths: Iterable[Path]) -> Iterable[str]:
    for path in paths:
        # Reading a pipe would never end.
        content = path.read_bytes() if path.is_file() and os.access(path, os.R_OK) else b""
        has_word = any(word in content for word in _WORDS)
        if has_word and _MENTION.search(without_comments(content.decode(errors="replace"))):
            yield os.path.realpath(path)


def _command_for(unit: Unit, toolchain: Toolchain, settings: Settings) -> list[str]:
    command = [str(toolchain.cxx.path), "-dD", *settings.flags_in("CXXFLAGS")]
    if toolchain.device and unit.is_device_code:
        command = toolchain.device.preprocessor()
    if settings.profile != "debug":
        command += ["-O3", "-DNDEBUG"]
    return [*command, *for_preprocessing(unit.flags), "-E", unit.source]


def _own(paths: Iterable[str], plan: Plan, toolchain: Toolchain) -> Iterable[str]:
    """The toolchain's identity stands for the others."""
    folders = [*plan.framework.include, *toolchain.device_include]
    folders += map(Path, toolchain.cxx.system_include)
    foreign = tuple(f"{os.path.normpath(folder)}/" for folder in folders)
    return (path for path in paths if not os.path.normpath(path).startswith(foreign))


def _preprocess(argv: list[str], root: Path, env: dict[str, str]) -> tuple[bool | None, list[str]]:
    """Return whether the source needs pybind11, and the files that were read."""
    status, text, _ = process.run(argv, timeout=None, errors="surrogateescape", cwd=root, env=env)
    names = {piece.path for piece in pieces(text)}
    read = [str(root / name) for name in names if not name.startswith("<")]
    # A raw string may hold the source of a module that the kernel compiles when it runs.
    uses_macro = _UNEXPANDED_MODULE.search(text) and _UNEXPANDED_MODULE.search(code_only(text))
    if uses_macro or (_HAS_PYBIND11 in text and _HAS_WHOLE_API not in text):
        return True, read
    return False if status == 0 else None, read
