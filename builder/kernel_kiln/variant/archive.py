"""The zip layout: a release's package as one archive, beside its libraries."""

import hashlib
import re
import stat
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from io import BufferedRandom
from pathlib import Path
from typing import IO

from kernel_kiln.project.data import DataDigests, DataFile, sha256_of
from kernel_kiln.util import KilnError, storage

LIBRARY = re.compile(r"\.(so(\.\d+)*|pyd|dylib|dll)$")
_UNIX = 3


@dataclass(frozen=True)
class Archive:
    """The files of a zip archive that has not been written yet."""

    files: Mapping[str, bytes | DataFile]

    @property
    def fingerprint(self) -> str:
        """Archives with the same fingerprint have the same bytes."""
        return storage.fingerprint({name: sha256_of(data) for name, data in self.files.items()})

    @property
    def digests(self) -> DataDigests | None:
        """Where its hash can be remembered. Without data files, it is quick to make again."""
        data_files = (data for data in self.files.values() if isinstance(data, DataFile))
        return next((data.digests for data in data_files), None)

    def known_hash(self, place: Path) -> str | None:
        """The SHA-256 that an equal archive had when it was last written for `place`."""
        return self.digests.recall(_digest_key(place), self.fingerprint) if self.digests else None

    def write_and_hash(self, stream: BufferedRandom, place: Path) -> str:
        self.write(stream)
        stream.seek(0)
        sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
        if digests := self.digests:
            digests.remember(_digest_key(place), self.fingerprint, sha256)
        return sha256

    def write(self, stream: IO[bytes]) -> None:
        try:
            return _write(self.files, stream)
        except zipfile.LargeZipFile:
            problem = "is over 2 GiB or has over 65,535 files and folders"
        except UnicodeEncodeError as error:
            problem = f"has the file name {error.object!r}, which is not UTF-8"
        fix = 'change that, or set build-layout = "files"'
        raise KilnError(f"the package {problem}; {fix}", "cannot-package")


def zipped(
    files: Mapping[str, bytes | Path | DataFile], variant_id: str
) -> dict[str, bytes | Path | DataFile | Archive]:
    """Return the variant's files: `<id>.zip`, and what cannot be used from inside it.

    The loader searches both places only for the package's direct children. So a library deeper
    down keeps its whole top folder beside the archive, where that folder's modules find it.
    """
    top_folders = {name.partition("/")[0] for name in files if LIBRARY.search(name)}
    beside, inside = {}, {}
    for name, content in files.items():
        if name.partition("/")[0] in top_folders:
            beside[name] = content
        if not LIBRARY.search(name) and not isinstance(content, Path):
            inside[name] = content
    return {**beside, f"{variant_id}.zip": Archive(inside)}


def _digest_key(place: Path) -> str:
    return f"the archive of {place.parent}"


def _write(files: Mapping[str, bytes | DataFile], stream: IO[bytes]) -> None:
    """No compression and no timestamps, so that the bytes do not depend on zlib or the clock."""
    # Python finds a namespace package only by its folder's own entry.
    folders = {name[: slash.end()] for name in files for slash in re.finditer("/", name)}
    # Python before 3.13 cannot import from a Zip64 archive.
    with zipfile.ZipFile(stream, "w", allowZip64=False) as archive:
        for name in sorted({*files, *folders}):
            entry, content = zipfile.ZipInfo(name), files.get(name, b"")
            mode = stat.S_IFDIR | 0o755 if name in folders else stat.S_IFREG | 0o644
            entry.create_system, entry.external_attr = _UNIX, mode << 16
            if isinstance(content, bytes):
                archive.writestr(entry, content)
                continue
            entry.file_size = content.size
            with archive.open(entry, "w") as member:
                member.writelines(content.blocks())
