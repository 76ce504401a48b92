"""`kiln hash`: make the digest in a variant's metadata match its files."""

import json
import stat
from pathlib import Path
from typing import Any

from kernel_kiln.audit.metadata import read_metadata
from kernel_kiln.audit.variant_files import files_of, hashes_of
from kernel_kiln.util import storage
from kernel_kiln.util.console import some_of, warn
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.variant.sources import differences


def rehash(variants: list[Path]) -> list[Path]:
    """Return the variants whose metadata changed. If one is refused, none changes."""
    changed = {}
    for variant, metadata in read_metadata(variants).items():
        digest = {"algorithm": "sha256", "files": _hashes(variant)}
        if metadata.get("digest") != digest:
            _require_changeable(variant, metadata, digest["files"])
            changed[variant] = {**metadata, "digest": digest}
    for variant, metadata in changed.items():
        content = json.dumps(metadata, indent=2).encode() + b"\n"
        storage.write_atomically(variant / "metadata.json", content)
        if (signature := variant / "metadata.json.sigstore").exists():
            warn(f"{signature} signs the old metadata; sign it again")
    return list(changed)


def _hashes(variant: Path) -> dict[str, str]:
    for path in variant.rglob("*"):
        if not path.exists():
            raise KilnError(f"{path} links to nothing, so the variant cannot load; remove it")
    return hashes_of(files_of(variant), "sha256")


def _require_changeable(variant: Path, metadata: dict[str, Any], hashes: Any) -> None:
    # Tests and uploads trust Kiln's record of the sources, and the digest ties the files to it.
    if "kiln" in metadata:
        changes = list(differences((metadata.get("digest") or {}).get("files", {}), hashes))
        raise KilnError(
            f"{variant} was altered after Kiln built it ({some_of(changes) or 'its digest'}), and "
            "a new digest would hide that; edit the sources, and build again"
        )
    # The mode tells, where `os.access` would let root write into the Nix store.
    if not variant.stat().st_mode & stat.S_IWUSR:
        raise KilnError(
            f"{variant} is read-only; copy it with `cp -rL --no-preserve=mode`, and hash the copy"
        )
