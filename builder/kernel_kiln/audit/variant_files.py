"""Audits of a variant's metadata, and of its files as mere bytes."""

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from kernel_kiln.audit.findings import Finding
from kernel_kiln.audit.search import matches_in
from kernel_kiln.project.files import METADATA_FILES
from kernel_kiln.util.console import some_of
from kernel_kiln.variant.archive import LIBRARY
from kernel_kiln.variant.names import read_name

_REQUIRED = {
    "name": str,
    "id": str,
    "version": int,
    "license": str,
    "python-depends": list,
    "backend": dict,
}
_STORE_PATH = re.compile(rb"store/[0-9a-df-np-sv-z]{32}-[\w.+/-]*")


def files_of(variant: Path) -> dict[str, Path]:
    """The files that the loader's digest covers."""
    found = {path.relative_to(variant).as_posix(): path for path in sorted(variant.rglob("*"))}
    return {
        name: path
        for name, path in found.items()
        if path.is_file() and name not in METADATA_FILES
        if path.suffix != ".pyc" and "__pycache__" not in name.split("/")
    }


def hashes_of(files: Mapping[str, Path], algorithm: str) -> dict[str, str]:
    """As a digest in the metadata lists them."""
    hashes = {}
    for name, path in sorted(files.items()):
        with path.open("rb") as stream:
            hashed = hashlib.file_digest(stream, algorithm)
        hashes[name] = base64.b64encode(hashed.digest()).decode()
    return hashes


def required_keys(metadata: object) -> Iterator[Finding]:
    if not isinstance(metadata, dict):
        yield Finding("metadata", "metadata.json", "is missing or no JSON object; build again")
        return
    wrong = [key for key, kind in _REQUIRED.items() if type(metadata.get(key)) is not kind]
    if "backend" not in wrong:
        backend = metadata["backend"]
        archs = backend.get("archs") or []
        has_archs = isinstance(archs, list) and all(isinstance(arch, str) for arch in archs)
        wrong += [] if isinstance(backend.get("type"), str) and has_archs else ["backend"]
    entries = metadata.get("kernel-depends") or []
    if not isinstance(entries, list) or not all(map(_names_a_repository, entries)):
        wrong.append("kernel-depends")
    if wrong:
        yield Finding("metadata", "metadata.json", f"has no valid {some_of(wrong)}; build again")


def _names_a_repository(entry: object) -> bool:
    return isinstance(entry, dict) and isinstance(entry.get("repo-id"), str)


def folder_name(variant: Path, backend: str, files: Mapping[str, Path]) -> Iterator[Finding]:
    named = read_name(variant.name)
    if named is None:
        text = "is no variant's name, so `kernels` would skip it; rename or remove the folder"
    elif named.backend not in (None, backend):
        text = f"is a name for {named.backend}, but the metadata says {backend}; build again"
    elif named.is_compiled and not any(map(LIBRARY.search, files)):
        text = "is the name of a compiled variant, but there is no library; build again"
    else:
        return
    yield Finding("metadata", variant.name, text)


def layout(variant: Path, places: Iterable[Path]) -> Iterator[Finding]:
    """`places` are where the loader looks for the package."""
    if not any((folder / "__init__.py").is_file() for folder in places):
        yield Finding("metadata", "__init__.py", "is missing; it is what `kernels` imports")
    for link in (path for path in variant.rglob("*") if path.is_symlink()):
        text = "is a link, which the Hub does not keep; put the file itself there"
        yield Finding("metadata", str(link.relative_to(variant)), text)


def digest(files: Mapping[str, Path], metadata: Mapping[str, Any]) -> Iterator[Finding]:
    recorded = metadata.get("digest")
    if recorded is None:
        text = "its metadata has no digest, so changed files go unnoticed"
        yield Finding("metadata", "metadata.json", text, is_fault=False)
        return
    is_known = isinstance(recorded, dict) and recorded.get("algorithm") in ("sha256", "sha512")
    if not is_known or not isinstance(recorded.get("files"), dict):
        yield Finding("metadata", "metadata.json", "has no valid digest; build again")
        return
    found = hashes_of(files, recorded["algorithm"])
    changed = [
        name
        for name in sorted({*found, *recorded["files"]})
        if found.get(name, "") != recorded["files"].get(name)
    ]
    if changed:
        text = f"{some_of(changed)} changed, came or went since the build; build again"
        yield Finding("metadata", "metadata.json", text)


def store_paths(files: Mapping[str, Path]) -> Iterator[Finding]:
    for name, path in files.items():
        if found := sorted(matches_in(path, _STORE_PATH)):
            paths = some_of([match.decode() for match in found])
            yield Finding("paths", name, f"names {paths} of the Nix store, which users do not have")
