"""Find the libraries that `build.toml` names, and say how each is linked and later loaded."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kernel_kiln.backends.discover import Toolchain
from kernel_kiln.project.model import CMakeLibrary, Project, Section
from kernel_kiln.util import KilnError

SHARED_LIBRARY = re.compile(r"\.so(?:\.\d+)*$")
_FILE = re.compile(r"/|\.(?:a|o|so[.\d]*)$")


@dataclass
class Libraries:
    """What a build links beside its objects and the framework."""

    flags: list[str] = field(default_factory=list)
    # The files that those flags name, less the toolchain's.
    files: list[Path] = field(default_factory=list)
    # A shared library in one of these goes into the variant.
    own_folders: list[Path] = field(default_factory=list)
    # One in these stays where it is, and a development build remembers the place.
    other_folders: list[Path] = field(default_factory=list)
    subprojects: list[CMakeLibrary] = field(default_factory=list)


def plan_libraries(
    project: Project, toolchain: Toolchain, sections: Sequence[Section], *, must_exist: bool
) -> Libraries:
    finder = _Finder(project, toolchain, must_exist)
    link_flags = {section.title: _joined(section.link_flags) for section in sections}
    for section in sections:
        named = (flag[2:] for flag in link_flags[section.title] if flag.startswith("-L"))
        for folder in (*section.library_dirs, *named):
            finder.search_in(folder)
    flags = finder.found.flags
    for section in sections:
        for flag in link_flags[section.title]:
            if flag.startswith("-l"):
                flags += finder.flags_for(flag[2:], section)
            elif not flag.startswith("-L"):
                flags += finder.with_paths(flag, section)
    listed = {name: section for section in sections for name in section.libraries}
    words = [word for name, section in listed.items() for word in finder.flags_for(name, section)]
    if words:
        # In a group, static libraries may need each other in any order.
        flags += ["-Wl,--start-group", *words, "-Wl,--end-group"]
    return finder.found


def _joined(flags: Iterable[str]) -> list[str]:
    joined: list[str] = []
    for flag in flags:
        if joined[-1:] in (["-l"], ["-L"]):
            joined[-1] += flag
        else:
            joined.append(flag)
    return joined


class _Finder:
    def __init__(self, project: Project, toolchain: Toolchain, must_exist: bool) -> None:
        self.found = Libraries()
        self._project, self._device, self._must_exist = project, toolchain.device, must_exist
        self._folders: list[Path] = []
        self._provided = toolchain.library_folders

    def search_in(self, written: str) -> None:
        folder = self._rooted(written)
        if folder not in self._folders:
            self._folders.append(folder)
            self.found.flags.append(f"-L{folder}")
            self._note_folder(folder, written)

    def flags_for(self, name: str, section: Section) -> list[str]:
        if subproject := self._project.cmake_libraries.get(name):
            self._add_subproject(name, subproject)
            return []
        if self._device and name == self._device.driver_library:
            # Its functions are looked up when they are first called.
            return []
        if _FILE.search(name) and not name.startswith(":"):
            path = self._rooted(name)
            if not path.is_file() and "/" not in name:
                path = next(_existing(self._folders + self._provided, [name]), path)
            if self._must_exist and not path.is_file():
                problem = f"{section.title} links {name!r}, and there is no such file"
                raise KilnError(f"{problem}; fix the path, or build it first", "missing-library")
            self._note_folder(path.parent, name)
            return self._link_file(path)
        names = [name[1:]] if name.startswith(":") else [f"lib{name}.so", f"lib{name}.a"]
        for path in _existing(self._folders, names):
            return self._link_file(path)
        # NVIDIA's wheels have only the names with a version.
        for path in _existing(self._provided, [names[0], f"{names[0]}.[0-9]*", *names[1:]]):
            return self._link_file(path)
        return [f"-l{name}"]

    def with_paths(self, flag: str, section: Section) -> list[str]:
        """The linker runs in the build folder, and the flag's paths start from the kernel's."""
        if not flag.startswith("-") and re.search(r"\.(?:a|o|so[.\d]*)$", flag):
            return self.flags_for(flag, section)
        parts = re.split(r"([,=@])", flag)
        for index, part in enumerate(parts):
            if part and os.path.isfile(self._rooted(part)):  # noqa: PTH113 - pathlib raises on a long name
                self.found.files.append(self._rooted(part))
                parts[index] = str(self._rooted(part))
        return ["".join(parts)]

    def _add_subproject(self, name: str, subproject: CMakeLibrary) -> None:
        folder = self._rooted(subproject.path)
        if not (folder / "CMakeLists.txt").is_file():
            if not self._must_exist:
                return
            problem = f"cmake-library.{name} has no {subproject.path}/CMakeLists.txt"
            fix = "fix its path, or run `git submodule update --init`"
            raise KilnError(f"{problem}; {fix}", "missing-library")
        if subproject not in self.found.subprojects:
            self.found.subprojects.append(subproject)

    def _link_file(self, path: Path) -> list[str]:
        if self._is_provided(path.parent):
            return [str(path)]
        self.found.files.append(path)
        # Given by its path, a library with no soname would be needed under that path.
        is_shared = SHARED_LIBRARY.search(path.name)
        return [f"-L{path.parent}", f"-l:{path.name}"] if is_shared else [str(path)]

    def _note_folder(self, folder: Path, written: str) -> None:
        if not self._is_provided(folder):
            is_own = not written.startswith("/")
            (self.found.own_folders if is_own else self.found.other_folders).append(folder)

    def _is_provided(self, folder: Path) -> bool:
        return folder.resolve() in map(Path.resolve, self._provided)

    def _rooted(self, path: str) -> Path:
        return Path(os.path.normpath(self._project.root / path))


def _existing(folders: Iterable[Path], names: Sequence[str]) -> Iterator[Path]:
    for folder in folders:
        for name in names:
            found = folder.glob(name) if name.endswith("*") else [folder / name]
            yield from sorted(filter(Path.is_file, found))
