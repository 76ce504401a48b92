"""Write a wheel straight from its variant. No staging folder can keep a stale file."""

import base64
import csv
import hashlib
import io
import json
import keyword
import stat
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

from kernel_kiln import __version__, storage
from kernel_kiln.errors import KilnError
from kernel_kiln.project.lock import locked
from kernel_kiln.project.reader import read_project
from kernel_kiln.settings import Settings
from kernel_kiln.variant.ownership import files_in
from kernel_kiln.wheel.choice import build_variant
from kernel_kiln.wheel.editable import stand_in
from kernel_kiln.wheel.metadata import core_metadata, tag, version

LICENSE_FILES = ("LICEN[CS]E*", "COPYING*", "NOTICE*")


@dataclass(frozen=True)
class Wheel:
    # The name and the version, as file names have them.
    stem: str
    tag: str
    contents: dict[str, bytes]
    dist_info: dict[str, bytes]

    def write_dist_info(self, folder: Path) -> None:
        for name, content in self.dist_info.items():
            storage.write_atomically(folder / f"{self.stem}.dist-info" / name, content)

    def write(self, folder: Path) -> None:
        info = f"{self.stem}.dist-info"
        files = self.contents | {f"{info}/{name}": data for name, data in self.dist_info.items()}
        record = io.StringIO()
        rows = [(name, _hash(content), len(content)) for name, content in files.items()]
        csv.writer(record, lineterminator="\n").writerows([*rows, (f"{info}/RECORD", "", "")])
        files[f"{info}/RECORD"] = record.getvalue().encode()
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in files.items():
                entry = zipfile.ZipInfo(name)
                entry.external_attr = (stat.S_IFREG | 0o644) << 16
                archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
        storage.write_atomically(folder / f"{self.stem}-{self.tag}.whl", buffer.getvalue())


def build_wheel(root: Path, settings: Settings, *, editable: bool = False) -> Wheel:
    if editable and settings.release:
        raise KilnError("an editable install follows a development build; unset KILN_RELEASE")
    project = read_project(root)
    _require_importable(project.python_name)
    variant = build_variant(project, settings)
    with locked(project.root):
        files = {name: (variant / name).read_bytes() for name in sorted(files_in(variant))}
    metadata = json.loads(files["metadata.json"])
    if metadata.get("build-layout") == "zip":
        files |= _unzipped(files.pop(f"{metadata['id']}.zip"))
        # It describes a layout and a digest that no longer hold.
        del files["metadata.json"]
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
        contents = {f"{package}.py": stand_in(variant)}
    return Wheel(f"{package}-{version(metadata)}", wheel_tag, contents, dist_info)


def _require_importable(package: str) -> None:
    if package == "torch":
        fault = "would replace Torch"
    elif keyword.iskeyword(package) or package in sys.stdlib_module_names:
        fault = "could not be imported, since Python has that name"
    else:
        return
    raise KilnError(
        f"a package called {package} {fault}; rename the kernel, or load it with get_kernel"
    )


def _unzipped(content: bytes) -> dict[str, bytes]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name) for name in archive.namelist() if name[-1] != "/"}


def _hash(content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest())
    return f"sha256={digest.decode().rstrip('=')}"
