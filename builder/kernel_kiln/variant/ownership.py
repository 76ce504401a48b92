"""Which files in `build/` are Kiln's own. Only --force may replace the others."""

import os
from pathlib import Path

from kernel_kiln.util import KilnError, some_of
from kernel_kiln.variant.metadata import METADATA_FILE, Metadata, read_metadata


def own_metadata(variant: Path) -> Metadata:
    """Empty unless Kiln made this folder. Kiln never makes a variant as a link."""
    metadata = read_metadata(variant) or {}
    return metadata if isinstance(metadata.get("kiln"), dict) and not variant.is_symlink() else {}


def is_development_build(variant: Path) -> bool:
    metadata = own_metadata(variant)
    return bool(metadata) and metadata["kiln"].get("release") is False


def files_in(folder: Path) -> list[str]:
    """All files and links, except the bytecode that Python writes on import."""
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
            return sorted(set(files_in(variant)) - {METADATA_FILE, *listed})
    return sorted(files_in(variant))


def require_replaceable(target: Path, kernel_name: str) -> None:
    build, fix = target.parent, "move that away, or pass --force to replace it"
    # After one build with --force, the linked folder holds this kernel, and so counts as Kiln's.
    names = (own_metadata(variant).get("name") for variant in build.glob("*"))
    if build.is_symlink() and kernel_name not in names:
        fix = "remove the link, or pass --force to put the variants there"
        raise KilnError(f"{build} is a link to {build.readlink()}; {fix}", "foreign-files")
    if target.is_symlink() or target.is_file():
        raise KilnError(f"Kiln did not make {target}; {fix}", "foreign-files")
    if foreign := foreign_files(target):
        raise KilnError(f"Kiln did not make {some_of(foreign)} in {target}; {fix}", "foreign-files")
