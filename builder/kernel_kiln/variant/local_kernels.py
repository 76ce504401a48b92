"""`LOCAL_KERNELS`, read and written as `kernels` reads it."""

from collections.abc import Mapping
from pathlib import Path

from kernel_kiln.project.model import Project
from kernel_kiln.util import KilnError


def key_of(project: Project) -> str:
    return project.repo_id or project.name


def read_overrides(environment: Mapping[str, str]) -> dict[str, Path]:
    """The paths are absolute, so that they stay valid if a test changes directory."""
    overrides = {}
    for entry in filter(None, environment.get("LOCAL_KERNELS", "").split(":")):
        key, equals, path = entry.partition("=")
        if not equals:
            fix = "write REPO=PATH, with no ':' in the path"
            raise KilnError(f"LOCAL_KERNELS has the entry {entry!r}; {fix}", "bad-setting")
        overrides[key] = Path(path).absolute()
    return overrides


def join_overrides(overrides: Mapping[str, Path]) -> str:
    for path in overrides.values():
        if ":" in str(path):
            raise KilnError(f"LOCAL_KERNELS forbids the ':' in {path}; rename it", "bad-setting")
    return ":".join(f"{key}={path}" for key, path in overrides.items())
