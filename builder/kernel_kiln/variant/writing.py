"""Write a variant's files, or check that a folder already holds them."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from kernel_kiln.project.data import DataDigests, DataFile, sha256_of
from kernel_kiln.variant.contents import Content, Variant, metadata_json
from kernel_kiln.variant.metadata import METADATA_FILE
from kernel_kiln.variant.ownership import files_in

DigestOf = Callable[[Path], str | None]


def is_written(variant: Variant, target: Path, digest_of: DigestOf) -> bool:
    if set(files_in(target)) != {*variant.files, METADATA_FILE}:
        return False
    hashes = {}
    for name, content in variant.files.items():
        hashes[name] = _expected_hash(content, target / name, digest_of)
        digests = _data_digests(content)
        found = digests.of(target / name) if digests else digest_of(target / name)
        if found != hashes[name]:
            return False
    return digest_of(target / METADATA_FILE) == sha256_of(metadata_json(variant, hashes))


def write_variant(variant: Variant, staged: Path, target: Path) -> None:
    """Fill `staged`, which will become `target`. The digest covers the bytes as written."""
    hashes = {}
    for name, content in variant.files.items():
        (staged / name).parent.mkdir(parents=True, exist_ok=True)
        hashes[name] = _write(content, staged / name, target / name)
        if digests := _data_digests(content):
            digests.remember_written(staged / name, target / name, hashes[name])
    (staged / METADATA_FILE).write_bytes(metadata_json(variant, hashes))


def save_digests(variant: Variant) -> None:
    for digests in set(map(_data_digests, variant.files.values())):
        if digests:
            digests.save()


def _data_digests(content: Content) -> DataDigests | None:
    return None if isinstance(content, bytes | Path) else content.digests


def _write(content: Content, path: Path, final_place: Path) -> str:
    """Return the SHA-256."""
    if isinstance(content, bytes):
        path.write_bytes(content)
        return sha256_of(content)
    if isinstance(content, DataFile):
        with path.open("wb") as stream:
            stream.writelines(content.blocks())
        return content.sha256
    if isinstance(content, Path):
        shutil.copy(content, path)
        with path.open("rb") as copy:
            return hashlib.file_digest(copy, "sha256").hexdigest()
    with path.open("w+b") as archive:
        return content.write_and_hash(archive, final_place)


def _expected_hash(content: Content, place: Path, digest_of: DigestOf) -> str:
    if isinstance(content, bytes | DataFile):
        return sha256_of(content)
    if isinstance(content, Path):
        return digest_of(content) or ""
    if known := content.known_hash(place):
        return known
    import tempfile

    # Only writing an archive gives its hash. /tmp may be memory, so this goes to `build/`.
    with tempfile.TemporaryFile(dir=place.parents[1]) as scratch:
        return content.write_and_hash(scratch, place)
