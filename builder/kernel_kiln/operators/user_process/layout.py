"""Read a backend's folders, without running any of their code."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kernel_kiln.operators.user_process.aten_names import Name, read_name
from kernel_kiln.util.diagnostics import KilnError

_MARK = "_implementation"


@dataclass(frozen=True)
class Folder:
    path: Path
    name: Name
    # In string order, and only the first is loaded. A fresh scaffold has none.
    files: tuple[Path, ...]

    @property
    def function(self) -> str:
        return f"{self.path.name}_kernel_impl"


@dataclass(frozen=True)
class Layout:
    root: Path
    # In the order in which they claim overloads.
    folders: tuple[Folder, ...]
    listed: tuple[Name, ...]
    faults: tuple[str, ...]

    def overloads_of(self, folder: Folder) -> list[Name]:
        overloads = folder.name.overloads()
        if not self.listed:
            return overloads
        return [each for each in overloads if any(name.covers(each) for name in self.listed)]

    def in_use(self, *, watermark: bool) -> list[Folder]:
        """Among real implementations, an empty folder's watermark would be false proof."""
        is_bare = watermark and not any(folder.files for folder in self.folders)
        return [f for f in self.folders if (f.files or is_bare) and self.overloads_of(f)]

    def unserved(self, served: Iterable[Name]) -> list[str]:
        """One fault for each listed operator that nothing serves."""
        served = list(served)
        return [
            f"{name} is listed, and has no implementation; "
            f"write {name.folder}/{first_file(name.folder)}"
            for name in self.listed
            if not any(map(name.covers, served))
        ]

    def refuse(self, *more: str) -> None:
        if faults := (*self.faults, *more):
            count = "1 fault" if len(faults) == 1 else f"{len(faults)} faults"
            raise KilnError("\n  ".join([f"{self.root} has {count}:", *faults]))


def first_file(folder: str) -> str:
    return f"{folder}{_MARK}_v1.py"


def read_layout(root: Path, operators: Sequence[str] = ()) -> Layout:
    if not root.is_dir():
        raise KilnError(f"{root} is no folder; make one with `kiln ops scaffold`")
    folders: dict[Name, Folder] = {}
    listed, faults = [], []
    for path in sorted(root.resolve().iterdir()):
        if path.name.startswith(".") or path.name == "__pycache__":
            continue
        try:
            if path.is_symlink() and not path.exists():
                raise KilnError(f"{path.name} is a link to nothing; mend it or remove it")
            if path.is_dir():
                folder = _read_folder(path)
                if (twin := folders.setdefault(folder.name, folder)) is not folder:
                    raise KilnError(
                        f"{twin.path.name}/ and {path.name}/ both name {folder.name}; keep one"
                    )
        except KilnError as error:
            faults.append(str(error))
    for text in operators:
        try:
            listed.append(read_name(text))
        except KilnError as error:
            faults.append(f"the listed {error}; mend that name")
    ordered = sorted(folders.values(), key=lambda f: (f.name.operator, not f.name.overload))
    return Layout(root, tuple(ordered), tuple(listed), tuple(faults))


def _read_folder(path: Path) -> Folder:
    try:
        name = read_name(path.name)
    except KilnError as error:
        raise KilnError(f"the folder {error}; rename it, or move it out") from None
    sources = sorted(file for file in path.glob("*.py") if not file.name.startswith("."))
    files = tuple(file for file in sources if file.name.startswith(path.name + _MARK))
    strays = [file.name for file in sources if file.name != "__init__.py"]
    if strays and not files:
        owner, is_marked, _ = strays[0].partition(_MARK)
        mend = f"move it to {owner}/, or " if is_marked else ""
        raise KilnError(
            f"{path.name}/ holds {strays[0]}, which is not its implementation; "
            f"{mend}call it {first_file(path.name)}"
        )
    return Folder(path, name, files)
