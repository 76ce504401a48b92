"""What is left to do by hand."""

from pathlib import Path

from kernel_kiln.util import Diagnostic


class Todos:
    """Collects warnings, each with a place in the new kernel or in the old project."""

    def __init__(self, source: Path) -> None:
        self.source, self.script = source, source / "setup.py"
        lines = self.script.read_text(errors="replace").split("\n")
        self.script_code = [line.partition("#")[0] for line in lines]
        self._found: dict[tuple[str, int, str], Diagnostic] = {}
        # What the user should know, and need not act on.
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def add(self, path: str | Path, line: int, text: str) -> None:
        todo = Diagnostic("to-do", " ".join(text.split()), is_error=False, place=f"{path}:{line}")
        self._found[str(path), line, todo.message] = todo

    def in_setup(self, line: int, text: str, *, near: str = "") -> None:
        """Add one at the first line of setup.py whose code contains `near`, or else at `line`."""
        numbers = (n for n, code in enumerate(self.script_code, 1) if near and near in code)
        self.add(self.script, next(numbers, line), text)

    def listed(self) -> list[Diagnostic]:
        return [self._found[key] for key in sorted(self._found)]
