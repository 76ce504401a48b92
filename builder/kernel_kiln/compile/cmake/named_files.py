"""The files that a command of CMakeLists.txt names. It may read them without declaring that."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from kernel_kiln.cxx.flags import split_words


def named_files(command: str, root: Path, folder: Path) -> list[str]:
    """Those of the project and of the build `folder`, where the command starts."""
    words = split_words(command)
    cwd, found = folder, set()
    for before, word in zip(["", *words], words, strict=False):
        if before == "cd":
            cwd = cwd / word
        # A path may be a flag's value, or lie in the text of `sh -c`.
        for name in {word, *re.split(r"[\s=,;<>|&@]", word), word.partition("=")[2]} - {""}:
            path = Path(os.path.normpath(cwd / name))
            if any(map(path.is_relative_to, (root, folder))) and os.path.isfile(path):  # noqa: PTH113
                found.add(str(path))
    return sorted(found)


class WrittenFiles:
    """Tells the named files that a command writes from those that it reads."""

    def __init__(self) -> None:
        self._changes: Counter[str] = Counter()

    def note_changed(self, paths: Iterable[str]) -> None:
        self._changes.update(paths)

    def __contains__(self, path: str) -> bool:
        # A file that changes during one run may have been saved. In two, the command wrote it.
        return self._changes[path] > 1
