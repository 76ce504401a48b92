"""Read a folder of operators, without running any of its code."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.operators.user_process.aten_names import AtenName, read_name
from kernel_kiln.util import Diagnostic, KilnError, plural

_INFIX = "_implementation"


class OperatorFolder(NamedTuple):
    path: Path
    name: AtenName
    # In string order, and only the first is loaded. A fresh scaffold has none.
    files: tuple[Path, ...]

    @property
    def function(self) -> str:
        return f"{self.path.name}_kernel_impl"


class FolderLayout(NamedTuple):
    """The operators' folders under `root`, the names that the user listed, and what is wrong."""

    root: Path
    # In order of precedence: an overload's own folder comes before its operator's.
    folders: tuple[OperatorFolder, ...]
    listed: tuple[AtenName, ...]
    problems: tuple[str, ...]

    def overloads_of(self, folder: OperatorFolder) -> list[AtenName]:
        overloads = folder.name.overloads()
        if not self.listed:
            return overloads
        return [each for each in overloads if any(name.covers(each) for name in self.listed)]

    def in_use(self, *, watermark: bool) -> list[OperatorFolder]:
        """An empty folder could be taken for a working one, so it is used only if all are empty."""
        is_all_empty = watermark and not any(folder.files for folder in self.folders)
        return [f for f in self.folders if (f.files or is_all_empty) and self.overloads_of(f)]

    def unserved(self, served: Iterable[AtenName]) -> list[str]:
        """One problem for each listed operator that nothing serves."""
        served, problems = list(served), []
        for name in self.listed:
            if not any(map(name.covers, served)):
                file = f"{name.folder}/{first_file(name.folder)}"
                problems.append(f"{name} is listed, and has no implementation; write {file}")
        return problems

    def raise_problems(self, *more: str) -> None:
        if problems := (*self.problems, *more):
            summary = f"{self.root} has {plural(len(problems), 'problem')}:"
            raise KilnError(Diagnostic("bad-operator", summary, details=problems))


def first_file(folder: str) -> str:
    return f"{folder}{_INFIX}_v1.py"


def read_layout(root: Path, operators: Sequence[str] = ()) -> FolderLayout:
    if not root.is_dir():
        raise KilnError(f"{root} is not a folder; `kiln ops scaffold` makes one", "bad-operator")
    folders: dict[AtenName, OperatorFolder] = {}
    listed, problems = [], []
    for path in sorted(root.resolve().iterdir()):
        if path.name.startswith(".") or path.name == "__pycache__":
            continue
        try:
            if path.is_symlink() and not path.exists():
                raise KilnError(f"{path.name} is a broken link", "bad-operator")
            if path.is_dir():
                folder = _read_folder(path)
                first = folders.setdefault(folder.name, folder)
                if first is not folder:
                    both = f"{first.path.name}/ and {path.name}/"
                    problems.append(f"{both} both name {folder.name}; keep one")
        except KilnError as error:
            problems.append(str(error))
    for text in operators:
        try:
            listed.append(read_name(text))
        except KilnError as error:
            problems.append(f"the listed {error}; fix that name")
    ordered = sorted(folders.values(), key=lambda f: (f.name.operator, not f.name.overload))
    return FolderLayout(root, tuple(ordered), tuple(listed), tuple(problems))


def _read_folder(path: Path) -> OperatorFolder:
    try:
        name = read_name(path.name)
    except KilnError as error:
        raise KilnError(f"the folder {error}; rename or move it", "bad-operator") from None
    sources = sorted(file for file in path.glob("*.py") if not file.name.startswith("."))
    files = tuple(file for file in sources if file.name.startswith(path.name + _INFIX))
    strays = [file.name for file in sources if file.name != "__init__.py"]
    if strays and not files:
        owner, has_infix, _ = strays[0].partition(_INFIX)
        hint = f"move it to {owner}/, or " if has_infix else ""
        problem = f"{path.name}/ holds {strays[0]}, which is not its implementation"
        raise KilnError(f"{problem}; {hint}call it {first_file(path.name)}", "bad-operator")
    return OperatorFolder(path, name, files)
