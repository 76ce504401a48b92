"""Write a wheel straight from its variant. There is no staging folder to hold stale files."""

import base64
import csv
import hashlib
import importlib.util
import io
import keyword
import os
import stat
import sys
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from kernel_kiln import __version__
from kernel_kiln.build import build_kernel
from kernel_kiln.project.build_lock import locked
from kernel_kiln.project.data import BLOCK_SIZE, DataDigests, DataFile
from kernel_kiln.project.model import Project
from kernel_kiln.project.reader import read_project
from kernel_kiln.settings import Settings
from kernel_kiln.toolchain.torch import version_values
from kernel_kiln.util import KilnError, say, storage
from kernel_kiln.variant.loader import gpu_backend_of
from kernel_kiln.variant.metadata import METADATA_FILE, Metadata, read_metadata
from kernel_kiln.variant.names import noarch_name
from kernel_kiln.wheel.dist_info import core_metadata, tag, version
from kernel_kiln.wheel.editable import editable_module

LICENSE_FILES = ("LICEN[CS]E*", "COPYING*", "NOTICE*")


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
    variant = _build_variant(project, settings)
    with locked(project.root):
        metadata, files = _read_payload(variant)
    wheel_tag = tag(project, metadata, files)
    about = f"Wheel-Version: 1.0\nGenerator: kiln {__version__}\n"
    about += f"Root-Is-Purelib: {str(project.noarch).lower()}\nTag: {wheel_tag}\n"
    dist_info = {"METADATA": core_metadata(project, metadata).encode(), "WHEEL": about.encode()}
    for pattern in LICENSE_FILES:
        found = filter(Path.is_file, sorted(project.root.glob(pattern)))
        dist_info |= {path.name: path.read_bytes() for path in found}
    package = project.python_name
    contents = {f"{package}/{name}": content for name, content in files.items()}
    if editable:
        contents = {f"{package}.py": editable_module(variant)}
    return Wheel(f"{package}-{version(metadata)}", wheel_tag, contents, dist_info)


def _build_variant(project: Project, settings: Settings) -> Path:
    """A wheel holds one variant: the one that `get_kernel` would load here."""
    backend = settings.backend or _backend_here(project)
    if depends := project.kernel_depends.get(backend):
        names = ", ".join(str(entry["repo-id"]) for entry in depends)
        problem = f"{project.name} has kernel-depends ({names}), which only get_kernel can supply"
        fix = "run `python setup.py build_kernel`, and load it through LOCAL_KERNELS"
        raise KilnError(f"{problem}; {fix}", "cannot-package")
    # pip removes its folders as soon as the wheel is made.
    variants = build_kernel(project.root, replace(settings, background=False))
    # A CUDA Torch without a GPU gets two compiled variants, and the first is the CUDA one.
    chosen = variants[0].with_name(noarch_name(project, backend)) if project.noarch else variants[0]
    if len(variants) > 1:
        say(f"the wheel holds {chosen.name}; KILN_BACKEND chooses another variant")
    return chosen


def _backend_here(project: Project) -> str:
    torch = None
    if (spec := importlib.util.find_spec("torch")) and spec.origin:
        values = version_values(Path(spec.origin).with_name("version.py").read_text())
        torch = gpu_backend_of(values) or "cpu"
    fitting = [backend for backend in (torch, "cpu") if torch and backend in project.backends]
    if not fitting and project.noarch and len(project.backends) > 1:
        found = f"the installed Torch is for {torch}" if torch else "Torch is not installed"
        fix = f"set KILN_BACKEND to one of {', '.join(project.backends)}"
        raise KilnError(f"a wheel holds one backend's variant, and {found}; {fix}", "usage")
    return (fitting or project.backends)[0]


def _read_payload(variant: Path) -> tuple[Metadata, dict[str, WheelEntry]]:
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
