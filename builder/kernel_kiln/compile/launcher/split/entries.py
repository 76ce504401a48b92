"""A few files as one entry of a cache."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from kernel_kiln.util import storage


def write_entry(path: Path, files: Mapping[str, bytes], *, compressed: bool) -> None:
    """An archive, for its checksums. Without it, the next build only takes longer."""
    archive, method = io.BytesIO(), zipfile.ZIP_DEFLATED if compressed else zipfile.ZIP_STORED
    with zipfile.ZipFile(archive, "w", method, compresslevel=1) as entry:
        for name, content in files.items():
            entry.writestr(name, content)
    with suppress(OSError):
        storage.write_atomically(path, archive.getvalue())


def read_entry(path: Path) -> dict[str, bytes]:
    """Empty if it is missing or damaged."""
    with suppress(OSError, zipfile.BadZipFile, zlib.error), zipfile.ZipFile(path) as entry:
        return {name: entry.read(name) for name in entry.namelist()}
    return {}
