"""Keep the libraries of a build folder's last two CUDA builds, so that they can be compared."""

import shutil
from contextlib import suppress
from pathlib import Path

from kernel_kiln.util import storage

_FOLDER = "last-builds"


def keep_build(state: Path, variant_id: str, library: Path) -> None:
    """Hold the project's lock. A build must not fail for want of room for this copy."""
    folder = state / _FOLDER
    known = storage.load(folder / "order.json") or []
    if known[:1] == [variant_id]:
        return
    order = [variant_id, *known[:1]]
    with suppress(OSError):
        folder.mkdir(exist_ok=True)
        for path in folder.glob("*.so"):
            if path.stem not in order:
                path.unlink()
        # Not a hard link: that would date the library anew, and the next build would hash it.
        shutil.copyfile(library, folder / "partial.so").replace(folder / f"{variant_id}.so")
        storage.save(folder / "order.json", order)


def build_before(state: Path, variant_id: str) -> Path | None:
    """The library of the last build with another id. Its stem is that id."""
    folder = state / _FOLDER
    others = [name for name in storage.load(folder / "order.json") or [] if name != variant_id]
    return next((path for name in others[:1] if (path := folder / f"{name}.so").is_file()), None)
