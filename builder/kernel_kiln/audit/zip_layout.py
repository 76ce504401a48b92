"""Audits of the zip layout. The others read the package as this unpacks it."""

import ast
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from kernel_kiln.audit.findings import Finding
from kernel_kiln.audit.python_imports import reachable_nodes
from kernel_kiln.audit.variant_files import files_of
from kernel_kiln.variant.archive import LIBRARY

# zipfile has one for each way in which an archive can be damaged, encrypted or exotic.
_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


class Package(NamedTuple):
    """What the loader imports, as one folder. There is none if `findings` has a fault."""

    folder: Path
    # The files that exist only in the archive.
    zipped: frozenset[str] = frozenset()
    findings: tuple[Finding, ...] = ()


@contextmanager
def unpacked(variant: Path, metadata: Mapping[str, Any]) -> Iterator[Package]:
    if metadata.get("build-layout") != "zip":
        yield Package(variant)
        return
    with tempfile.TemporaryDirectory(prefix="kiln-unpacked-") as folder:
        yield _unpack(variant, f"{metadata['id']}.zip", Path(folder))


def _unpack(variant: Path, name: str, folder: Path) -> Package:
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
        text = f"cannot be read ({getattr(error, 'strerror', None) or error}); build again"
        return Package(folder, findings=(Finding("archive", name, text),))
    zipped = frozenset(inside.keys() - beside.keys())
    findings = [
        Finding("archive", place, f"{place} cannot be loaded from inside {name}", is_fault=False)
        for place in sorted(filter(LIBRARY.search, zipped))
    ]
    return Package(folder, zipped, tuple(findings))


def file_uses(package: Package, modules: Mapping[Path, ast.Module]) -> Iterator[Finding]:
    for path, module in modules.items():
        name = path.relative_to(package.folder).as_posix()
        lines = [
            node.lineno
            for node, _ in (reachable_nodes(module) if name in package.zipped else ())
            if isinstance(node, ast.Name) and node.id == "__file__"
        ]
        if lines:
            place = f"{name}:{min(lines)}"
            text = (
                f"{place} uses __file__, which lies inside the archive, so no file can be opened "
                'through it; use importlib.resources, or set build-layout = "files"'
            )
            yield Finding("archive", place, text, is_fault=False)
