"""Find the tree of `kernel-depends` on this machine: in LOCAL_KERNELS, or in sibling folders."""

import tomllib
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kernel_kiln.project.model import Project
from kernel_kiln.project.reader import read_project
from kernel_kiln.variant.folders import variants_in
from kernel_kiln.variant.local_kernels import key_of
from kernel_kiln.variant.metadata import KernelDepend, Metadata, read_metadata
from kernel_kiln.variant.names import read_name


@dataclass(frozen=True)
class Dependency:
    """A kernel that another one depends on, found on this machine."""

    repo_id: str
    # What LOCAL_KERNELS should say.
    place: Path
    # None if there are only builds, and no sources.
    project: Project | None
    is_sibling: bool

    def builds(self, backend: str) -> list[Metadata]:
        """The metadata of each variant for `backend`, for any Torch version."""
        for folder in (self.place, self.place / "build"):
            found = []
            for variant in variants_in(folder):
                named, metadata = read_name(variant.name), read_metadata(variant)
                if metadata is not None and (not named or named.backend in (None, backend)):
                    found.append(metadata)
            if found:
                return found
        return []


class Tree:
    """All dependencies of one kernel on one backend. The caller reports the errors."""

    def __init__(
        self, backend: str, overrides: Mapping[str, Path], from_hub: Collection[str] = ()
    ) -> None:
        self._backend, self._overrides, self._from_hub = backend, overrides, from_hub
        # In build order: each comes after its own dependencies.
        self.local: list[Dependency] = []
        # For each repository that was not found, a kernel that depends on it.
        self.missing: dict[str, str] = {}
        self.errors: list[str] = []
        self.warnings: list[str] = []

    @property
    def places(self) -> dict[str, Path]:
        return {dependency.repo_id: dependency.place for dependency in self.local}

    def add(self, entries: Iterable[KernelDepend], chain: list[str], roots: list[Path]) -> None:
        """`chain` is the path to the kernel that has `entries`. Search beside each of `roots`."""
        for entry in entries:
            repo_id = entry["repo-id"]
            if repo_id in self._from_hub and repo_id not in self._overrides:
                continue
            if repo_id in chain:
                cycle = " -> ".join([*chain[chain.index(repo_id) :], repo_id])
                self.errors.append(f"kernel-depends has the cycle {cycle}; remove one entry")
                continue
            known = next((each for each in self.local if each.repo_id == repo_id), None)
            dependency = known or self._find(entry, chain[-1], roots)
            if dependency:
                self._warn_of_version(entry, chain[-1], dependency)
            if dependency and not known:
                own_root = [dependency.project.root] if dependency.project else []
                self.add(self._entries_of(dependency), [*chain, repo_id], [*own_root, *roots])
                self.local.append(dependency)

    def _find(self, entry: KernelDepend, wanted_by: str, roots: list[Path]) -> Dependency | None:
        repo_id = entry["repo-id"]
        if place := self._overrides.get(repo_id):
            return Dependency(repo_id, place, _project_around(place), is_sibling=False)
        found = _siblings(roots, repo_id)
        found = [each for each in found if each.version == entry.get("version")] or found
        if len(found) == 1:
            return Dependency(repo_id, found[0].root / "build", found[0], is_sibling=True)
        if found:
            folders = " or ".join(str(project.root) for project in found)
            self.errors.append(f"{repo_id} could be {folders}; name one in LOCAL_KERNELS")
        else:
            self.missing.setdefault(repo_id, wanted_by)
        return None

    def _entries_of(self, dependency: Dependency) -> list[KernelDepend]:
        backend, repo_id = self._backend, dependency.repo_id
        if project := dependency.project:
            if backend not in project.backends:
                self.errors.append(
                    f"the dependency {repo_id} does not list {backend} in "
                    f"{project.root / 'build.toml'}; depend on it for other backends only"
                )
            return list(project.kernel_depends.get(backend, ()))
        if not (builds := dependency.builds(backend)):
            self.errors.append(
                f"LOCAL_KERNELS names {dependency.place} for {repo_id}, and that has no "
                f"{backend} variant; fix the path, or build one"
            )
        return [entry for metadata in builds for entry in metadata.get("kernel-depends") or ()]

    def _warn_of_version(self, entry: KernelDepend, wanted_by: str, dependency: Dependency) -> None:
        """The loader takes a local build, whichever version or revision was asked for."""
        if dependency.project:
            versions = [dependency.project.version]
        else:
            versions = [metadata.get("version", 0) for metadata in dependency.builds(self._backend)]
        if "revision" in entry:
            asked, given = f"revision {entry['revision']}", "as it is now"
        elif others := [version for version in versions if version != entry.get("version")]:
            asked, given = f"version {entry.get('version')}", f"which is version {others[0]}"
        else:
            return
        request = f"{wanted_by} asks for {asked} of {dependency.repo_id}"
        self.warnings.append(f"{request}, and gets {dependency.place}, {given}")


def resolve(
    project: Project, backend: str, overrides: Mapping[str, Path], from_hub: Collection[str] = ()
) -> Tree:
    """The repositories in `from_hub` are not searched for, and do not count as missing."""
    tree = Tree(backend, overrides, from_hub)
    tree.add(project.kernel_depends.get(backend, ()), [key_of(project)], [project.root])
    return tree


def with_dependencies(
    projects: Collection[Project], overrides: Mapping[str, Path], from_hub: Collection[str] = ()
) -> dict[str, Path]:
    """Add the projects' local dependencies, on any backend, to `overrides`."""
    places = dict(overrides)
    for project in projects:
        for backend in project.backends:
            places |= resolve(project, backend, places, from_hub).places
    return places


def _project_around(place: Path) -> Project | None:
    """The project at `place`, or the one whose `build/` or `result` is or holds `place`."""
    roots = [each.parent for each in (place, place.parent) if each.name in ("build", "result")]
    root = next((root for root in (place, *roots) if (root / "build.toml").is_file()), None)
    return read_project(root) if root else None


def _siblings(roots: list[Path], repo_id: str) -> list[Project]:
    """The projects with this repository id, beside the first of `roots` that has any."""
    for root in roots:
        found = {path.resolve() for path in root.parent.glob("[!.]*/") if _has_id(path, repo_id)}
        if found:
            return [read_project(path) for path in sorted(found)]
    return []


def _has_id(folder: Path, repo_id: str) -> bool:
    # Other tools have a build.toml too, and an unrelated kernel's errors must not stop this one.
    with suppress(OSError, ValueError, KeyError, TypeError):
        file = folder / "build.toml"
        text = file.read_text("utf-8-sig") if file.is_file() else ""
        return repo_id in text and tomllib.loads(text)["general"]["hub"]["repo-id"] == repo_id
    return False
