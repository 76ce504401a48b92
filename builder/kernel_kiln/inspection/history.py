"""Keep the libraries of a build folder's last two CUDA builds, so that they can be compared."""

import shutil
from contextlib import suppress
from pathlib import Path

from kernel_kiln.util import BuildState, storage


def keep_build(state: BuildState, variant_id: str, library: Path) -> None:
    """The caller holds the project's lock. If the disk is full, the build goes on without it."""
    folder = state.last_builds
    known = storage.load(folder / "order.json") or []
    if known[:1] == [variant_id]:
        return
    order = [variant_id, *known[:1]]
    with suppress(OSError):
        folder.mkdir(exist_ok=True)
        for path in folder.glob("*.so"):
            if path.stem not in order:
                path.unlink()
        # Not a hard link: that alters the library's change time, so the next build would hash it.
        shutil.copyfile(library, folder / "partial.so").replace(folder / f"{variant_id}.so")
        storage.save(folder / "order.json", order)


def build_before(state: BuildState, variant_id: str) -> Path | None:
    """The library of the last build with another id. Its stem is that id."""
    folder = state.last_builds
    others = [name for name in storage.load(folder / "order.json") or [] if name != variant_id]
    if others and (library := folder / f"{others[0]}.so").is_file():
        return library
    return None
