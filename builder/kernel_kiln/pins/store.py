"""Put pinned files in the Nix store, so that everything after that builds offline.

The flake says what to fetch in a *manifest*: a list of layers, each with the store path that
it would have when built, and the pins that it is built from.
"""

import os
import shutil
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NotRequired, TypedDict

from kernel_kiln.pins.download import contents, download, download_archive, format_size
from kernel_kiln.pins.mirrors import Mirrors
from kernel_kiln.pins.pin import Pin
from kernel_kiln.util import KilnError, plural, say
from kernel_kiln.util.process import capture

_PARALLEL_DOWNLOADS = 4
# Seconds between reports on the files that are under way. A log gets fewer than a terminal.
_INTERVAL = 2 if sys.stderr and sys.stderr.isatty() else 20


class StorePin(TypedDict):
    """A pin, and the path that it has in the store."""

    pin: Pin
    path: str
    # Whether Nix wants it while it evaluates the flake, even if the layer is built.
    early: NotRequired[bool]


class Layer(TypedDict):
    path: str
    sources: list[StorePin]


class _Progress:
    """Reports each finished file, and the share of each large one that has arrived."""

    def __init__(self, pins: Sequence[Pin]) -> None:
        self._pins = pins
        self._total = sum(pin.get("size", 0) for pin in pins)
        self._done: list[Pin] = []
        self._active: dict[Path, Pin] = {}
        self._lock = threading.Lock()

    @contextmanager
    def reporting(self) -> Iterator[None]:
        # A git commit has no size, nor has a pin in an older lock.
        unknown = sum("size" not in pin for pin in self._pins)
        size = f", {format_size(self._total)}" if self._total else ""
        rest = f" ({unknown} of unknown size)" if unknown else ""
        say(f"downloading {plural(len(self._pins), 'file')}{size}{rest}")
        ended = threading.Event()
        threading.Thread(target=self._report_until, args=[ended], daemon=True).start()
        try:
            yield
        finally:
            ended.set()

    @contextmanager
    def downloading(self, pin: Pin, folder: Path) -> Iterator[None]:
        with self._lock:
            self._active[folder] = pin
        yield
        with self._lock:
            self._done.append(self._active.pop(folder))
            done = sum(each.get("size", 0) for each in self._done)
            share = f" ({format_size(done)} of {format_size(self._total)})" if done else ""
            say(f"[{len(self._done)}/{len(self._pins)}] fetched {pin['file']}{share}")

    def _report_until(self, ended: threading.Event) -> None:
        while not ended.wait(_INTERVAL):
            with self._lock:
                shares = [
                    f"{pin['name']} {100 * _largest_file(folder) // pin['size']}%"
                    for folder, pin in self._active.items()
                    if pin.get("size", 0) > 20e6
                ]
                if shares:
                    say(f"downloading {', '.join(shares)}")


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
        source = by_path[path]
        by_file[source["pin"].get("sha256", path)].append(source)
    if not by_file:
        return
    # The largest go first, so that no long one is left to run alone.
    groups = sorted(by_file.values(), key=lambda group: -group[0]["pin"].get("size", 0))
    progress = _Progress([group[0]["pin"] for group in groups])
    with progress.reporting(), ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool:
        # After an error or Ctrl-C, `map` cancels the downloads that have not begun.
        list(pool.map(lambda group: _fetch_group(group, mirrors, progress), groups))


def fetch_for_derivation(pin: Pin, mirrors: Mirrors, archive: Path | None, out: Path) -> None:
    """Be the builder of one fixed-output derivation. `archive` is the pin's file, if Nix has it."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        fetched = contents(pin, archive, folder) if archive else download(pin, folder, mirrors)
        shutil.move(fetched, out)


def _missing(paths: list[str]) -> set[str]:
    command = ["nix-store", "--check-validity", "--print-invalid", *paths]
    return set(capture(command, timeout=None).splitlines()) if paths else set()


def _fetch_group(sources: list[StorePin], mirrors: Mirrors, progress: _Progress) -> None:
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


def _largest_file(folder: Path) -> int:
    sizes = [0]
    for parent, _, names in os.walk(folder):
        for name in names:
            # The downloader renames and removes its files meanwhile.
            with suppress(OSError):
                sizes.append(Path(parent, name).lstat().st_size)
    return max(sizes)
