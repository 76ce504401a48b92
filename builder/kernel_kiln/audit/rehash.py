"""`kiln hash`: make the digest in a variant's metadata match its files."""

import json
import stat
from pathlib import Path

from kernel_kiln.audit.metadata import require_valid_metadata
from kernel_kiln.audit.variant_files import files_of, hashes_of
from kernel_kiln.util import KilnError, some_of, storage, warn
from kernel_kiln.variant.metadata import METADATA_FILE, Metadata
from kernel_kiln.variant.sources import differences


def rehash(variants: list[Path]) -> list[Path]:
    """Return the variants whose metadata changed. If one is refused, none changes."""
    changed = {}
    for variant, metadata in require_valid_metadata(variants).items():
        if link := next((path for path in variant.rglob("*") if not path.exists()), None):
            raise KilnError(f"{link} is a broken link, so loading fails; remove it", "cannot-hash")
        hashes = hashes_of(files_of(variant), "sha256")
        digest = {"algorithm": "sha256", "files": hashes}
        if metadata.get("digest") != digest:
            _require_changeable(variant, metadata, hashes)
            changed[variant] = {**metadata, "digest": digest}
    for variant, updated in changed.items():
        content = json.dumps(updated, indent=2).encode() + b"\n"
        storage.write_atomically(variant / METADATA_FILE, content)
        if (signature := variant / f"{METADATA_FILE}.sigstore").exists():
            warn(f"{signature} signs the old metadata; sign it again", "stale-signature")
    return list(changed)


def _require_changeable(variant: Path, metadata: Metadata, hashes: dict[str, str]) -> None:
    # Tests and uploads trust Kiln's record of the sources, and the digest ties the files to it.
    if "kiln" in metadata:
        digest = metadata.get("digest")
        changes = list(differences(digest["files"] if digest else {}, hashes))
        raise KilnError(
            f"{variant} was altered after Kiln built it ({some_of(changes) or 'its digest'}), and "
            "a new digest would hide that; edit the sources, and build again",
            "altered-variant",
        )
    # Go by the mode, since `os.access` would let root write into the Nix store.
    if not variant.stat().st_mode & stat.S_IWUSR:
        hint = "copy it with `cp -rL --no-preserve=mode`, and hash the copy"
        raise KilnError(f"{variant} is read-only; {hint}", "cannot-hash")
