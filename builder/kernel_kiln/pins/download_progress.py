"""Say how much there is to download, and how much of it is done."""

import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from kernel_kiln.pins.pin import Pin
from kernel_kiln.util import plural, say

# Seconds between reports on the files that are under way. A log gets fewer than a terminal.
_INTERVAL = 2 if sys.stderr and sys.stderr.isatty() else 20


def format_size(size: int) -> str:
    if size >= 1e9:
        return f"{size / 1e9:.1f} GB"
    return f"{size / 1e6:.0f} MB" if size >= 1e6 else f"{max(size / 1e3, 1):.0f} kB"


class DownloadProgress:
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

        def report() -> None:
            while not ended.wait(_INTERVAL):
                self._report_active()

        threading.Thread(target=report, daemon=True).start()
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

    def _report_active(self) -> None:
        with self._lock:
            shares = []
            for folder, pin in self._active.items():
                if pin.get("size", 0) > 20e6:
                    shares.append(f"{pin['name']} {100 * _largest_file(folder) // pin['size']}%")
            if shares:
                say(f"downloading {', '.join(shares)}")


def _largest_file(folder: Path) -> int:
    sizes = [0]
    for parent, _, names in os.walk(folder):
        for name in names:
            # The downloader renames and removes its files meanwhile.
            with suppress(OSError):
                sizes.append(Path(parent, name).lstat().st_size)
    return max(sizes)
