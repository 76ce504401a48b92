"""Which of the Hub's failures may pass, and how long to wait for that."""

import os
import random
import re
import time

from kernel_kiln.util import KilnError, say

RETRIES_VARIABLE, TIMEOUT_VARIABLE = "KILN_HUB_RETRIES", "KILN_HUB_TIMEOUT"
_DEFAULTS = {RETRIES_VARIABLE: 8, TIMEOUT_VARIABLE: 120}
_LONGEST_WAIT = 60
# The Hub's rate limits start anew every five minutes.
_LONGEST_ASKED_WAIT = 310
# Each lost race is another upload's commit, as when every job of a CI matrix sends its variant.
_MOST_LOST_RACES = 50


class PassingError(KilnError):
    """The same request may succeed later."""

    def __init__(
        self, message: str, code: str, *, may_have_happened: bool = False, wait: int | None = None
    ) -> None:
        super().__init__(message, code)
        self.may_have_happened = may_have_happened
        # In seconds, if the Hub has said.
        self.wait = wait


class BranchMovedError(PassingError):
    """Another commit reached the branch first."""


class Retries:
    """The attempts that are left for one step of an upload."""

    def __init__(self) -> None:
        self._most, self._failures, self._lost_races = setting(RETRIES_VARIABLE), 0, 0

    def wait_or_raise(self, error: PassingError) -> None:
        if isinstance(error, BranchMovedError):
            self._lost_races += 1
            if self._lost_races > _MOST_LOST_RACES:
                raise error
            return
        self._failures += 1
        if self._failures > self._most or (error.wait or 0) > _LONGEST_ASKED_WAIT:
            raise error
        # By chance, so that jobs which met once do not meet again.
        seconds = min(2**self._failures, _LONGEST_WAIT) * random.uniform(0.5, 1)
        seconds = seconds if error.wait is None else error.wait
        say(f"{str(error).rpartition('; ')[0]}; trying again in {seconds:.0f} s")
        time.sleep(seconds)


def setting(name: str) -> int:
    text = os.environ.get(name, "").strip() or str(_DEFAULTS[name])
    if not re.fullmatch(r"[0-9]{1,6}", text) or (name == TIMEOUT_VARIABLE and not int(text)):
        default = _DEFAULTS[name]
        raise KilnError(f"{name} is {text!r}; use a whole number such as {default}", "bad-setting")
    return int(text)
