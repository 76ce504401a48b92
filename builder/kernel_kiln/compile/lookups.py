"""The headers that a compiler looked for and did not find. It lists only those that it read.

If one appears, the same command would read it, or take another branch of `__has_include`.
"""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TypedDict

_PROBE = re.compile(
    r"""__has_include(?:_next)? \s* \( \s*
        (?: ["<] (?P<name> [^">\n]+ )
          | \w+ \s* \)                      # A macro stands for the name.
        )""",
    re.VERBOSE,
)
_MACRO_FOR_HEADER = re.compile(r'(?:#\s*define\s+\w+\s+|-D\w+=)["<](?P<name>[^">\n]+)[">]')


class Lookups(TypedDict):
    # For each folder, the entries that it must still lack.
    absent: dict[str, list[str]]
    # The files that would serve and were not read: they were only probed, or come later.
    unread: list[str]


class Listings:
    """What folders hold. Each is read once, so make a new one after time has passed."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._entries: dict[str, frozenset[str]] = {}

    def of(self, folder: str) -> frozenset[str]:
        if folder not in self._entries:
            names = set()
            with suppress(OSError), os.scandir(os.path.join(self._root, folder)) as entries:  # noqa: PTH118
                # A link that leads nowhere is no header yet.
                names = {e.name for e in entries if not e.is_symlink() or os.path.exists(e.path)}  # noqa: PTH110
            self._entries[folder] = frozenset(names)
        return self._entries[folder]

    def look_up(self, folders: Sequence[str], read: Iterable[str], probed: list[str]) -> Lookups:
        """Try every name in every folder. Order is ignored, so `#include_next` is covered too."""
        read = set(read)
        names = set(probed)
        for folder in folders:
            prefix = "" if folder == "." else f"{folder}/"
            names.update(path[len(prefix) :] for path in read if path.startswith(prefix))
        tree = _as_tree(name for name in names if not name.startswith("/"))
        lookups = Lookups(absent={}, unread=[])
        for folder in folders:
            self._walk(folder, tree, lookups)
        self._walk("/", _as_tree(name[1:] for name in probed if name.startswith("/")), lookups)
        lookups["unread"] = sorted(set(lookups["unread"]) - read)
        return lookups

    def change_in(self, lookups: Lookups) -> str | None:
        """A path that came or went since `look_up`."""
        for folder, names in lookups["absent"].items():
            if new := self.of(folder).intersection(names):
                return _join(folder, min(new))
        for path in lookups["unread"]:
            folder, name = os.path.split(path)
            if name not in self.of(folder or "."):
                return path
        return None

    def _walk(self, folder: str, tree: "_Tree", lookups: Lookups) -> None:
        entries = self.of(folder)
        if absent := tree.keys() - entries - {".", ".."}:
            lookups["absent"][folder] = sorted({*absent, *lookups["absent"].get(folder, ())})
        for name in tree.keys() - absent:
            if tree[name]:
                self._walk(_join(folder, name), tree[name], lookups)
            else:
                lookups["unread"].append(_join(folder, name))


_Tree = dict[str, "_Tree"]


def _as_tree(names: Iterable[str]) -> _Tree:
    tree: _Tree = {}
    for name in names:
        branch = tree
        for part in filter(None, name.split("/")):
            branch = branch.setdefault(part, {})
    return tree


def _join(folder: str, name: str) -> str:
    return name if folder == "." else f"{folder.rstrip('/')}/{name}"


def probed_names(texts: Sequence[str], own_texts: Sequence[str]) -> list[str]:
    """What `__has_include` asks about. Through a macro, that may be any header that one names."""
    probes = [probe for text in texts if "__has_include" in text for probe in _PROBE.finditer(text)]
    names = {probe["name"] for probe in probes if probe["name"]}
    if any(not probe["name"] for probe in probes):
        names.update(name for text in own_texts for name in _MACRO_FOR_HEADER.findall(text))
    return sorted(names)
