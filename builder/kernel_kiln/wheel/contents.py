"""The files that a wheel takes from a variant. They are read only as the wheel is written."""

import base64
import json
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernel_kiln.project.data import BLOCK_SIZE, DataDigests, DataFile
from kernel_kiln.util.diagnostics import KilnError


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
            raise KilnError(
                f"{self.archive.filename} changed during the build; build again"
            ) from None


Content = bytes | DataFile | ZipMember


def variant_contents(variant: Path) -> tuple[dict[str, Any], dict[str, Content]]:
    """Return the metadata, and the files as its digest describes them. Hold the project's lock."""
    text = (variant / "metadata.json").read_bytes()
    metadata = json.loads(text)
    files: dict[str, Content] = {"metadata.json": text}
    unsaved = DataDigests(variant, total_size=0)
    for name, digest in metadata["digest"]["files"].items():
        path = variant / name
        files[name] = DataFile(path, path.stat().st_size, base64.b64decode(digest).hex(), unsaved)
    files = dict(sorted(files.items()))
    if metadata.get("build-layout") == "zip":
        name = f"{metadata['id']}.zip"
        # The metadata describes a layout and a digest that no longer hold.
        del files[name], files["metadata.json"]
        archive = zipfile.ZipFile(variant / name)
        for entry in archive.infolist():
            if not entry.is_dir():
                files[entry.filename] = ZipMember(archive, entry.filename, entry.file_size)
    return metadata, files
