"""Tell a CMake folder that Kiln made from one that it did not, which only --force may use."""

import os
import re
from pathlib import Path

from kernel_kiln.util import STATE_FOLDER, BuildState, KilnError, storage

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
    if _NESTED in names and not is_ours(folder / _NESTED):
        foreign.append(_NESTED)
    return sorted(foreign)


def require_usable(folder: Path, root: Path) -> None:
    if is_ours(folder) or not os.path.lexists(folder):
        return
    if folder.is_symlink():
        problem = f"{folder} is a link to {folder.readlink()}; remove the link"
    elif folder.is_file() or (any(folder.iterdir()) and not _is_configured_for(folder, root)):
        problem = f"Kiln did not make {folder}; move it away"
    else:
        return
    raise KilnError(f"{problem}, or pass --force to build there", "foreign-files")


def refuse_links_in(folder: Path) -> None:
    """Builds write and delete below these names, and make no link of any."""
    for path in folder.glob("*"):
        if path.is_symlink() and path.name != _NESTED and re.fullmatch(_MADE_BY_BUILDS, path.name):
            problem = f"{path} is a link, which a build would write through; remove it"
            raise KilnError(problem, "foreign-files")


def _is_configured_for(folder: Path, root: Path) -> bool:
    """A `cmake -B` that met an error in build.toml leaves only its cache."""
    cache = folder / "CMakeCache.txt"
    home = b"\nCMAKE_HOME_DIRECTORY:INTERNAL=" + bytes(root) + b"\n"
    return cache.is_file() and home in cache.read_bytes()


def refuse_copy_of(folder: Path) -> None:
    """A copied build folder still holds the original's paths, and would build the original."""
    # Ninja's commands change to the original folder first; Make's stay in the copy.
    for started_in in (Path.cwd(), Path(os.environ.get("OLDPWD", folder))):
        configured = storage.load(BuildState(started_in).configured)
        if configured and started_in.resolve() != folder and str(folder) in configured["cached"][0]:
            problem = f"{started_in} is a copy of {folder}"
            fix = "run `python setup.py build_kernel`, or `cmake --fresh`, in the copied project"
            raise KilnError(f"{problem}; {fix}", "build-folder")
