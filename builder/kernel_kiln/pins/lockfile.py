"""Kiln's own `pins.json`, and the `kiln.lock` that adds to it in a kernel's folder."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from kernel_kiln.pins.mirrors import PIP_LISTS, Mirrors
from kernel_kiln.pins.pin import PYTHON, SYSTEM, Pin
from kernel_kiln.platforms import BACKEND_TABLE, SYSTEMS
from kernel_kiln.util import KilnError, Version, resources, storage

FORMAT = 2
OWN_PINS = resources.NIX / "pins.json"
PROJECT_LOCK = "kiln.lock"
_BY_TOOLKIT_KEY = {backend.toolkit_key: backend for backend in BACKEND_TABLE.values()}


class MatrixEntry(TypedDict):
    """One pinned toolchain. `torch`, `compiler` and `toolkit` name layers of the same lock."""

    torchVersion: str
    cudaVersion: NotRequired[str]
    # The one that its variants are for.
    system: str
    torch: str
    compiler: str
    toolkit: NotRequired[str]
    # The layer with that toolkit's libraries for `system`, for a cross build or a borrowed Torch.
    toolkitLibraries: NotRequired[str]
    # Its Torch is for another major version of CUDA, and is installed without NVIDIA's wheels.
    borrowsTorch: NotRequired[bool]
    # It replaces the Torch of Kiln's own entry of this name, and is bundled only if that one is.
    standsIn: NotRequired[bool]


class Lock(TypedDict):
    """A lock file. A layer is a list of packages that Nix installs into one store path."""

    format: int
    python: str
    rattler: NotRequired[Pin]
    patchelf: NotRequired[Pin]
    rows: list[MatrixEntry]
    layers: dict[str, list[Pin]]
    headers: dict[str, Pin]
    mirrors: NotRequired[Mirrors]


def empty_lock() -> Lock:
    return Lock(format=FORMAT, python=PYTHON, rows=[], layers={}, headers={})


def entry_name(entry: MatrixEntry) -> str:
    """As nix/matrix.nix names it."""
    key = _toolkit_key(entry)
    backend = f"{_BY_TOOLKIT_KEY[key].tag}{entry.get(key, '')}"
    return f"torch{entry['torchVersion']}-cxx11-{backend}-{entry['system']}".replace(".", "")


def _toolkit_key(entry: MatrixEntry) -> str:
    return next((key for key in entry if key in _BY_TOOLKIT_KEY), "")


def pinned_releases(lock: Lock) -> list[Version]:
    return sorted({Version.leading(entry["torchVersion"]) for entry in lock["rows"]})


def bundled_releases(own: Lock) -> list[Version]:
    """As `isRecent` in nix/matrix.nix."""
    return pinned_releases(own)[-3:]


def all_pins(lock: Lock) -> Iterator[Pin]:
    for pins in (*lock["layers"].values(), lock["headers"].values()):
        yield from pins


def read_lock(path: Path) -> Lock:
    """A file that is not there pins nothing."""
    if not path.exists():
        return empty_lock()
    lock: Lock = storage.load(path)
    if isinstance(lock, dict) and type(lock.get("format")) is int and lock["format"] > FORMAT:
        problem = f"{path} has format {lock['format']}, from a newer Kiln; upgrade Kiln"
    elif not _migrates(lock):
        problem = f"{path} is damaged; restore it, or remove it and run `kiln lock` again"
    else:
        return lock
    raise KilnError(problem, "bad-lock")


def _migrates(lock: Any) -> bool:
    """Bring it to the present format, as nix/toolbox.nix does, and say whether it is valid."""
    try:
        if lock["format"] == 1:
            lock["format"] = FORMAT
            for entry in lock["rows"]:
                entry["system"] = SYSTEM.name
        return (
            (lock["format"], lock["python"]) == (FORMAT, PYTHON)
            and all(isinstance(value, str) for value in _strings_of(lock))
            and all(Path(pin["file"]).name == pin["file"] for pin in all_pins(lock))
        )
    except (AttributeError, LookupError, TypeError, ValueError):
        return False


def _strings_of(lock: Any) -> Iterator[Any]:
    """Yield each value that must be a string. A lock of another structure makes this raise."""
    for pin in all_pins(lock):
        yield from (pin["registry"], pin["name"], pin["version"], pin["file"])
        if pin["registry"] != "git":
            yield pin["sha256"]
    for pin in lock["headers"].values():
        yield from (pin["narSha256"], *pin["folders"])
    for entry in lock["rows"]:
        Version.leading(entry["torchVersion"])
        is_cross = SYSTEMS[entry["system"]] != SYSTEM
        toolkits = [entry["toolkit"]] if _toolkit_key(entry) else []
        if entry.get("borrowsTorch") or (toolkits and is_cross):
            toolkits = [entry["toolkit"], entry["toolkitLibraries"]]
        for layer in (entry["torch"], entry["compiler"], *toolkits):
            yield lock["layers"][layer][0]["name"]
    mirrors = lock.get("mirrors", {})
    for key in ("conda-forge", "index-url", "torch-index"):
        yield mirrors.get(key, "")
    for key in PIP_LISTS:
        # Unlike unpacking, this refuses a string in place of a list.
        yield from list.copy(mirrors.get(key, []))
    yield from (*mirrors.get("git", {}).values(), *mirrors.get("files", {}).values())


def write_lock(path: Path, lock: Lock) -> None:
    storage.write_if_changed(path, lock_text(lock))


def lock_text(lock: Lock) -> str:
    lock["layers"] = dict(sorted(lock["layers"].items()))
    lock["headers"] = dict(sorted(lock["headers"].items()))
    # One pin or matrix entry a line, so that a change reads well in a diff.
    text = re.sub(
        r'(?s)\{\n +"(?:registry|torchVersion)".*?\n +\}',
        lambda entry: json.dumps(json.loads(entry[0])),
        json.dumps(lock, indent=2),
    )
    return text + "\n"
