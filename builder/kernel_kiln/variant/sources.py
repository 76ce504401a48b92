"""Which of the project's files went into a variant, so that a test run can tell a stale one.

In a release, nothing here may differ between two checkouts of one commit.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NotRequired, TypedDict

from kernel_kiln.compile.cmake.folder import CMAKE_MARK
from kernel_kiln.compile.objects import Objects
from kernel_kiln.compile.records import Record, Records
from kernel_kiln.project.data import sha256_of
from kernel_kiln.project.files import Package, list_headers, read_package
from kernel_kiln.project.model import Project
from kernel_kiln.project.patterns import is_shared
from kernel_kiln.util import Digests, resources, storage
from kernel_kiln.variant.shared_files import SharedFiles

_DIGITS = 16
_CMAKE_LISTS = "CMakeLists.txt"
# Nix leaves these out of a build.
_UNUSED = ("tests/", "benchmarks/", "docs/")


class Compiled(TypedDict):
    files: dict[str, str]
    # Empty for Kiln's own CMakeLists.txt, which Nix supplies where a checkout has none.
    cmake: str
    searched: list[str]
    # For each folder, a hash of the names of its headers: a new one may shadow another.
    headers: dict[str, str]


class Sources(TypedDict):
    config: str
    package: dict[str, str]
    compiled: NotRequired[Compiled]
    # These stand for the generated files, which a checkout that was not built may lack.
    generator_inputs: NotRequired[dict[str, str]]


def python_sources(project: Project, package: Package) -> Sources:
    folder = project.package.relative_to(project.root)
    written = [path for path in sorted(package) if not project.is_generated(f"{folder}/{path}")]
    sources = Sources(
        config=project.fingerprint[:_DIGITS],
        package={path: sha256_of(package[path])[:_DIGITS] for path in written},
    )
    if project.generators:
        paths = [path for each in project.generators for path in each.input_files(project.root)]
        read = project.generated_from or Digests(None).of_all(paths, project.root)
        sources["generator_inputs"] = {
            path: (read[path] or "")[:_DIGITS]
            for path in sorted(read)
            if not project.is_generated(path)
        }
    return sources


def compiled_sources(
    objects: Objects, records: Records, units: list[Record], linked: Mapping[str, str | None]
) -> Compiled:
    project = objects.project
    folder, plan, release = objects.folder, objects.plan, objects.settings.release
    root = folder.root
    searched = [path for path in plan.search_folders if not path.startswith("/")]
    read = {path: records.input_digest(path) for path in plan.unreported_inputs} | folder.scripts
    read.update(objects.added.sources() if objects.added else {})
    read.update(linked)
    for unit in units:
        read.update(unit["inputs"])
    subprojects = [each.path for each in project.cmake_libraries.values()]
    shared = [path for path in (*searched, *subprojects) if is_shared(os.path.normpath(path))]
    beside = [f"{os.path.normpath(root / path)}/" for path in shared]
    if release and folder.is_extended:
        # CMake reports by their absolute paths the shared files that its scripts name.
        beside += map(str, SharedFiles(project).possible)
    near = (f"{root}/", *beside)
    # What an absolute include folder leads to stays put when the checkout moves.
    fixed = tuple(f"{flag[2:]}/" for u in units for flag in u["command"] if flag.startswith("-I/"))
    files = {}
    if release:
        # A release names nothing that lies elsewhere.
        read = {path: read[path] for path in read if path[0] != "/" or path.startswith(near)}
    for path in records.own_files(read):
        is_relative = path[0] == "/" and (path.startswith(near) or not path.startswith(fixed))
        name = os.path.relpath(path, root) if is_relative else path
        # Hidden folders hold environments and caches, which each checkout places as it likes.
        is_hidden = name.startswith(".") and not name.startswith("../")
        is_generated = f"{root}/{name}".startswith(f"{folder.path}/") or project.is_generated(name)
        if (digest := read[path]) and not (is_generated or (release and is_hidden)):
            files[name] = digest[:_DIGITS]
    files.pop(_CMAKE_LISTS, None)
    folders = {name.rpartition("/")[0] for name in files if _is_near(name, searched)}
    folders = {"csrc", *searched, *folders} - {""}
    return Compiled(
        files=dict(sorted(files.items())),
        cmake=_cmake_additions(root),
        searched=searched,
        headers=_header_names(project, records.context["headers"], _outermost(folders)),
    )


def changes(project: Project, then: Sources) -> Iterator[str]:
    """Say how the project differs from the one that was built."""
    now = python_sources(project, read_package(project))
    if now["config"] != then["config"]:
        yield "build.toml changed (or what its patterns match)"
    package = project.package.relative_to(project.root)
    yield from (f"{package}/{text}" for text in differences(then["package"], now["package"]))
    yield from differences(then.get("generator_inputs", {}), now.get("generator_inputs", {}))
    if not (compiled := then.get("compiled")):
        return
    root, digests = project.root, Digests(None)
    files = {path: (digests.of(root / path) or "")[:_DIGITS] for path in compiled["files"]}
    yield from differences(compiled["files"], files)
    if _cmake_additions(root) != compiled["cmake"]:
        yield f"{_CMAKE_LISTS} changed"
    headers = _header_names(project, list_headers(root, compiled["searched"]), compiled["headers"])
    for folder, names in headers.items():
        if names != compiled["headers"][folder]:
            yield f"a header came or went in {folder}/"


def differences(then: Mapping[str, str], now: Mapping[str, str]) -> Iterator[str]:
    for path in sorted({*then, *now}):
        if not now.get(path):
            yield f"{path} was removed"
        elif now[path] != then.get(path):
            yield f"{path} changed" if path in then else f"{path} was added"


def _is_near(name: str, searched: list[str]) -> bool:
    return not name.startswith(("/", "../")) or name.startswith(tuple(searched))


def _cmake_additions(root: Path) -> str:
    path = root / _CMAKE_LISTS
    content = path.read_bytes() if path.is_file() else b""
    template = (resources.TEMPLATES / "pyproject" / _CMAKE_LISTS).read_bytes()
    is_extended = CMAKE_MARK.encode() in content and content != template
    return sha256_of(content)[:_DIGITS] if is_extended else ""


def _outermost(folders: set[str]) -> list[str]:
    kept: list[str] = []
    for folder in sorted(folders):
        if not folder.startswith(tuple(f"{outer}/" for outer in kept)):
            kept.append(folder)
    return kept


def _header_names(project: Project, headers: list[str], folders: Iterable[str]) -> dict[str, str]:
    headers = [path for path in headers if not project.is_generated(path)]

    def within(folder: str) -> list[str]:
        if folder == ".":
            return [path for path in headers if not path.startswith(("/", "../", *_UNUSED))]
        return [path for path in headers if path.startswith(f"{folder}/")]

    return {folder: storage.fingerprint(within(folder))[:_DIGITS] for folder in folders}
