"""The zip layout: a release's package as one archive, beside its libraries."""

import io
import zipfile
from collections.abc import Mapping
from pathlib import Path


def zipped(files: Mapping[str, bytes | Path], variant_id: str) -> dict[str, bytes | Path]:
    """Nothing is compressed or dated, so that the bytes depend on no zlib and no clock."""
    beside: dict[str, bytes | Path] = {}
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in sorted(files.items()):
            if isinstance(content, Path):
                beside[name] = content
            else:
                archive.writestr(zipfile.ZipInfo(name), content)
    return {**beside, f"{variant_id}.zip": buffer.getvalue()}
