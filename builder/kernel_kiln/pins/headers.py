"""The header libraries that sections name in `depends`: fetching and checking them."""

import os
import re
import tempfile
from collections.abc import Iterable
from pathlib import Path

from kernel_kiln.pins.lockfile import OWN_PINS, PROJECT_LOCK, read_lock
from kernel_kiln.pins.pin import Pin, nar_sha256, normal_name
from kernel_kiln.project.model import HeaderLibrary, Project
from kernel_kiln.util import BuildState, KilnError, UserCache, say, storage


def header_folders(project: Project, names: Iterable[str], state: BuildState) -> list[str]:
    """Return the libraries' include folders, having fetched those that are not here yet."""
    folders = []
    for name in names:
        library = project.header_libraries.get(name)
        if library and library.path is not None:
            for include in library.include:
                folder = os.path.normpath(f"{library.path}/{include}")
                if not (project.root / folder).is_dir():
                    problem = f"header-library.{name}: there is no folder {folder!r}"
                    raise KilnError(problem, "bad-header-library")
                folders.append(folder)
        else:
            pin = _pin_for(project, name)
            tree = _checked_tree(name, pin, project.root, state)
            folders += [str(tree / folder) for folder in pin["folders"]]
    return folders


def pin_matches(pin: Pin, library: HeaderLibrary) -> bool:
    if pin.get("folders") != list(library.include):
        return False
    if library.package:
        version = library.package.partition("==")[2]
        is_same_version = _without_zeros(pin["version"]) == _without_zeros(version)
        return pin["name"] == normal_name(library.package) and is_same_version
    return (pin["name"], pin["version"]) == (library.git, library.commit)


def _without_zeros(version: str) -> str:
    return re.sub(r"(\.0)+$", "", version)


def _pin_for(project: Project, name: str) -> Pin:
    if name not in project.header_libraries:
        if pin := read_lock(OWN_PINS)["headers"].get(name):
            return pin
        raise KilnError(
            f"build.toml depends on {name}, which Kiln does not supply; depend on its headers "
            "under a name of your own, with a [header-library] table",
            "bad-header-library",
        )
    pin = read_lock(project.root / PROJECT_LOCK)["headers"].get(name)
    if not pin or not pin_matches(pin, project.header_libraries[name]):
        raise KilnError(
            f"{PROJECT_LOCK} does not pin header-library.{name} as build.toml has it, and Kiln "
            f"fetches nothing unpinned; run `kiln lock`, and add {PROJECT_LOCK} to git",
            "not-pinned",
        )
    return pin


def _checked_tree(name: str, pin: Pin, root: Path, state: BuildState) -> Path:
    # Nix leaves a link to the store here.
    tree = (UserCache().header_libraries / Path(pin["narSha256"]).name).resolve()
    if not tree.is_dir():
        _fetch(name, pin, root, tree)
    found = storage.memo(state.checked_headers / tree.name, _stats(tree), lambda: nar_sha256(tree))
    if found != pin["narSha256"]:
        raise KilnError(
            f"the headers of {name} in {tree} have changed; remove that folder to fetch them again",
            "hash-mismatch",
        )
    return tree


def _fetch(name: str, pin: Pin, root: Path, tree: Path) -> None:
    from kernel_kiln.pins.download import download, format_size

    size = f" ({format_size(pin['size'])})" if "size" in pin else ""
    say(f"fetching the headers of {name}{size}")
    tree.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=tree.parent, prefix=".fetch-") as scratch:
        fetched = download(pin, Path(scratch), read_lock(root / PROJECT_LOCK).get("mirrors"))
        try:
            fetched.rename(tree)
        except OSError:
            # Another build may have been quicker.
            if not tree.is_dir():
                raise


def _stats(tree: Path) -> list[tuple[str, int, int]]:
    stats = []
    for parent, _, names in os.walk(tree):
        for name in names:
            stat = os.lstat(f"{parent}/{name}")
            stats.append((f"{parent}/{name}", stat.st_size, stat.st_ctime_ns))
    return sorted(stats)
