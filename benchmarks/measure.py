"""Time commands, and watch the memory of all that they start."""

import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

_SAMPLE_SECONDS = 0.2


def seconds(commands: list[list[str]], folder: Path, env: dict[str, str]) -> float:
    start = time.perf_counter()
    for command in commands:
        result = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
        if result.returncode != 0:
            raise SystemExit(f"{(result.stdout + result.stderr)[-5000:]}\n{command[:3]} failed")
    return time.perf_counter() - start


class Watch:
    """A command that goes on until it is stopped."""

    def __init__(self, command: list[str], folder: Path, env: dict[str, str]) -> None:
        self._process = subprocess.Popen(
            command,
            cwd=folder,
            env=env,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.terminate()
        self._process.communicate()

    def seconds_until(self, start_of_line: str) -> float:
        start, output = time.perf_counter(), ""
        for line in self._process.stdout or ():
            output += line
            if line.startswith(start_of_line):
                return time.perf_counter() - start
            if line.startswith("kiln: error"):
                break
        raise SystemExit(f"{output[-5000:]}\nthe watch failed")


class PeakMemory:
    """The highest sum of resident memory over this process's descendants."""

    def __enter__(self) -> "PeakMemory":
        self.bytes = 0
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._done.wait(_SAMPLE_SECONDS):
            total = 0
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    total += process.memory_info().rss
            self.bytes = max(self.bytes, total)
