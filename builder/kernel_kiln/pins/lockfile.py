"""Kiln's own `pins.json`, and the `kiln.lock` that adds to it in a kernel's folder."""

import json
import re
from pathlib import Path
from typing import Any, NotRequired, TypedDict

from kernel_kiln.pins.mirrors import PIP_LISTS, Mirrors
from kernel_kiln.pins.pin import PYTHON, Pin
from kernel_kiln.util import resources, storage
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.util.versions import Version

FORMAT = 1
OWN_PINS = resources.NIX / "pins.json"
PROJECT_LOCK = "kiln.lock"
_PIN_KEYS = ("registry", "name", "version", "file")


class Row(TypedDict):
    """One Torch with one backend. `torch`, `compiler` and `toolkit` name layers of its file."""

    torchVersion: str
    cudaVersion: NotRequired[str]
    torch: str
    compiler: str
    toolkit: NotRequired[str]
    # It only gives Kiln's row of this name another Torch, and is in the bundle only if that is.
    standsIn: NotRequired[bool]


class Lock(TypedDict):
    format: int
    python: str
    rattler: NotRequired[Pin]
    patchelf: NotRequired[Pin]
    rows: list[Row]
    layers: dict[str, list[Pin]]
    headers: dict[str, Pin]
    mirrors: NotRequired[Mirrors]


def empty_lock() -> Lock:
    return Lock(format=FORMAT, python=PYTHON, rows=[], layers={}, headers={})


def read_lock(path: Path) -> Lock:
    """A file that is not there pins nothing."""
    if not path.exists():
        return empty_lock()
    found = storage.load(path)
    if isinstance(found, dict) and type(found.get("format")) is int and found["format"] > FORMAT:
        raise KilnError(f"{path} has format {found['format']}, from a newer Kiln; upgrade Kiln")
    if not _is_whole(found):
        raise KilnError(f"{path} is damaged; restore it, or remove it and run `kiln lock` again")
    lock: Lock = found
    return lock


def _is_whole(lock: Any) -> bool:
    try:
        packages = [pin for layer in lock["layers"].values() for pin in layer]
        headers = lock["headers"].values()
        texts = [pin[key] for pin in (*packages, *headers) for key in _PIN_KEYS]
        texts += [pin["sha256"] for pin in (*packages, *headers) if pin["registry"] != "git"]
        texts += [text for pin in headers for text in (pin["narSha256"], *pin["folders"])]
        for row in lock["rows"]:
            Version.leading(row["torchVersion"])
            keys = ("torch", "compiler", *(["toolkit"] if "cudaVersion" in row else []))
            texts += [lock["layers"][row[key]][0]["name"] for key in keys]
        texts += _addresses(lock.get("mirrors", {}))
        is_known = (lock["format"], lock["python"]) == (FORMAT, PYTHON)
    except (AttributeError, LookupError, TypeError, ValueError):
        return False
    are_plain = all(Path(str(pin["file"])).name == pin["file"] for pin in (*packages, *headers))
    return is_known and are_plain and all(isinstance(text, str) for text in texts)


def _addresses(mirrors: Any) -> list[Any]:
    addresses = [mirrors.get(key, "") for key in ("conda-forge", "index-url", "torch-index")]
    for key in PIP_LISTS:
        # Unlike unpacking, `+` refuses a string in place of a list.
        addresses = addresses + mirrors.get(key, [])
    return [*addresses, *mirrors.get("git", {}).values(), *mirrors.get("files", {}).values()]


def write_lock(path: Path, lock: Lock) -> None:
    storage.write_if_changed(path, lock_text(lock))


def lock_text(lock: Lock) -> str:
    lock["layers"] = dict(sorted(lock["layers"].items()))
    lock["headers"] = dict(sorted(lock["headers"].items()))
    # One pin or row a line, so that a change reads well in a diff.
    text = re.sub(
        r'(?s)\{\n +"(?:registry|torchVersion)".*?\n +\}',
        lambda entry: json.dumps(json.loads(entry[0])),
        json.dumps(lock, indent=2),
    )
    return text + "\n"
