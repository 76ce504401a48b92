"""Put pinned files in the Nix store, so that everything after that builds offline.

The flake says what to fetch in a *manifest*: a list of layers, each with the store path that
it would have when built, and the pins that it is built from.
"""

import shutil
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NotRequired, TypedDict

from kernel_kiln.pins.download import contents, download, download_archive
from kernel_kiln.pins.download_progress import DownloadProgress
from kernel_kiln.pins.mirrors import Mirrors
from kernel_kiln.pins.pin import Pin
from kernel_kiln.util import KilnError
from kernel_kiln.util.process import capture

_PARALLEL_DOWNLOADS = 4


class StorePin(TypedDict):
    """A pin, and the path that it has in the store."""

    pin: Pin
    path: str
    # Whether Nix wants it while it evaluates the flake, even if the layer is built.
    early: NotRequired[bool]


class Layer(TypedDict):
    path: str
    sources: list[StorePin]


def needed_sources(layers: list[Layer]) -> list[StorePin]:
    unbuilt = _missing([layer["path"] for layer in layers])
    return [
        source
        for layer in layers
        for source in layer["sources"]
        if layer["path"] in unbuilt or source.get("early")
    ]


def fetch_into_store(sources: list[StorePin], mirrors: Mirrors) -> None:
    """Fetch those that the store lacks."""
    by_path = {source["path"]: source for source in sources}
    # A file that is wanted both whole and unpacked is downloaded once.
    by_file = defaultdict(list)
    for path in sorted(_missing(list(by_path))):
        pin = by_path[path]["pin"]
        by_file[pin.get("sha256", path)].append(by_path[path])
    if not by_file:
        return
    # The largest go first, so that no long one is left to run alone.
    groups = sorted(by_file.values(), key=lambda group: -group[0]["pin"].get("size", 0))
    progress = DownloadProgress([group[0]["pin"] for group in groups])
    with progress.reporting():
        pool = ThreadPoolExecutor(_PARALLEL_DOWNLOADS)
        try:
            list(pool.map(lambda group: _fetch_group(group, mirrors, progress), groups))
        finally:
            pool.shutdown(cancel_futures=True)


def fetch_for_derivation(pin: Pin, mirrors: Mirrors, archive: Path | None, out: Path) -> None:
    """Be the builder of one fixed-output derivation. `archive` is the pin's file, if Nix has it."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fetched = contents(pin, archive, folder) if archive else download(pin, folder, mirrors)
        shutil.move(fetched, out)


def _missing(paths: list[str]) -> set[str]:
    command = ["nix-store", "--check-validity", "--print-invalid", *paths]
    return set(capture(command, timeout=None).splitlines()) if paths else set()


def _fetch_group(sources: list[StorePin], mirrors: Mirrors, progress: DownloadProgress) -> None:
    pin = sources[0]["pin"]
    with tempfile.TemporaryDirectory(prefix="kiln-fetch-") as name:
        folder = Path(name)
        with progress.downloading(pin, folder):
            if pin["registry"] == "git":
                _add_to_store(download(pin, folder, mirrors), sources[0])
                return
            archive = download_archive(pin, folder, mirrors)
            for source in sources:
                _add_to_store(contents(source["pin"], archive, folder), source)


def _add_to_store(path: Path, source: StorePin) -> None:
    recursive = ["--recursive"] if path.is_dir() else []
    added = capture(["nix-store", "--add-fixed", *recursive, "sha256", path], timeout=None)
    if added.strip() != source["path"]:
        raise KilnError(f"{path.name} does not match its pinned hash", "hash-mismatch")
    if recursive:
        shutil.rmtree(path)
