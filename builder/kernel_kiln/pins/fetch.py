"""Put pinned files in the Nix store, so that everything after that builds offline.

The flake says what to fetch in a *manifest*: a list of layers, each with the store path that
it would have when built, and the pins that it is built from.
"""

import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypedDict

from kernel_kiln.console import say
from kernel_kiln.errors import KilnError
from kernel_kiln.pins.download import download, use_rattler_wheel
from kernel_kiln.pins.lockfile import OWN_PINS, read_lock
from kernel_kiln.pins.pin import Pin
from kernel_kiln.process import capture

_PARALLEL_DOWNLOADS = 4


class Source(TypedDict):
    pin: Pin
    path: str


class Layer(TypedDict):
    path: str
    sources: list[Source]


def fetch_into_store(layers: list[Layer]) -> int:
    """Fetch what the layers still lack, and return the number of files that took."""
    unbuilt = _missing([layer["path"] for layer in layers])
    wanted = {
        source["path"]: source["pin"]
        for layer in layers
        if layer["path"] in unbuilt
        for source in layer["sources"]
    }
    pins = {path: wanted[path] for path in sorted(_missing(list(wanted)))}
    with tempfile.TemporaryDirectory(prefix="kiln-fetch-") as name:
        scratch = Path(name)
        if any(pin["registry"] == "conda-forge" for pin in pins.values()):
            rattler = read_lock(OWN_PINS)["rattler"]
            use_rattler_wheel(download(rattler, scratch), scratch)
        pool = ThreadPoolExecutor(_PARALLEL_DOWNLOADS)
        try:
            fetched = pool.map(lambda path: _add_to_store(pins[path], path, scratch), pins)
            for count, file in enumerate(fetched, 1):
                say(f"[{count}/{len(pins)}] fetched {file}")
        finally:
            pool.shutdown(cancel_futures=True)
    return len(pins)


def fetch_for_derivation(pin: Pin, rattler_wheel: str, out: Path) -> None:
    """Be the builder of one fixed-output derivation."""
    with tempfile.TemporaryDirectory() as name:
        if rattler_wheel:
            use_rattler_wheel(Path(rattler_wheel), Path(name))
        shutil.move(download(pin, Path(name)), out)


def _missing(paths: list[str]) -> set[str]:
    command = ["nix-store", "--check-validity", "--print-invalid", *paths]
    return set(capture(command).splitlines()) if paths else set()


def _add_to_store(pin: Pin, expected: str, scratch: Path) -> str:
    with tempfile.TemporaryDirectory(dir=scratch) as folder:
        path = download(pin, Path(folder))
        recursive = ["--recursive"] if path.is_dir() else []
        added = capture(["nix-store", "--add-fixed", *recursive, "sha256", path]).strip()
    if added != expected:
        raise KilnError(f"{pin['file']} unpacked to other contents than its pinned NAR hash")
    return pin["file"]
