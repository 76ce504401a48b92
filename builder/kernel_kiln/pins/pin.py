"""One pinned file, and the hashes that Nix knows it by."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NotRequired, TypedDict

from kernel_kiln.platforms import SYSTEMS, System
from kernel_kiln.util import KilnError

# What every pin is for.
PYTHON = "3.11"
GLIBC = "2.28"
# Nix runs on the first, and cross-builds for the others.
SYSTEM, *CROSS_SYSTEMS = SYSTEMS.values()
# The wheels that run on that glibc, newest first.
_MANYLINUX = [*(f"_2_{minor}" for minor in range(28, 16, -1)), "2014", "2010", "1"]


class Pin(TypedDict):
    """One file, by its hash. The user's settings, or a lock's `mirrors`, say where it is."""

    registry: Literal["conda-forge", "git", "pypi"]
    # For git, the repository and the commit.
    name: str
    version: str
    file: str
    sha256: NotRequired[str]
    # In bytes, if the index reported it.
    size: NotRequired[int]
    subdir: NotRequired[str]
    # Set for the packages that enter the store as folders, because Nix cannot unpack them.
    narSha256: NotRequired[str]
    # For such a conda package, the hash of its zip file's members.
    zipNarSha256: NotRequired[str]
    # A header library is only these folders, and `narSha256` is their hash.
    folders: NotRequired[list[str]]
    # The part of PyTorch's index to ask if the configured indexes lack the wheel.
    flavour: NotRequired[str]
    # In a kernel's lock, the index to ask in place of PyTorch's.
    index: NotRequired[str]


def pip_target(system: System) -> list[str]:
    platforms = [f"--platform=manylinux{policy}_{system.machine}" for policy in _MANYLINUX]
    return ["--only-binary=:all:", f"--python-version={PYTHON}", "--implementation=cp", *platforms]


def system_of(wheel: Pin) -> System | None:
    """None for a wheel that serves every system."""
    platform = wheel["file"].rpartition("-")[2]
    return next((system for system in SYSTEMS.values() if system.machine in platform), None)


def layer_name(name: str, system: System) -> str:
    """As `layerName` in nix/util.nix."""
    return name if system == SYSTEM else f"{system.machine}-{name}"


def normal_name(requirement: str) -> str:
    """The package's name as indexes compare it, without a version or extras."""
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


def checked(pin: Pin, path: Path) -> Path:
    """Return `path`, which is a file or a tree, if it has the pinned hash."""
    if path.is_dir():
        found, pinned = nar_sha256(path), pin["narSha256"]
    else:
        found, pinned = file_sha256(path), pin["sha256"]
    if found != pinned:
        raise KilnError(
            f"{path.name} ({pin['name']} {pin['version']}) has the hash {found}, but {pinned} is "
            "pinned; check the lock file, and the mirror in your pip, conda or git settings",
            "hash-mismatch",
        )
    return path


def file_sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def nar_sha256(path: Path) -> str:
    """Hash `path` as Nix does for a recursive fixed-output derivation."""
    digest = hashlib.sha256()
    for token in (b"nix-archive-1", *_nar_tokens(path)):
        digest.update(len(token).to_bytes(8, "little") + token + bytes(-len(token) % 8))
    return digest.hexdigest()


def _nar_tokens(path: Path) -> Iterator[bytes]:
    yield from (b"(", b"type")
    if path.is_symlink():
        yield from (b"symlink", b"target", bytes(path.readlink()))
    elif path.is_dir():
        yield b"directory"
        for child in sorted(path.iterdir(), key=bytes):
            yield from (b"entry", b"(", b"name", bytes(Path(child.name)), b"node")
            yield from _nar_tokens(child)
            yield b")"
    else:
        yield b"regular"
        if path.stat().st_mode & 0o100:
            yield from (b"executable", b"")
        yield from (b"contents", path.read_bytes())
    yield b")"
