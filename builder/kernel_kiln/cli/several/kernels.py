"""The kernels that one command serves, and what became of each."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, NamedTuple

from kernel_kiln.cli.answer import write
from kernel_kiln.project.built_backends import split_backends
from kernel_kiln.project.discovery import kernels_below
from kernel_kiln.project.reader import read_project
from kernel_kiln.util import Diagnostic, KilnError, diagnostic_of, say, some_of


class Verdict(NamedTuple):
    word: Literal["ok", "failed", "skipped"]
    reason: str = ""
    error: Diagnostic | None = None


class Kernels:
    """A kernel takes part in each step of the command until it has a verdict."""

    def __init__(self, top: Path, roots: list[Path]) -> None:
        self.top, self.roots = top, roots
        self.verdicts: dict[Path, Verdict] = {}

    @classmethod
    def below(cls, folder: Path) -> "Kernels | None":
        """None if the folder is a kernel itself, or has none."""
        roots = kernels_below(folder)
        return cls(folder.resolve(), roots) if roots else None

    @property
    def remaining(self) -> list[Path]:
        return [root for root in self.roots if root not in self.verdicts]

    def name(self, root: Path) -> str:
        return str(root.relative_to(self.top))

    def verdict(self, root: Path) -> Verdict:
        """After the last step, a kernel that remains has passed."""
        return self.verdicts.get(root, Verdict("ok"))

    @contextmanager
    def attempt(self, root: Path) -> Iterator[None]:
        """An error ends only this kernel's part."""
        try:
            yield
        except (KilnError, OSError) as error:
            say(f"{self.name(root)}: {diagnostic_of(error).labelled()}")
            self.fail({root: diagnostic_of(error)})

    def fail(self, errors: Mapping[Path, Diagnostic]) -> None:
        for root, error in errors.items():
            first_line = str(error).partition("\n")[0]
            self.verdicts[root] = Verdict("failed", f"[{error.code}] {first_line}", error)

    def skip(self, root: Path, reason: str) -> None:
        self.verdicts[root] = Verdict("skipped", reason)

    def skip_unbuilt(self, backend: str | None) -> None:
        """Skip the kernels that lack this backend, or any that Kiln builds."""
        for root in self.remaining:
            with self.attempt(root):
                built, not_built = split_backends(read_project(root))
                if backend and backend not in (*built, *not_built):
                    self.skip(root, f"it has no {backend} backend")
                elif backend in not_built or not built:
                    names = [not_built[backend]] if backend else not_built.values()
                    self.skip(root, f"Kiln does not build {', '.join(names)}")

    def forget(self, roots: Iterable[Path]) -> None:
        for root in roots:
            self.verdicts.pop(root, None)

    def conclude(self, tell: Callable[[str], None] = write) -> None:
        """Show a line for each kernel. Raise if any failed, or if all were skipped."""
        verdicts = {self.name(root): self.verdict(root) for root in self.roots}
        width = max(map(len, verdicts))
        lines = [f"{name:{width}}  {v.word:7}  {v.reason}".rstrip() for name, v in verdicts.items()]
        tell("\n".join(["", *lines]))
        if failed := [name for name, verdict in verdicts.items() if verdict.word == "failed"]:
            problem = f"{len(failed)} of {len(verdicts)} failed: {some_of(failed)}"
            raise KilnError(f"{problem}; the errors are above", "kernels-failed")
        if all(verdict.word == "skipped" for verdict in verdicts.values()):
            problem = f"every kernel below {self.top} was skipped, for the reasons above"
            raise KilnError(problem, "kernels-skipped")
