"""Tell a CMake folder that Kiln made from one that it did not, which only --force may use."""

import os
import re
from pathlib import Path

from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.util.state import STATE_FOLDER

# The CPU variant's folder, inside that of a CUDA build.
_NESTED = "cpu"
_MADE_BY_BUILDS = (
    rf"{STATE_FOLDER}|{_NESTED}|CMakeFiles|\.cmake|\.ninja_\w+.*|kiln_\w+\.so|\.+gitignore.*"
    r"|(CMakeCache\.txt|Makefile|build\.ninja|cmake_install\.cmake|compile_commands\.json)(\.tmp.*)?"
)


def is_ours(folder: Path) -> bool:
    return (folder / STATE_FOLDER).is_dir()


def is_our_link(link: Path) -> bool:
    """Whether it leads into one of the build folders that Kiln names itself."""
    return link.is_symlink() and str(link.readlink()).startswith("_cmake_build")


def foreign_entries(folder: Path) -> list[str]:
    names = {path.name for path in folder.iterdir()}
    foreign = [name for name in names if not re.fullmatch(_MADE_BY_BUILDS, name)]
    return sorted(foreign + [_NESTED] * (_NESTED in names and not is_ours(folder / _NESTED)))


def require_usable(folder: Path, root: Path) -> None:
    if is_ours(folder) or not os.path.lexists(folder):
        return
    if folder.is_symlink():
        fault = f"{folder} is a link to {folder.readlink()}; remove the link"
    elif folder.is_file() or (any(folder.iterdir()) and not _is_configured_for(folder, root)):
        fault = f"Kiln did not make {folder}; move it away"
    else:
        return
    raise KilnError(f"{fault}, or pass --force to build there")


def refuse_links_in(folder: Path) -> None:
    """Builds write and delete below these names, and make no link of any."""
    for path in folder.glob("*"):
        if path.is_symlink() and path.name != _NESTED and re.fullmatch(_MADE_BY_BUILDS, path.name):
            raise KilnError(f"{path} is a link, which a build would write through; remove it")


def _is_configured_for(folder: Path, root: Path) -> bool:
    """A `cmake -B` that met a fault in build.toml leaves only its cache."""
    cache = folder / "CMakeCache.txt"
    home = b"\nCMAKE_HOME_DIRECTORY:INTERNAL=" + bytes(root) + b"\n"
    return cache.is_file() and home in cache.read_bytes()
