"""The files that a wheel takes from a variant. They are read only as the wheel is written."""

import base64
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kernel_kiln.project.data import BLOCK_SIZE, DataDigests, DataFile
from kernel_kiln.util import KilnError
from kernel_kiln.variant.metadata import METADATA_FILE, Metadata, read_metadata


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


def read_payload(variant: Path) -> tuple[Metadata, dict[str, WheelEntry]]:
    """Return the metadata, and the files as its digest describes them. Hold the project's lock."""
    files: dict[str, WheelEntry] = {METADATA_FILE: (variant / METADATA_FILE).read_bytes()}
    metadata = read_metadata(variant)
    assert metadata is not None
    unsaved = DataDigests(variant, total_size=0)
    for name, digest in metadata["digest"]["files"].items():
        path = variant / name
        files[name] = DataFile(path, path.stat().st_size, base64.b64decode(digest).hex(), unsaved)
    files = dict(sorted(files.items()))
    if metadata.get("build-layout") == "zip":
        name = f"{metadata['id']}.zip"
        # The metadata describes the zip layout, and the wheel holds the files unpacked.
        del files[name], files[METADATA_FILE]
        archive = zipfile.ZipFile(variant / name)
        for entry in archive.infolist():
            if not entry.is_dir():
                files[entry.filename] = ZipMember(archive, entry.filename, entry.file_size)
    return metadata, files
