"""Build a kernel with its local dependencies, and say where `get_kernel` finds them."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from kernel_kiln.build import build_kernel
from kernel_kiln.project.model import Project
from kernel_kiln.settings import Settings
from kernel_kiln.util.console import say
from kernel_kiln.variant.dependencies import Tree, resolve
from kernel_kiln.variant.local_kernels import key_of, read_overrides


def own_overrides(project: Project) -> dict[str, Path]:
    """The build just made is the one to load, whatever LOCAL_KERNELS says."""
    return read_overrides(os.environ) | {key_of(project): project.root / "build"}


def dependency_tree(project: Project, backend: str, from_hub: Collection[str] = ()) -> Tree:
    return resolve(project, backend, own_overrides(project), from_hub)


def buildable(tree: Tree) -> list[Project]:
    """Those whose `build/` would be loaded. Whoever loads a faulty tree reports it."""
    return [
        theirs
        for dependency in ([] if tree.faults else tree.local)
        if (theirs := dependency.project) and os.access(theirs.root, os.W_OK)
        if dependency.place.resolve() in (theirs.root, (theirs.root / "build").resolve())
    ]


def build_dependencies(projects: list[Project], settings: Settings, backend: str) -> None:
    for project in projects:
        say(f"building the dependency in {project.root}")
        build_kernel(project.root, replace(settings, backend=backend))
