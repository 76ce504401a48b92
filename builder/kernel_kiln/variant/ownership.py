"""Tell what Kiln put in `build/` from what it did not, which only --force may replace."""

import os
from pathlib import Path
from typing import Any

from kernel_kiln.util import storage
from kernel_kiln.util.console import some_of
from kernel_kiln.util.diagnostics import KilnError


def own_metadata(variant: Path) -> dict[str, Any] | None:
    """None unless Kiln made this folder. It makes no links."""
    metadata = storage.load(variant / "metadata.json")
    is_ours = isinstance(metadata, dict) and isinstance(metadata.get("kiln"), dict)
    return metadata if is_ours and not variant.is_symlink() else None


def files_in(folder: Path) -> list[str]:
    """All files and links, but for the bytecode that importing leaves."""
    found = []
    for parent, folders, names in os.walk(folder):
        if Path(parent).name == "__pycache__":
            names = [name for name in names if ".pyc" not in name]
        links = [name for name in folders if Path(parent, name).is_symlink()]
        found += [os.path.relpath(Path(parent, name), folder) for name in (*names, *links)]
    return found


def foreign_files(variant: Path) -> list[str]:
    """Kiln's metadata lists every file that Kiln wrote."""
    match own_metadata(variant):
        case {"digest": {"files": dict(listed)}}:
            return sorted(set(files_in(variant)) - {"metadata.json", *listed})
    return sorted(files_in(variant))


def require_replaceable(target: Path, kernel_name: str) -> None:
    build = target.parent
    # Once forced, the linked folder holds this kernel's variants, and so is Kiln's own.
    if build.is_symlink() and not any(
        (own_metadata(variant) or {}).get("name") == kernel_name for variant in build.glob("*")
    ):
        raise KilnError(
            f"{build} is a link to {build.readlink()}; remove the link, "
            "or pass --force to put the variants there"
        )
    if target.is_symlink() or target.is_file():
        fault = f"Kiln did not make {target}"
    elif foreign := foreign_files(target):
        fault = f"Kiln did not make {some_of(foreign)} in {target}"
    else:
        return
    raise KilnError(f"{fault}; move that away, or pass --force to lose it")
