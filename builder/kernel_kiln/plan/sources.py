"""Which of the listed files are compiled, and what to say of the others."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from kernel_kiln.cxx.includes import SourceText
from kernel_kiln.platforms import BACKEND_TABLE, DEVICE_LANGUAGES
from kernel_kiln.project.files import HEADER_SUFFIXES
from kernel_kiln.project.model import C_LANGUAGES, COMPILED_SUFFIXES, LANGUAGES, Section
from kernel_kiln.util import KilnError, some_of

# Nobody expects these to be compiled.
_PROSE_SUFFIXES = ("", ".md", ".rst", ".txt")
_BINARY = re.compile(r"\.(?:a|o|so[.\d]*)$")


def is_device_code(source: str) -> bool:
    return Path(source).suffix in DEVICE_LANGUAGES


def sections_by_source(
    root: Path, sections: Sequence[Section], backend: str
) -> dict[str, list[Section]]:
    owners: dict[str, list[Section]] = {}
    for section in sections:
        for source in dict.fromkeys(section.src):
            suffix = Path(source).suffix
            if is_device_code(source) and suffix not in BACKEND_TABLE[backend].languages:
                raise KilnError(
                    f"{section.title} is part of the {backend} build, but {source} is "
                    f"{LANGUAGES[suffix]}; move it to a {LANGUAGES[suffix]} section",
                    "config",
                )
            if suffix in COMPILED_SUFFIXES:
                owners.setdefault(source, []).append(section)
    for source in _compiled_elsewhere(root, sections, list(owners)):
        del owners[source]
    return owners


def notes_on_uncompiled(root: Path, sections: Sequence[Section]) -> Iterator[str]:
    """For the listed files that are no source or header, unless the code names them."""
    known = (*COMPILED_SUFFIXES, *HEADER_SUFFIXES, *_PROSE_SUFFIXES)
    others = {s.title: [p for p in s.src if Path(p).suffix not in known] for s in sections}
    if not any(others.values()):
        return
    words = [flag for s in sections for flag in (*s.cxx_flags, *s.c_flags, *s.cuda_flags)]
    words += [flag for section in sections for flag in section.link_flags]
    text = "\n".join([*words, _cmake_lists(root), *_reached(root, sections).values()])
    for title, paths in others.items():
        unused = [path for path in paths if Path(path).name not in text]
        if binaries := list(filter(_BINARY.search, unused)):
            yield f"{title}: {some_of(binaries)} in src is not linked; move it to `libraries`"
        if rest := [path for path in unused if path not in binaries]:
            suffixes = " ".join(COMPILED_SUFFIXES)
            yield f"{title}: {some_of(rest)} is not compiled, since sources end in {suffixes}"


def _compiled_elsewhere(root: Path, sections: Sequence[Section], sources: list[str]) -> list[str]:
    """kernel-builder compiles no C file, so one may be listed only because another includes it."""
    candidates = [source for source in sources if Path(source).suffix in C_LANGUAGES]
    if not candidates:
        return []
    included = {
        path for source, text in _texts(root, sections) for path in text.files.keys() - {source}
    }
    cmake = _cmake_lists(root)
    return [
        source
        for source in candidates
        if _absolute(root, source) in included or re.search(rf"\b{re.escape(source)}\b", cmake)
    ]


def _reached(root: Path, sections: Sequence[Section]) -> dict[str, str]:
    return {path: code for _, text in _texts(root, sections) for path, code in text.files.items()}


def _texts(root: Path, sections: Sequence[Section]) -> Iterator[tuple[str, SourceText]]:
    """Under Nix, a source's build does not see the other sources."""
    for section in sections:
        includes = [f"-I{folder}" for folder in (*section.include, "csrc")]
        for source in section.src:
            if source.endswith(COMPILED_SUFFIXES) and (root / source).is_file():
                yield _absolute(root, source), SourceText(root, source, includes)


def _absolute(root: Path, source: str) -> str:
    return os.path.normpath(root / source)


def _cmake_lists(root: Path) -> str:
    path = root / "CMakeLists.txt"
    return path.read_text(errors="replace") if path.is_file() else ""
