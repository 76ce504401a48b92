"""Put a variant in `build/` atomically."""

import errno
import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from kernel_kiln.toolchain.torch import Torch
from kernel_kiln.util import KilnError, say, warn
from kernel_kiln.util.storage import discard
from kernel_kiln.variant import ownership
from kernel_kiln.variant.contents import Variant
from kernel_kiln.variant.names import outranks
from kernel_kiln.variant.writing import DigestOf, is_written, save_digests, write_variant

# The loader skips folders whose names are not variant names.
STAGING = ".kiln-staging"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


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
    if is_written(variant, target, digest_of):
        save_digests(variant)
        if check:
            check(target)
        # A build that was killed just after the swap left the old variant here.
        if (build / STAGING).exists():
            discard(build / STAGING)
        return False
    if not force:
        ownership.require_replaceable(target, variant.metadata["name"])

    def write(staged: Path) -> None:
        write_variant(variant, staged, target)
        if check:
            check(staged)

    replace_folder(target, write)
    save_digests(variant)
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
