"""Put a variant in `build/` atomically, unless its folder holds the same files already."""

import errno
import hashlib
import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from kernel_kiln.project.data import DataDigests, DataFile, sha256_of
from kernel_kiln.toolchain.torch import Torch
from kernel_kiln.util import KilnError, say, warn
from kernel_kiln.util.storage import discard
from kernel_kiln.variant import ownership
from kernel_kiln.variant.contents import Content, Variant, metadata_json
from kernel_kiln.variant.metadata import METADATA_FILE
from kernel_kiln.variant.names import outranks

# The loader skips folders whose names are not variant names.
STAGING = ".kiln-staging"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2
DigestOf = Callable[[Path], str | None]


def install(
    variant: Variant,
    build: Path,
    digest_of: DigestOf,
    check: Callable[[Path], None] | None = None,
    *,
    force: bool = False,
) -> bool:
    """Return whether anything had to change. `check` sees the variant first, and may refuse it."""
    target = build / variant.name
    if _is_written(variant, target, digest_of):
        _save_digests(variant)
        if check:
            check(target)
        # A build that was killed just after the swap left the old variant here.
        if (build / STAGING).exists():
            discard(build / STAGING)
        return False
    if not force:
        ownership.require_replaceable(target, variant.metadata["name"])

    def write(staged: Path) -> None:
        _write_variant(variant, staged, target)
        if check:
            check(staged)

    replace_folder(target, write)
    _save_digests(variant)
    return True


def replace_folder(target: Path, write: Callable[[Path], None]) -> None:
    """Replace `target` with what `write` puts in an empty folder. Hold the project's lock."""
    build = target.parent
    if os.path.lexists(build) and not build.is_dir():
        raise KilnError(f"{build} is not a folder; move it away", "foreign-files")
    staging = build / STAGING
    discard(staging)
    try:
        staged = staging / "new" / target.name
        staged.mkdir(parents=True)
        write(staged)
        if not os.path.lexists(target):
            staged.rename(target)
        elif not _exchange(staged, target):
            target.rename(staging / "old")
            staged.rename(target)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        fix = "free some space, and build again"
        raise KilnError(f"cannot write {target}: {error.strerror}; {fix}", "os-error") from error
    finally:
        if os.path.lexists(staging / "old") and not os.path.lexists(target):
            (staging / "old").rename(target)
        discard(staging)


def remove_variant(variant: Path) -> None:
    """Rename it first, so that an interruption cannot leave half a variant for the loader."""
    staging = variant.parent / STAGING
    discard(staging)
    shutil.rmtree(variant.rename(staging))


def remove_shadowing_variants(
    build: Path,
    name: str,
    backend: str,
    listed: Collection[str],
    torch: Torch | None = None,
    kept: Collection[str] = (),
) -> None:
    """The loader goes by names alone, so a leftover variant can be loaded in place of `name`."""
    for other in sorted(path for path in build.iterdir() if path.name not in kept):
        metadata = ownership.own_metadata(other)
        if outranks(other.name, name, backend, torch):
            reason = f"get_kernel would prefer to {name}"
        elif metadata and metadata["backend"]["type"] not in listed:
            reason = "is for a backend that build.toml no longer lists, or Kiln does not build"
        else:
            continue
        if ownership.is_development_build(other) and not ownership.foreign_files(other):
            remove_variant(other)
            say(f"removed the older build/{other.name}, which {reason}")
        else:
            warn(f"remove build/{other.name}, which {reason}", "shadowing-variant")


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders atomically, or return False where the file system cannot (NFS)."""
    import ctypes

    renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if renameat2 is None:
        return False
    if renameat2(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0:
        return True
    code = ctypes.get_errno()
    if code not in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
        raise OSError(code, os.strerror(code), str(second))
    return False


def _is_written(variant: Variant, target: Path, digest_of: DigestOf) -> bool:
    if set(ownership.files_in(target)) != {*variant.files, METADATA_FILE}:
        return False
    hashes = {}
    for name, content in variant.files.items():
        hashes[name] = _expected_hash(content, target / name, digest_of)
        digests = _data_digests(content)
        found = digests.of(target / name) if digests else digest_of(target / name)
        if found != hashes[name]:
            return False
    return digest_of(target / METADATA_FILE) == sha256_of(metadata_json(variant, hashes))


def _write_variant(variant: Variant, staged: Path, target: Path) -> None:
    """Fill `staged`, which will become `target`. The digest covers the bytes as written."""
    hashes = {}
    for name, content in variant.files.items():
        (staged / name).parent.mkdir(parents=True, exist_ok=True)
        hashes[name] = _write(content, staged / name, target / name)
        if digests := _data_digests(content):
            digests.remember_written(staged / name, target / name, hashes[name])
    (staged / METADATA_FILE).write_bytes(metadata_json(variant, hashes))


def _save_digests(variant: Variant) -> None:
    for digests in filter(None, {_data_digests(content) for content in variant.files.values()}):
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
