"""Build a kernel with its local dependencies, and say where `get_kernel` finds them."""

import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from kernel_kiln.build import build_kernel
from kernel_kiln.project.model import Project
from kernel_kiln.settings import Settings
from kernel_kiln.util import say
from kernel_kiln.variant.dependencies import Tree, resolve
from kernel_kiln.variant.local_kernels import key_of, read_overrides


def own_overrides(project: Project) -> dict[str, Path]:
    """LOCAL_KERNELS, with the project's own entry always set to its `build/`."""
    return read_overrides(os.environ) | {key_of(project): project.root / "build"}


def dependency_tree(project: Project, backend: str, from_hub: Collection[str] = ()) -> Tree:
    return resolve(project, backend, own_overrides(project), from_hub)


def buildable(tree: Tree) -> list[Project]:
    """The dependencies whose `build/` would be loaded. The caller reports the tree's errors."""
    projects = []
    for dependency in tree.local:
        project, place = dependency.project, dependency.place.resolve()
        if project and place in (project.root, (project.root / "build").resolve()):
            projects.append(project)
    return [] if tree.errors else [each for each in projects if os.access(each.root, os.W_OK)]


def build_dependencies(projects: list[Project], settings: Settings, backend: str) -> None:
    for project in projects:
        say(f"building the dependency in {project.root}")
        build_kernel(project.root, replace(settings, backend=backend))
