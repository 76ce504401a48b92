"""From what setup.py links to the keys `libraries`, `library-dirs` and `link-flags`."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.adopt.setup_py import Extension, is_outside
from kernel_kiln.adopt.todos import Todos

# Kiln passes these too, or they make no difference to a kernel, which may have no rpath.
_NEEDLESS = re.compile(
    r"""(?x) -l(torch(_cpu|_cuda|_python)?|c10(_cuda)?|cudart|cudadevrt|m|stdc\+\+|gomp|python3.*)
      | -(O.|g|s|fopenmp|fPIC|shared|l?pthread) | -Wl,(-R|-?-rpath(?!-link)|--(no-)?as-needed).*"""
)
_FILE = re.compile(r"[^-].*\.(a|o|so(\.\d+)*)")
_SYSTEM_FOLDER = re.compile(r"(/usr)?/lib(64|/\w+-linux-gnu)?|/usr/local/cuda[^/]*/.*")


class Linking(NamedTuple):
    keys: dict[str, list[str]]
    # The project's prebuilt files, which the kernel needs a copy of.
    files: list[str]


def linking_of(copy: Path, extension: Extension, todos: Todos) -> Linking:
    words = [word for word in _joined(extension.link) if not _NEEDLESS.fullmatch(word)]
    folders = [os.path.normpath(word[2:]) for word in words if word.startswith("-L")]
    folders = [folder for folder in dict.fromkeys(folders) if not _SYSTEM_FOLDER.fullmatch(folder)]
    libraries, flags, files = [], [], []
    for word in (word for word in words if not word.startswith("-L")):
        if word.startswith("-l"):
            # By its path, Kiln and Nix know that the library is one of the kernel's files.
            word = _in_project(copy, word[2:], folders) or word
        if word.startswith("-l"):
            libraries.append(word[2:])
        elif not _FILE.fullmatch(word):
            flags.append(word)
        elif not is_outside(path := os.path.normpath(word)) and (copy / path).is_file():
            libraries.append(path if "/" in path else f"./{path}")
            files += [path, *_beside(copy, path)]
        else:
            problem = (
                "is outside the project; copy it in" if is_outside(path) else "is missing; build it"
            )
            text = f"{path} {problem}, and add it to libraries in build.toml"
            todos.in_setup(extension.line, text, near=Path(path).name)
    outside = []
    for folder in folders if any("/" not in name for name in libraries) else ():
        if folder.startswith("/"):
            outside.append(folder)
            text = f"`kiln build` cannot see {folder}; for a release, copy its libraries in"
            todos.in_setup(extension.line, text, near=folder)
        elif not any(path.startswith(f"{folder}/") for path in files) and folder != ".":
            text = f"{folder} is outside the project, or has none of the libraries; copy them in"
            todos.in_setup(
                extension.line, f"{text}, and give their paths in libraries", near=folder
            )
    keys = {
        "libraries": list(dict.fromkeys(libraries)),
        "library-dirs": outside,
        "link-flags": flags,
    }
    return Linking(keys, files)


def _beside(copy: Path, library: str) -> list[str]:
    """A shared library may need its neighbours, and be known to them by another name."""
    found = (copy / library).parent.glob("*.so*") if ".so" in Path(library).suffixes else ()
    return [str(path.relative_to(copy)) for path in found if path.is_file()]


def _joined(words: list[str]) -> Iterator[str]:
    rest = iter(words)
    for word in rest:
        if word in ("-l", "-L"):
            word += next(rest, "")
        elif word == "-Xlinker":
            word = f"-Wl,{next(rest, '')}"
        if word in ("-Wl,-rpath", "-Wl,--rpath", "-Wl,-R"):
            # Its folder is the next word.
            if next(rest, "") == "-Xlinker":
                next(rest, "")
        else:
            yield word


def _in_project(copy: Path, name: str, folders: list[str]) -> str | None:
    """The file that the linker takes for `-l<name>`."""
    names = [name[1:]] if name.startswith(":") else [f"lib{name}.so", f"lib{name}.a"]
    paths = (f"{folder}/{each}" for folder in folders if not is_outside(folder) for each in names)
    return next((path for path in paths if (copy / path).is_file()), None)
