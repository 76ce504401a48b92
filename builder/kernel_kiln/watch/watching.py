"""`kiln test --watch`: repeat a round on each save, and drop one that a save has outdated."""

import os
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn, TypeVar

from kernel_kiln.util import KilnError, diagnostic_of, say, show, some_of
from kernel_kiln.watch.builds import Builds
from kernel_kiln.watch.saves import Saves
from kernel_kiln.watch.steps import Steps
from kernel_kiln.watch.unwanted import is_unwanted

T = TypeVar("T")

# A build that was worth finishing stops being so when its wanted compiles end.
_RECONSIDER_SECONDS = 0.5


class _OutdatedError(Exception):
    """A save has made the rest of this round pointless."""


class WatchingSteps(Steps):
    """Steps that end the round early if a file is edited."""

    def __init__(self, folder: Path, roots: list[Path]) -> None:
        super().__init__(folder, is_reused=True)
        self._saves = Saves(*roots)
        self._builds = Builds()

    def run(self, one_round: Callable[[Steps], int]) -> NoReturn:
        try:
            while True:
                self._round(one_round)
        finally:
            self._warm.close()
            self._builds.close()

    def _round(self, one_round: Callable[[Steps], int]) -> None:
        self._warm.start()
        self.changed_roots = self._saves.begin_round()
        try:
            one_round(self)
        except (KilnError, OSError) as error:
            show(diagnostic_of(error))
        except _OutdatedError:
            names = sorted(map(os.path.relpath, self._saves.edits()))
            # pytest may have been in the middle of a line.
            print(file=sys.stderr)
            say(f"{some_of(names, 3)} changed; starting again")
            return
        # If the warm process proved unfit, the next one gets ready while the user reads.
        self._warm.start()
        self._builds.reap()
        say("watching for changes; Ctrl-C stops")
        while not self._saves.has_any():
            self._saves.wait()

    def depend_on(self, root: Path) -> None:
        self._saves.add_project(root)

    def build(self, step: Callable[[], T]) -> T:
        saves, began_ns = self._saves, time.time_ns()

        def wait(channel: Connection) -> None:
            while not channel.poll():
                edits = saves.edits()
                if is_unwanted(saves.roots, edits, began_ns):
                    raise _OutdatedError
                saves.wait(channel, _RECONSIDER_SECONDS if edits else None)

        try:
            result = self._builds.run(step, wait)
        except KilnError:
            self.note_failed_build()
            raise
        saves.add_files_that_were_read()
        if saves.edits():
            raise _OutdatedError
        return result

    def note_failed_build(self) -> None:
        self._saves.add_included_files()

    def _wait(self, channel: Connection) -> None:
        while not channel.poll():
            if self._saves.edits():
                raise _OutdatedError
            self._saves.wait(channel)
