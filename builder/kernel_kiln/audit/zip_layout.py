"""Audits of the zip layout. The other audits read the package that this unpacks."""

import ast
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.audit.python_imports import reachable_nodes
from kernel_kiln.audit.variant_files import files_of
from kernel_kiln.util import Diagnostic
from kernel_kiln.variant.archive import LIBRARY
from kernel_kiln.variant.metadata import Metadata

# What zipfile raises for an archive that is damaged, encrypted or of an unsupported kind.
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


class UnpackedPackage(NamedTuple):
    """What the loader imports, as one folder. It is incomplete if a finding is an error."""

    folder: Path
    # The files that exist only in the archive.
    zipped: frozenset[str] = frozenset()
    findings: Sequence[Diagnostic] = ()


@contextmanager
def unpacked(variant: Path, metadata: Metadata) -> Iterator[UnpackedPackage]:
    if metadata.get("build-layout") != "zip":
        yield UnpackedPackage(variant)
        return
    with tempfile.TemporaryDirectory(prefix="kiln-unpacked-") as folder:
        yield _unpack(variant, f"{metadata['id']}.zip", Path(folder))


def _unpack(variant: Path, name: str, folder: Path) -> UnpackedPackage:
    beside = {place: path for place, path in files_of(variant).items() if place != name}
    try:
        with zipfile.ZipFile(variant / name) as archive:
            archive.extractall(folder)
        inside = files_of(folder)
        # The loader looks beside the archive first, for all but the package itself.
        for place in beside.keys() - {"__init__.py"}:
            (folder / place).parent.mkdir(parents=True, exist_ok=True)
            (folder / place).unlink(missing_ok=True)
            (folder / place).symlink_to(beside[place].absolute())
    except _UNREADABLE as error:
        message = f"cannot be read ({getattr(error, 'strerror', None) or error}); build again"
        return UnpackedPackage(folder, findings=[Diagnostic("archive", message, place=name)])
    zipped = frozenset(inside.keys() - beside.keys())
    warning = Diagnostic("archive", f"cannot be loaded from inside {name}", is_error=False)
    findings = [warning._replace(place=place) for place in sorted(filter(LIBRARY.search, zipped))]
    return UnpackedPackage(folder, zipped, findings)


def file_uses(package: UnpackedPackage, modules: Mapping[Path, ast.Module]) -> Iterator[Diagnostic]:
    message = "uses __file__, which lies inside the archive, so no file can be opened through it"
    hint = 'use importlib.resources, or set build-layout = "files"'
    for path, module in modules.items():
        name = path.relative_to(package.folder).as_posix()
        if name not in package.zipped:
            continue
        names = [node for node, _ in reachable_nodes(module) if isinstance(node, ast.Name)]
        if lines := [node.lineno for node in names if node.id == "__file__"]:
            place = f"{name}:{min(lines)}"
            yield Diagnostic("archive", message, hint=hint, is_error=False, place=place)
