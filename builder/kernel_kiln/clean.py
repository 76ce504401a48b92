"""Remove what Kiln's builds left in a project and in the cache, and nothing else."""

import shutil
from pathlib import Path

from kernel_kiln.compile.caches import shared_entries_of
from kernel_kiln.compile.cmake.ownership import foreign_entries, is_our_link, is_ours
from kernel_kiln.compile.preparation import stop_preparing
from kernel_kiln.jit.cache import Cache
from kernel_kiln.project.build_lock import locked
from kernel_kiln.util import STATE_FOLDER, BuildState, KilnError, UserCache, some_of, warn
from kernel_kiln.util.storage import discard
from kernel_kiln.variant.install import STAGING, remove_variant
from kernel_kiln.variant.ownership import foreign_files, is_development_build


def clean(root: Path, *, force: bool = False) -> list[Path]:
    """Return what was removed. Releases in `build/` stay: they may be the only copies."""
    if not (root / "build.toml").is_file():
        problem = f"there is no build.toml in {root.resolve()}"
        fix = "name a kernel's folder, or pass --extensions for what `load_inline` keeps"
        raise KilnError(f"{problem}; {fix}", "no-project")

    def may_remove(path: Path, foreign: list[str]) -> bool:
        links = [each for each in (path, path.parent) if each != root and each.is_symlink()]
        if force or not (links or foreign):
            return True
        why = f"{links[0]} is a link" if links else f"Kiln did not make {some_of(foreign)} in it"
        warn(f"kept {path}, since {why}; --force removes it", "foreign-files")
        return False

    removed = []
    with locked(root):
        for folder in filter(is_ours, sorted(root.glob("_cmake_build*"))):
            if may_remove(folder, foreign_entries(folder)):
                for path in (folder, folder / "cpu"):
                    stop_preparing(path)
                removed += _remove_shared_entries(folder)
                _remove_cmake_folder(folder)
                removed.append(folder)
        for variant in filter(is_development_build, sorted(root.glob("build/*"))):
            if may_remove(variant, foreign_files(variant)):
                remove_variant(variant)
                removed.append(variant)
        if (root / "build").is_dir() and not (root / "build").is_symlink():
            discard(root / "build" / STAGING)
        link = root / "compile_commands.json"
        if is_our_link(link) and not link.exists():
            link.unlink()
            removed.append(link)
    return sorted(removed)


def clean_extensions() -> list[Path]:
    """Remove what `load` and `load_inline` keep in the user's cache, and return it."""
    cache = Cache(UserCache().extensions)
    shared = {path for state in cache.states() for path in shared_entries_of(state)}
    removed = cache.clear()
    for entry in shared:
        discard(entry)
    return sorted([*removed, *shared])


def _remove_shared_entries(folder: Path) -> list[Path]:
    """Those of the user's cache that this folder's builds made or used."""
    entries = {e for path in (folder, folder / "cpu") for e in shared_entries_of(BuildState(path))}
    for entry in entries:
        discard(entry)
    return list(entries)


def _remove_cmake_folder(folder: Path) -> None:
    if folder.is_symlink():
        folder.unlink()
        return
    # The state goes last: after an interruption, it shows that the rest is Kiln's.
    for path in folder.iterdir():
        if path.name != STATE_FOLDER:
            discard(path)
    shutil.rmtree(folder)
