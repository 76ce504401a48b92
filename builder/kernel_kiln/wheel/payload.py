"""The files of one variant, as a wheel holds them."""

import base64
import keyword
import sys
import zipfile
from collections.abc import Iterable
from pathlib import Path

from kernel_kiln.audit.variant_files import files_of
from kernel_kiln.project.data import DataDigests, DataFile, data_file
from kernel_kiln.project.model import Project
from kernel_kiln.util import KilnError
from kernel_kiln.variant.metadata import METADATA_FILE, Metadata, read_metadata
from kernel_kiln.wheel.archive import WheelEntry, ZipMember
from kernel_kiln.wheel.namespace import with_namespace


def read_payload(variant: Path, namespace: str | None) -> tuple[Metadata, dict[str, WheelEntry]]:
    """Return the metadata, and the files as its digest describes them."""
    files: dict[str, WheelEntry] = {METADATA_FILE: (variant / METADATA_FILE).read_bytes()}
    metadata = read_metadata(variant)
    assert metadata is not None
    unsaved = DataDigests(variant, total_size=0)
    if "digest" in metadata and metadata["digest"]["algorithm"] == "sha256":
        for name, digest in metadata["digest"]["files"].items():
            path, sha256 = variant / name, base64.b64decode(digest).hex()
            files[name] = DataFile(path, path.stat().st_size, sha256, unsaved)
    else:
        files |= {name: data_file(path, unsaved) for name, path in files_of(variant).items()}
    files = dict(sorted(files.items()))
    if metadata.get("build-layout") == "zip":
        name = f"{metadata['id']}.zip"
        # The metadata describes the zip layout, and the wheel holds the files unpacked.
        del files[name], files[METADATA_FILE]
        archive = zipfile.ZipFile(variant / name)
        for entry in archive.infolist():
            if not entry.is_dir():
                files[entry.filename] = ZipMember(archive, entry.filename, entry.file_size)
    if namespace:
        # Its digest no longer holds.
        files.pop(METADATA_FILE, None)
        files = with_namespace(files, metadata, namespace)
    return metadata, files


def require_packageable(project: Project, backends: Iterable[str]) -> None:
    _require_importable(project.python_name)
    if depends := [entry for name in backends for entry in project.kernel_depends.get(name, ())]:
        names = ", ".join(dict.fromkeys(str(entry["repo-id"]) for entry in depends))
        problem = f"{project.name} has kernel-depends ({names}), which only get_kernel can supply"
        fix = "run `python setup.py build_kernel`, and load it through LOCAL_KERNELS"
        raise KilnError(f"{problem}; {fix}", "cannot-package")


def _require_importable(package: str) -> None:
    if package == "torch":
        problem = "would replace Torch"
    elif keyword.iskeyword(package) or package in sys.stdlib_module_names:
        problem = "could not be imported, since Python has that name"
    else:
        return
    fix = "rename the kernel, or load it with get_kernel"
    raise KilnError(f"a package called {package} {problem}; {fix}", "cannot-package")
