"""All that one run of a compiler depended on: what it lists, and what it does not."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.compile.lookups import Listings, Lookups, probed_names
from kernel_kiln.compile.records import Records
from kernel_kiln.cxx.flags import include_folders, response_files, split_words
from kernel_kiln.util import storage

# `#line 12 "name"`, or `# 12 "name"`.
_LINE_DIRECTIVE = re.compile(r'^[ \t]*#[ \t]*(?:line[ \t]+)?\d+[ \t]+"([^"\n]+)"', re.MULTILINE)
# The assembler's `.incbin "name"`, whose quotes are escaped inside `asm("...")`.
_EMBEDDED = re.compile(r'\.(incbin|include)\s+\\?"([^"\\]+)')
# A response file, or a flag's value, such as that of -specs, -fplugin or -fprofile-use.
_FILE_IN_FLAG = re.compile(r"(?:^@|[=,]@?)([^=,@]+)")
_NAME_NO_INPUT = ("-D", "-I", "-ccbin", "--compiler-bindir")
_FLAG_VARIABLES = ("NVCC_APPEND_FLAGS", "NVCC_PREPEND_FLAGS", "NIX_CFLAGS_COMPILE")


class Inputs(NamedTuple):
    # By path, relative to the project if it moves with it. A file that has vanished has "".
    digests: dict[str, str]
    lookups: Lookups
    # The texts of the user's own files, and the headers that they ask `__has_include` about.
    own_texts: list[str]
    probed: list[str]

    @property
    def fingerprint(self) -> str:
        return storage.fingerprint([self.digests, self.lookups["unread"]])

    def are_unchanged_since(self, records: Records, mark: Path) -> bool:
        paths = [*self.digests, *self.lookups["unread"]]
        return "" not in self.digests.values() and not records.edited_since(paths, mark)


def find_inputs(
    records: Records,
    command: Sequence[str],
    listed: Iterable[str],
    cwd: Path | None = None,
    *,
    is_compile: bool = True,
) -> Inputs:
    """`listed` is what the compiler's dependency file has. It ran in `cwd`, or in the project."""
    root = records.context["root"]

    def named(path: str) -> str:
        absolute = records.absolute(str(cwd / path) if cwd else path)
        # In a copy of the repository, `../common/x.h` is another file.
        if not (cwd or path.startswith("/") or absolute.startswith(f"{root}/")):
            return os.path.relpath(absolute, root)
        return "." if absolute == root else absolute.removeprefix(f"{root}/")

    # What Kiln generated is covered by the hash of the trimmed headers.
    generated = f"{named(str(records.state.path))}/"
    texts = {
        path: _text(Path(root, path)) if is_compile else "\n"
        for path in map(named, listed)
        if not path.startswith(generated)
    }
    for path in _only_named_by_line(texts):
        del texts[path]
    own = records.own_files(texts)
    own_texts = [texts[path] for path in own]

    variables = records.context["variables"]
    ambient = [word for name in _FLAG_VARIABLES for word in split_words(variables.get(name, ""))]
    words = _with_response_files([*command[1:], *ambient], cwd or Path(root))
    folders = [*map(named, include_folders(words, variables))]
    folders += [*map(named, records.context["compiler_folders"])]
    # A quoted name is first looked for beside the file that has it.
    folders += [os.path.dirname(path) or "." for path in own]  # noqa: PTH120
    folders = [folder for folder in dict.fromkeys(folders) if not folder.startswith(generated)]

    unlisted = [name for word in words for name in _names_in(word)] if is_compile else []
    unlisted += _embedded(own_texts, Path(root), [".", *folders])
    paths = {*texts, *(path for path in map(named, unlisted) if os.path.isfile(Path(root, path)))}  # noqa: PTH113
    probed = probed_names(list(texts.values()), [*own_texts, *words])
    return Inputs(
        digests={path: records.digests.of(Path(root, path)) or "" for path in sorted(paths)},
        lookups=Listings(root).look_up(folders if is_compile else [], texts, probed),
        own_texts=own_texts,
        probed=probed_names(own_texts, own_texts),
    )


def _embedded(texts: list[str], root: Path, folders: list[str]) -> list[str]:
    """Where the files that the assembler reads may be. Those of `.include` may name more."""
    paths: dict[Path, str] = {}
    pending = list(texts)
    for text in pending:
        for directive, name in _EMBEDDED.findall(text) if ".inc" in text else ():
            for path in (Path(folder, name) for folder in folders):
                if directive == "include" and path not in paths:
                    pending.append(_text(root / path))
                paths[path] = str(path)
    return list(paths.values())


def _only_named_by_line(texts: dict[str, str]) -> list[str]:
    """nvcc lists the file that a `#line` names, even if there is none."""
    absent = [path for path, text in texts.items() if not text]
    if not absent:
        return []
    names = {Path(name).name for text in texts.values() for name in _LINE_DIRECTIVE.findall(text)}
    return [path for path in absent if Path(path).name in names]


def _text(path: Path) -> str:
    """Empty only if it cannot be read."""
    try:
        return path.read_text("latin-1") or "\n"
    except OSError:
        return ""


def _with_response_files(words: list[str], cwd: Path) -> list[str]:
    """Add each response file and the flags in it, which may name further ones."""
    seen: set[str] = set()
    while names := sorted(set(response_files(words)) - seen):
        seen.update(names)
        for name in names:
            words += [f"@{name}", *split_words(_text(cwd / name))]
    return words


def _names_in(word: str) -> Iterator[str]:
    if word.startswith(("-", "@")) and not word.startswith(_NAME_NO_INPUT):
        yield from _FILE_IN_FLAG.findall(word)
