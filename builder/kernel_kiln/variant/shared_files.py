"""What a kernel takes from outside its folder, going by its text. Nothing is compiled."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from kernel_kiln.cxx.flags import include_folders
from kernel_kiln.cxx.includes import Include, IncludePath, includes_in
from kernel_kiln.cxx.lexer import without_comments
from kernel_kiln.project.files import list_headers, package_files
from kernel_kiln.project.model import COMPILED_SUFFIXES, Project, Section
from kernel_kiln.project.named_inputs import compiled_sections, named_inputs
from kernel_kiln.util import KilnError

_PATH_UPWARDS = re.compile(r"""(?:\.\./)+[^\s"'(),;=<>]*""")
# Linux follows no more than these in one path.
_MOST_LINKS = 40


class SharedFiles:
    """Each path is real and absolute, and exists."""

    def __init__(self, project: Project) -> None:
        self._project, self._root = project, project.root
        # What a build cannot do without, with the name that the kernel has for it.
        self.needed: dict[Path, str] = {}
        # The folders among those in which a build only looks for headers or libraries.
        self.searched: set[Path] = set()
        # What it may read: their headers, and what flags and CMake's scripts mention.
        self.possible: set[Path] = set()
        # The links on the way to any of these, wherever they lie, and whether they are needed.
        self.links: dict[Path, bool] = {}
        for name in named_inputs(project):
            self._add(name)
        for section in compiled_sections(project):
            self._add_section(section)
        for subproject in project.cmake_libraries.values():
            self._add_script(subproject.path)
        with suppress(KilnError):
            for path in package_files(project).values():
                self._add(str(path.relative_to(self._root)))
        self._add_script(".")

    @property
    def contents(self) -> set[Path]:
        """The files and folders in which any change may change a build."""
        links = {link for link in self.links if not link.is_relative_to(self._root)}
        return (self.needed.keys() - self.searched) | self.possible | links

    def _add_section(self, section: Section) -> None:
        flags = [*section.c_flags, *section.cxx_flags, *section.cuda_flags]
        self._add_mentions(" ".join([*flags, *section.link_flags]))
        folders = [*section.include, *self._library_folders(section)]
        for folder in (*folders, *section.library_dirs):
            if place := self._add(folder):
                self.searched.add(place)
        folders += ["csrc", *include_folders(flags, {})]
        folders = [folder for folder in folders if not folder.startswith("/")]
        sources = [source for source in section.src if source.endswith(COMPILED_SUFFIXES)]
        reached = IncludePath(folders, self._root).follow(sources, self._includes_of)
        for header in {header for _, _, header in reached if header}:
            self._add(os.path.relpath(header, self._root) if header[0] == "/" else header)
        beside = {str(Path(source).parent) for source in sources}
        for header in list_headers(self._root, {*folders, *beside}):
            self._add(header, is_needed=False)

    def _library_folders(self, section: Section) -> Iterator[str]:
        for name in section.depends:
            library = self._project.header_libraries.get(name)
            if library and library.path is not None:
                yield from (os.path.normpath(f"{library.path}/{each}") for each in library.include)

    def _includes_of(self, path: str) -> list[Include]:
        try:
            text = (self._root / path).read_text("utf-8-sig", errors="replace")
        except OSError:
            return []
        return [each for each in includes_in(without_comments(text)) if each.name[0] != "/"]

    def _add_script(self, folder: str) -> None:
        with suppress(OSError):
            text = (self._root / folder / "CMakeLists.txt").read_text(errors="replace")
            self._add_mentions(text, folder)

    def _add_mentions(self, text: str, folder: str = ".") -> None:
        for name in _PATH_UPWARDS.findall(text):
            self._add(f"{folder}/{name}", is_needed=False)

    def _add(self, name: str, *, is_needed: bool = True) -> Path | None:
        """Return the place if it is outside. An absolute name is the machine's, and is left out."""
        if name.startswith("/") or not os.path.exists(self._root / name):  # noqa: PTH110
            return None
        for link in _links_on_the_way(self._root, name):
            self.links[link] = is_needed or self.links.get(link, False)
        place = (self._root / name).resolve()
        if place.is_relative_to(self._root):
            return None
        if is_needed:
            self.needed.setdefault(place, name)
        # A folder above the kernel holds the other kernels too.
        elif not self._root.is_relative_to(place):
            self.possible.add(place)
        return place


def _links_on_the_way(folder: Path, name: str) -> list[Path]:
    links: list[Path] = []
    parts = list(Path(name).parts)
    while parts and len(links) < _MOST_LINKS:
        path = folder / parts.pop(0)
        if path.is_symlink():
            links.append(path)
            parts[:0] = path.readlink().parts
        else:
            folder = Path(os.path.normpath(path))
    return links
