"""The variables that steer `kernels`, read as it reads them."""

import os
from collections.abc import Iterable
from pathlib import Path

from kernel_kiln.errors import KilnError
from kernel_kiln.project.model import Project

_SWITCHES = {
    "DISABLE_KERNEL_MAPPING": "kernelize would keep each layer's own forward",
    "UNSTABLE_KERNELS_ALL_LATEST": "kernels from the Hub would ignore their versions and locks",
}


def key_of(project: Project) -> str:
    return project.repo_id or project.name


def read_overrides() -> dict[str, Path]:
    overrides = {}
    for entry in filter(None, os.environ.get("LOCAL_KERNELS", "").split(":")):
        key, equals, path = entry.partition("=")
        if not equals:
            raise KilnError(
                f"LOCAL_KERNELS has the entry {entry!r}; write REPO=PATH, with no ':' in the path"
            )
        overrides[key] = Path(path).absolute()
    return overrides


def complete_overrides(projects: Iterable[Project]) -> str:
    """Name each project's build, and make all paths outlast a change of directory."""
    overrides = {key_of(project): project.root / "build" for project in projects}
    overrides |= read_overrides()
    for path in overrides.values():
        if ":" in str(path):
            raise KilnError(f"LOCAL_KERNELS cannot take the ':' in {path}; rename the folder")
    return ":".join(f"{key}={path}" for key, path in overrides.items())


def check_switches() -> None:
    for name, effect in _SWITCHES.items():
        if os.environ.get(name, "").upper() not in ("", "0", "OFF", "NO", "FALSE"):
            raise KilnError(f"{name} is set, so {effect}; unset it")
