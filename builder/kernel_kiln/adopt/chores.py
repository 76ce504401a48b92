"""What is left to do by hand."""

from pathlib import Path


class Chores:
    """Each has a place: in the new kernel's folder, or in the old project's setup.py."""

    def __init__(self, source: Path) -> None:
        self.source = source
        self.script = source / "setup.py"
        self._lines = self.script.read_text(errors="replace").split("\n")
        self._found: set[tuple[str, int, str]] = set()

    def add(self, path: str | Path, line: int, text: str) -> None:
        self._found.add((str(path), line, " ".join(text.split())))

    def in_setup(self, line: int, text: str, *, near: str = "") -> None:
        """At the first line of code that spells `near`, if one does."""
        code = (each.partition("#")[0] for each in self._lines)
        spelling = (number for number, each in enumerate(code, 1) if near and near in each)
        self.add(self.script, next(spelling, line), text)

    def listed(self) -> list[str]:
        return [f"{path}:{line}: {text}" for path, line, text in sorted(self._found)]
