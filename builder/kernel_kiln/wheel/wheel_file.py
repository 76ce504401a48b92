"""Write a wheel straight from its variant. There is no staging folder to hold stale files."""

import base64
import csv
import hashlib
import io
import keyword
import os
import stat
import sys
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from kernel_kiln import __version__
from kernel_kiln.project.build_lock import locked
from kernel_kiln.project.reader import read_project
from kernel_kiln.settings import Settings
from kernel_kiln.util import KilnError, storage
from kernel_kiln.wheel.backend_choice import build_variant
from kernel_kiln.wheel.dist_info import core_metadata, tag, version
from kernel_kiln.wheel.editable import editable_module
from kernel_kiln.wheel.payload import WheelEntry, read_payload

LICENSE_FILES = ("LICEN[CS]E*", "COPYING*", "NOTICE*")


@dataclass(frozen=True)
class Wheel:
    """The files of a wheel that has not been written yet."""

    # The name and the version, as file names have them.
    stem: str
    tag: str
    contents: Mapping[str, WheelEntry]
    dist_info: dict[str, bytes]

    def write_dist_info(self, folder: Path) -> None:
        for name, content in self.dist_info.items():
            storage.write_atomically(folder / f"{self.stem}.dist-info" / name, content)

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        wheel = folder / f"{self.stem}-{self.tag}.whl"
        partial = wheel.with_name(f".{wheel.name}.{os.getpid()}")
        try:
            with zipfile.ZipFile(partial, "w") as archive:
                self._fill(archive)
            partial.replace(wheel)
        finally:
            partial.unlink(missing_ok=True)

    def _fill(self, archive: zipfile.ZipFile) -> None:
        info = f"{self.stem}.dist-info"
        dist_info = {f"{info}/{name}": content for name, content in self.dist_info.items()}
        record = io.StringIO()
        rows = csv.writer(record, lineterminator="\n")
        for name, content in {**self.contents, **dist_info}.items():
            rows.writerow(_add(archive, name, content))
        rows.writerow((f"{info}/RECORD", "", ""))
        _add(archive, f"{info}/RECORD", record.getvalue().encode())


def build_wheel(root: Path, settings: Settings, *, editable: bool = False) -> Wheel:
    if editable and settings.release:
        raise KilnError("an editable install cannot be a release; unset KILN_RELEASE", "usage")
    project = read_project(root)
    _require_importable(project.python_name)
    variant = build_variant(project, settings)
    with locked(project.root):
        metadata, files = read_payload(variant)
    wheel_tag = tag(project, metadata, files)
    dist_info = {
        "METADATA": core_metadata(project, metadata).encode(),
        "WHEEL": (
            f"Wheel-Version: 1.0\nGenerator: kiln {__version__}\n"
            f"Root-Is-Purelib: {str(project.noarch).lower()}\nTag: {wheel_tag}\n"
        ).encode(),
    }
    for pattern in LICENSE_FILES:
        found = filter(Path.is_file, sorted(project.root.glob(pattern)))
        dist_info |= {path.name: path.read_bytes() for path in found}
    package = project.python_name
    contents = {f"{package}/{name}": content for name, content in files.items()}
    if editable:
        contents = {f"{package}.py": editable_module(variant)}
    return Wheel(f"{package}-{version(metadata)}", wheel_tag, contents, dist_info)


def _require_importable(package: str) -> None:
    if package == "torch":
        problem = "would replace Torch"
    elif keyword.iskeyword(package) or package in sys.stdlib_module_names:
        problem = "could not be imported, since Python has that name"
    else:
        return
    fix = "rename the kernel, or load it with get_kernel"
    raise KilnError(f"a package called {package} {problem}; {fix}", "cannot-package")


def _add(archive: zipfile.ZipFile, name: str, content: WheelEntry) -> tuple[str, str, int]:
    """Return the file's row of RECORD."""
    entry, hashed = zipfile.ZipInfo(name), hashlib.sha256()
    entry.external_attr = (stat.S_IFREG | 0o644) << 16
    entry.compress_type = zipfile.ZIP_DEFLATED
    # This tells zipfile whether the entry needs Zip64.
    entry.file_size = len(content) if isinstance(content, bytes) else content.size
    with archive.open(entry, "w") as member:
        for block in [content] if isinstance(content, bytes) else content.blocks():
            hashed.update(block)
            member.write(block)
    digest = base64.urlsafe_b64encode(hashed.digest()).decode().rstrip("=")
    return name, f"sha256={digest}", entry.file_size
