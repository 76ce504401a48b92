"""Kiln's own `pins.json`, and the `kiln.lock` that adds to it in a kernel's folder."""

import json
import re
from pathlib import Path
from typing import NotRequired, TypedDict

from kernel_kiln import resources, storage
from kernel_kiln.errors import KilnError
from kernel_kiln.pins.pin import PYTHON, Pin

FORMAT = 1
OWN_PINS = resources.NIX / "pins.json"
PROJECT_LOCK = "kiln.lock"


class Row(TypedDict):
    """One Torch with one backend. `torch`, `compiler` and `toolkit` name layers of its file."""

    torchVersion: str
    cudaVersion: NotRequired[str]
    torch: str
    compiler: str
    toolkit: NotRequired[str]


class Lock(TypedDict):
    format: int
    python: str
    rattler: NotRequired[Pin]
    patchelf: NotRequired[Pin]
    rows: list[Row]
    layers: dict[str, list[Pin]]
    headers: dict[str, Pin]


def read_lock(path: Path) -> Lock:
    """A file that is not there pins nothing."""
    empty = Lock(format=FORMAT, python=PYTHON, rows=[], layers={}, headers={})
    if not path.exists():
        return empty
    found = storage.load(path)
    if isinstance(found, dict) and type(found.get("format")) is int and found["format"] > FORMAT:
        raise KilnError(f"{path} has format {found['format']}, from a newer Kiln; upgrade Kiln")
    if not isinstance(found, dict) or any(
        type(found.get(key)) is not type(value) for key, value in empty.items()
    ):
        raise KilnError(f"{path} is damaged; restore it, or remove it and run `kiln lock` again")
    lock: Lock = found  # type: ignore[assignment]
    return lock


def write_lock(path: Path, lock: Lock) -> None:
    lock["layers"] = dict(sorted(lock["layers"].items()))
    lock["headers"] = dict(sorted(lock["headers"].items()))
    # One pin or row a line, so that a change reads well in a diff.
    text = re.sub(
        r'(?s)\{\n +"(?:registry|torchVersion)".*?\n +\}',
        lambda entry: json.dumps(json.loads(entry[0])),
        json.dumps(lock, indent=2),
    )
    storage.write_if_changed(path, text + "\n")
