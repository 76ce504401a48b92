"""Write a wheel straight from its variants. There is no staging folder to hold stale files."""

import base64
import csv
import hashlib
import io
import os
import stat
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from kernel_kiln import __version__
from kernel_kiln.project.data import BLOCK_SIZE, DataFile
from kernel_kiln.util import KilnError, storage


@dataclass(frozen=True)
class ZipMember:
    # It stays open, so another build cannot put other files in its place.
    archive: zipfile.ZipFile
    name: str
    size: int

    def blocks(self) -> Iterator[bytes]:
        try:
            with self.archive.open(self.name) as stream:
                while block := stream.read(BLOCK_SIZE):
                    yield block
        except (zipfile.BadZipFile, EOFError):
            problem = f"{self.archive.filename} changed during the build"
            raise KilnError(f"{problem}; build again", "files-changed") from None


WheelEntry = bytes | DataFile | ZipMember


@dataclass(frozen=True)
class Wheel:
    """A wheel that has not been written yet. The variant's files are read only then."""

    # The name and the version, as file names have them.
    stem: str
    tag: str
    contents: Mapping[str, WheelEntry]
    # The files of `.dist-info` that describe the package.
    description: Mapping[str, bytes]

    @property
    def dist_info(self) -> dict[str, bytes]:
        about = f"Wheel-Version: 1.0\nGenerator: kiln {__version__}\n"
        about += f"Root-Is-Purelib: {str(self.tag.endswith('-any')).lower()}\nTag: {self.tag}\n"
        return {**self.description, "WHEEL": about.encode()}

    def write_dist_info(self, folder: Path) -> None:
        for name, content in self.dist_info.items():
            storage.write_atomically(folder / f"{self.stem}.dist-info" / name, content)

    def write(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        wheel = folder / f"{self.stem}-{self.tag}.whl"
        partial = wheel.with_name(f".{wheel.name}.{os.getpid()}")
        try:
            with zipfile.ZipFile(partial, "w") as archive:
                self._fill(archive)
            partial.replace(wheel)
        finally:
            partial.unlink(missing_ok=True)
        return wheel

    def _fill(self, archive: zipfile.ZipFile) -> None:
        info = f"{self.stem}.dist-info"
        dist_info = {f"{info}/{name}": content for name, content in self.dist_info.items()}
        record = io.StringIO()
        rows = csv.writer(record, lineterminator="\n")
        for name, content in {**self.contents, **dist_info}.items():
            rows.writerow(_add(archive, name, content))
        rows.writerow((f"{info}/RECORD", "", ""))
        _add(archive, f"{info}/RECORD", record.getvalue().encode())


def blocks_of(content: WheelEntry) -> Iterable[bytes]:
    return [content] if isinstance(content, bytes) else content.blocks()


def content_of(content: WheelEntry) -> bytes:
    return b"".join(blocks_of(content))


def _add(archive: zipfile.ZipFile, name: str, content: WheelEntry) -> tuple[str, str, int]:
    """Return the file's row of RECORD."""
    entry, hashed = zipfile.ZipInfo(name), hashlib.sha256()
    entry.external_attr = (stat.S_IFREG | 0o644) << 16
    entry.compress_type = zipfile.ZIP_DEFLATED
    # This tells zipfile whether the entry needs Zip64.
    entry.file_size = len(content) if isinstance(content, bytes) else content.size
    with archive.open(entry, "w") as member:
        for block in blocks_of(content):
            hashed.update(block)
            member.write(block)
    digest = base64.urlsafe_b64encode(hashed.digest()).decode().rstrip("=")
    return name, f"sha256={digest}", entry.file_size
