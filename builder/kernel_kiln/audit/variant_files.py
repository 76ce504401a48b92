"""Audits of a variant's metadata, and of its files as plain bytes."""

import base64
import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from kernel_kiln.project.data import BLOCK_SIZE
from kernel_kiln.project.files import METADATA_FILES
from kernel_kiln.util import Diagnostic, some_of
from kernel_kiln.variant.archive import LIBRARY
from kernel_kiln.variant.metadata import METADATA_FILE, Metadata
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
# Only this much of a longer match is sure to be returned.
_LONGEST_MATCH = 4096


def files_of(variant: Path) -> dict[str, Path]:
    """The files that the loader's digest covers."""
    files = {}
    for path in sorted(variant.rglob("*")):
        name = path.relative_to(variant).as_posix()
        is_bytecode = path.suffix == ".pyc" or "__pycache__" in name.split("/")
        if path.is_file() and name not in METADATA_FILES and not is_bytecode:
            files[name] = path
    return files


def hashes_of(files: Mapping[str, Path], algorithm: str) -> dict[str, str]:
    """The files' hashes, in the form of the metadata's digest."""
    hashes = {}
    for name, path in sorted(files.items()):
        with path.open("rb") as stream:
            hashed = hashlib.file_digest(stream, algorithm)
        hashes[name] = base64.b64encode(hashed.digest()).decode()
    return hashes


def required_keys(metadata: object) -> Iterator[Diagnostic]:
    if not isinstance(metadata, dict):
        yield _bad_metadata("is missing, or is not a JSON object")
        return
    wrong = [key for key, kind in _REQUIRED.items() if type(metadata.get(key)) is not kind]
    if "backend" not in wrong:
        backend = metadata["backend"]
        archs = backend.get("archs") or []
        has_archs = isinstance(archs, list) and all(isinstance(arch, str) for arch in archs)
        if not has_archs or not isinstance(backend.get("type"), str):
            wrong.append("backend")
    entries = metadata.get("kernel-depends") or []
    is_tables = isinstance(entries, list) and all(isinstance(entry, dict) for entry in entries)
    if not is_tables or not all(isinstance(entry.get("repo-id"), str) for entry in entries):
        wrong.append("kernel-depends")
    if wrong:
        yield _bad_metadata(f"has no valid {some_of(wrong)}")


def _bad_metadata(message: str) -> Diagnostic:
    return Diagnostic("metadata", message, hint="build again", place=METADATA_FILE)


def folder_name(variant: Path, backend: str, files: Mapping[str, Path]) -> Iterator[Diagnostic]:
    named = read_name(variant.name)
    if named is None:
        text = "is not a variant's name, so `kernels` would skip it; rename or remove the folder"
    elif named.backend not in (None, backend):
        text = f"is a name for {named.backend}, but the metadata says {backend}; build again"
    elif named.is_compiled and not any(map(LIBRARY.search, files)):
        text = "is the name of a compiled variant, but there is no library; build again"
    else:
        return
    yield Diagnostic("metadata", text, place=variant.name)


def layout(variant: Path, places: Iterable[Path]) -> Iterator[Diagnostic]:
    """`places` are where the loader looks for the package."""
    if not any((folder / "__init__.py").is_file() for folder in places):
        yield Diagnostic("metadata", "is missing, and `kernels` imports it", place="__init__.py")
    for link in (path for path in variant.rglob("*") if path.is_symlink()):
        text = "is a link, which the Hub does not keep; put the file itself there"
        yield Diagnostic("metadata", text, place=str(link.relative_to(variant)))


def digest(files: Mapping[str, Path], metadata: Metadata) -> Iterator[Diagnostic]:
    recorded = metadata.get("digest")
    if recorded is None:
        text = "its metadata has no digest, so changed files go unnoticed"
        yield Diagnostic("metadata", text, is_error=False, place=METADATA_FILE)
        return
    is_known = isinstance(recorded, dict) and recorded.get("algorithm") in ("sha256", "sha512")
    if not is_known or not isinstance(recorded.get("files"), dict):
        yield _bad_metadata("has no valid digest")
        return
    found, listed = hashes_of(files, recorded["algorithm"]), recorded["files"]
    changed = sorted(name for name in found | listed if found.get(name, "") != listed.get(name))
    if changed:
        yield _bad_metadata(f"changed, added or removed since the build: {some_of(changed)}")


def store_paths(files: Mapping[str, Path]) -> Iterator[Diagnostic]:
    for name, path in files.items():
        if found := sorted(matches_in(path, _STORE_PATH)):
            paths = some_of([match.decode() for match in found])
            text = f"names {paths} of the Nix store, which users do not have"
            yield Diagnostic("paths", text, place=name)


def matches_in(path: Path, pattern: re.Pattern[bytes]) -> set[bytes]:
    """Search a file of any size."""
    found = set()
    with path.open("rb") as stream:
        window = stream.read(BLOCK_SIZE)
        while window:
            following = stream.read(BLOCK_SIZE)
            # A match that starts later may be cut short, and the next window holds it whole.
            limit = len(window) - _LONGEST_MATCH if following else len(window)
            searched = max(limit, 0)
            for match in pattern.finditer(window):
                if match.start() < limit:
                    found.add(match[0])
                    searched = max(searched, match.end())
            window = window[searched:] + following
    return found
