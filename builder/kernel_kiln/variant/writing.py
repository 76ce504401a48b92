"""Write a variant's files, and tell whether a folder holds them already."""

import hashlib
import shutil
from collections.abc import Callable
from pathlib import Path

from kernel_kiln.project.data import DataDigests, DataFile, sha256_of
from kernel_kiln.variant.contents import Content, Variant, metadata_json
from kernel_kiln.variant.ownership import files_in

DigestOf = Callable[[Path], str | None]


def is_written(variant: Variant, target: Path, digest_of: DigestOf) -> bool:
    if set(files_in(target)) != {*variant.files, "metadata.json"}:
        return False
    hashes = {}
    for name, content in variant.files.items():
        hashes[name] = _expected_hash(content, target / name, digest_of)
        digests = _data_digests(content)
        if (digests.of if digests else digest_of)(target / name) != hashes[name]:
            return False
    return digest_of(target / "metadata.json") == sha256_of(metadata_json(variant, hashes))


def write_variant(variant: Variant, staged: Path, target: Path) -> None:
    """Fill `staged`, which will become `target`. The digest is of the very bytes written."""
    hashes = {}
    for name, content in variant.files.items():
        (staged / name).parent.mkdir(parents=True, exist_ok=True)
        hashes[name] = _write(content, staged / name, target / name)
        if digests := _data_digests(content):
            digests.remember_written(staged / name, target / name, hashes[name])
    (staged / "metadata.json").write_bytes(metadata_json(variant, hashes))


def save_digests(variant: Variant) -> None:
    for digests in filter(None, set(map(_data_digests, variant.files.values()))):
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
    else:
        with path.open("wb") as stream:
            content.write(stream)
    with path.open("rb") as written:
        sha256 = hashlib.file_digest(written, "sha256").hexdigest()
    if not isinstance(content, Path) and content.digests:
        content.digests.remember(_archive_key(final_place), content.fingerprint, sha256)
    return sha256


def _expected_hash(content: Content, place: Path, digest_of: DigestOf) -> str:
    if isinstance(content, bytes | DataFile):
        return sha256_of(content)
    if isinstance(content, Path):
        return digest_of(content) or ""
    digests = content.digests
    if digests and (known := digests.recall(_archive_key(place), content.fingerprint)):
        return known
    import tempfile

    # Only writing an archive gives its hash. /tmp may be memory, so this goes to `build/`.
    with tempfile.TemporaryFile(dir=place.parents[1]) as scratch:
        content.write(scratch)
        scratch.seek(0)
        sha256 = hashlib.file_digest(scratch, "sha256").hexdigest()
    if digests:
        digests.remember(_archive_key(place), content.fingerprint, sha256)
    return sha256


def _archive_key(place: Path) -> str:
    return f"the archive of {place.parent}"
