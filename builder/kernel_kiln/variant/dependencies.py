"""Find the tree of `kernel-depends` on this machine: in LOCAL_KERNELS, or in sibling folders."""

import tomllib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernel_kiln.project.model import Project
from kernel_kiln.project.reader import read_project
from kernel_kiln.util import storage
from kernel_kiln.variant.folders import variants_in
from kernel_kiln.variant.local_kernels import key_of
from kernel_kiln.variant.names import read_name

# One table of `kernel-depends`.
Entry = Mapping[str, Any]


@dataclass(frozen=True)
class Dependency:
    repo_id: str
    # What LOCAL_KERNELS should say.
    place: Path
    # None where only the builds are at hand.
    project: Project | None
    is_sibling: bool

    def builds(self, backend: str) -> list[dict[str, Any]]:
        """The metadata of each variant for `backend`, under whichever Torch."""
        for folder in (self.place, self.place / "build"):
            found = [
                storage.load(variant / "metadata.json")
                for variant in variants_in(folder)
                if not (named := read_name(variant.name)) or named.backend in (None, backend)
            ]
            if found := [metadata for metadata in found if isinstance(metadata, dict)]:
                return found
        return []


class Tree:
    """What one kernel needs on one backend. Whoever would load it decides what a fault means."""

    def __init__(
        self, backend: str, overrides: Mapping[str, Path], from_hub: Collection[str] = ()
    ) -> None:
        self._backend, self._overrides, self._from_hub = backend, overrides, from_hub
        # Each comes after those that it needs.
        self.local: list[Dependency] = []
        # For each repository that is not here, a kernel that wants it.
        self.missing: dict[str, str] = {}
        self.faults: list[str] = []
        self.warnings: list[str] = []

    @property
    def places(self) -> dict[str, Path]:
        return {dependency.repo_id: dependency.place for dependency in self.local}

    def add(self, entries: Iterable[Entry], chain: list[str], roots: list[Path]) -> None:
        """`chain` leads to the kernel that has these entries. Siblings are those of `roots`."""
        for entry in entries:
            repo_id = entry["repo-id"]
            if repo_id in self._from_hub and repo_id not in self._overrides:
                continue
            if repo_id in chain:
                cycle = " -> ".join([*chain[chain.index(repo_id) :], repo_id])
                self.faults.append(f"kernel-depends has the cycle {cycle}; remove one entry")
                continue
            known = next((each for each in self.local if each.repo_id == repo_id), None)
            dependency = known or self._find(entry, chain[-1], roots)
            if dependency:
                self._compare(entry, chain[-1], dependency)
            if dependency and not known:
                theirs = [dependency.project.root] if dependency.project else []
                self.add(self._needs(dependency), [*chain, repo_id], [*theirs, *roots])
                self.local.append(dependency)

    def _find(self, entry: Entry, wanted_by: str, roots: list[Path]) -> Dependency | None:
        repo_id = entry["repo-id"]
        if place := self._overrides.get(repo_id):
            return Dependency(repo_id, place, project_around(place), is_sibling=False)
        found = next(filter(None, (list(_siblings(root, repo_id)) for root in roots)), [])
        found = [each for each in found if each.version == entry.get("version")] or found
        if len(found) == 1:
            return Dependency(repo_id, found[0].root / "build", found[0], is_sibling=True)
        if found:
            folders = " or ".join(str(project.root) for project in found)
            self.faults.append(f"{repo_id} could be {folders}; name one in LOCAL_KERNELS")
        else:
            self.missing.setdefault(repo_id, wanted_by)
        return None

    def _needs(self, dependency: Dependency) -> list[Entry]:
        backend, repo_id = self._backend, dependency.repo_id
        if project := dependency.project:
            if backend not in project.backends:
                self.faults.append(
                    f"the dependency {repo_id} does not list {backend} in "
                    f"{project.root / 'build.toml'}; depend on it for other backends only"
                )
            return list(project.kernel_depends.get(backend, ()))
        if not (builds := dependency.builds(backend)):
            self.faults.append(
                f"LOCAL_KERNELS names {dependency.place} for {repo_id}, and that has no "
                f"{backend} variant; mend the path, or build one"
            )
        return [entry for metadata in builds for entry in metadata.get("kernel-depends") or ()]

    def _compare(self, entry: Entry, wanted_by: str, dependency: Dependency) -> None:
        """The loader takes a local build, whatever was asked for."""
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
        self.warnings.append(
            f"{wanted_by} asks for {asked} of {dependency.repo_id}, "
            f"and gets {dependency.place}, {given}"
        )


def resolve(
    project: Project, backend: str, overrides: Mapping[str, Path], from_hub: Collection[str] = ()
) -> Tree:
    """No sibling is sought for the repositories in `from_hub`, and they are not `missing`."""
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


def project_around(place: Path) -> Project | None:
    """The project that `place` is, or whose `build/` or `result` it is or lies in."""
    roots = [each.parent for each in (place, place.parent) if each.name in ("build", "result")]
    root = next((root for root in (place, *roots) if (root / "build.toml").is_file()), None)
    return read_project(root) if root else None


def _siblings(root: Path, repo_id: str) -> Iterator[Project]:
    roots = set()
    for path in root.parent.glob("[!.]*/"):
        # Other tools have a build.toml too, and an unrelated kernel's mistakes are not ours.
        with suppress(OSError, ValueError, KeyError, TypeError):
            file = path / "build.toml"
            text = file.read_text("utf-8-sig") if file.is_file() else ""
            if repo_id in text and tomllib.loads(text)["general"]["hub"]["repo-id"] == repo_id:
                roots.add(path.resolve())
    return map(read_project, sorted(roots))
