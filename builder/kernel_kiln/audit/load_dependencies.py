"""The local dependencies with which the load audit loads a variant."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernel_kiln.project.reader import read_project
from kernel_kiln.variant.dependencies import Dependency, Tree
from kernel_kiln.variant.local_kernels import key_of, read_overrides
from kernel_kiln.variant.metadata import Metadata
from kernel_kiln.variant.requirements import unmet_requirements
from kernel_kiln.variant.sources import changes


def tree_of(variant: Path, metadata: Metadata, root: Path | None) -> Tree:
    """Without a `root`, the project is the one that holds the variant's folder, if any does."""
    tree = Tree(metadata["backend"]["type"], read_overrides(os.environ))
    if entries := metadata.get("kernel-depends"):
        candidates = [root] if root else variant.absolute().parents[:2]
        found = [each for each in candidates if (each / "build.toml").is_file()]
        project = read_project(found[0], has_sources=False) if found else None
        name = key_of(project) if project else metadata["name"]
        tree.add(entries, [name], [project.root] if project else [])
    return tree


def obstacles(tree: Tree, backend: str, *, may_use_hub: bool) -> Iterator[str]:
    """Each reason why loading would fail for a dependency, and not for the variant itself."""
    yield from tree.errors
    if not may_use_hub:
        for repo_id, wanted_by in tree.missing.items():
            yield (
                f"{wanted_by} depends on {repo_id}, which is not here; add {repo_id}=PATH to "
                "LOCAL_KERNELS, or set HF_HUB_OFFLINE=0 to take it from the Hub"
            )
    for dependency in tree.local:
        builds = dependency.builds(backend)
        if dependency.project and all(_is_stale(dependency, build) for build in builds):
            lacking = f"fresh {backend}" if builds else backend
            yield (
                f"its dependency {dependency.repo_id} has no {lacking} variant; "
                f"run `python setup.py build_kernel` in {dependency.project.root}"
            )
        yield from filter(None, map(unmet_requirements, builds))


def stale_imports(tree: Tree, backend: str, imported: Collection[str]) -> Iterator[str]:
    """The loader may prefer a dependency's stale variant to its fresh one."""
    for dependency in tree.local:
        taken = [build for build in dependency.builds(backend) if build.get("id") in imported]
        if dependency.project and taken and all(_is_stale(dependency, build) for build in taken):
            yield (
                f"get_kernel takes a stale variant of its dependency {dependency.repo_id}; "
                f"run `python setup.py build_kernel` in {dependency.project.root}, "
                "or remove that variant"
            )


def _is_stale(dependency: Dependency, metadata: Mapping[str, Any]) -> bool:
    # Other builders leave no record of the sources.
    with suppress(KeyError, TypeError):
        if dependency.project:
            return any(changes(dependency.project, metadata["kiln"]["sources"]))
    return False
