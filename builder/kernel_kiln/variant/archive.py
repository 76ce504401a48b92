"""The zip layout: a release's package as one archive, beside its libraries."""

import io
import re
import stat
import zipfile
from collections.abc import Mapping
from pathlib import Path

from kernel_kiln.errors import KilnError

LIBRARY = re.compile(r"\.(so(\.\d+)*|pyd|dylib|dll)$")
_UNIX = 3


def zipped(files: Mapping[str, bytes | Path], variant_id: str) -> dict[str, bytes | Path]:
    """Return the variant's files: `<id>.zip`, and what cannot be used from inside it.

    The loader searches both places only for the package's direct children. So a library deeper
    down keeps its whole top folder beside the archive, where that folder's modules find it.
    """
    libraries = set(filter(LIBRARY.search, files))
    tops = {name.partition("/")[0] for name in libraries}
    beside = {name: files[name] for name in files if name.partition("/")[0] in tops}
    inside = {name: files[name] for name in files.keys() - libraries}
    try:
        return {**beside, f"{variant_id}.zip": _archive(inside)}
    except zipfile.LargeZipFile:
        fault = "is over 2 GiB or has over 65,535 files and folders"
    except UnicodeEncodeError as error:
        fault = f"has the file name {error.object!r}, which is not UTF-8"
    raise KilnError(f'the package {fault}; change that, or set build-layout = "files"')


def _archive(files: Mapping[str, bytes | Path]) -> bytes:
    """Nothing is compressed or dated, so that the bytes depend on no zlib and no clock."""
    # Python finds a namespace package only by its folder's own entry.
    folders = {name[: slash.end()] for name in files for slash in re.finditer("/", name)}
    buffer = io.BytesIO()
    # Python before 3.13 cannot import from a Zip64 archive.
    with zipfile.ZipFile(buffer, "w", allowZip64=False) as archive:
        for name in sorted({*files, *folders}):
            entry, content = zipfile.ZipInfo(name), files.get(name, b"")
            mode = stat.S_IFDIR | 0o755 if name in folders else stat.S_IFREG | 0o644
            entry.create_system, entry.external_attr = _UNIX, mode << 16
            archive.writestr(entry, content if isinstance(content, bytes) else content.read_bytes())
    return buffer.getvalue()
