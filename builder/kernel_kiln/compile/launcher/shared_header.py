"""The precompiled header that projects share: the part of Torch that nearly every source has.

It is made without the project's include folders, and used only where those would change nothing.
"""

import os
import re

from kernel_kiln.compile.caches import note_use
from kernel_kiln.compile.inputs import find_inputs
from kernel_kiln.compile.launcher.job import Job
from kernel_kiln.compile.launcher.precompiled_header import PrecompiledHeader
from kernel_kiln.compile.launcher.trim.parts import UMBRELLAS
from kernel_kiln.compile.reports import Strategy
from kernel_kiln.cxx.includes import includes_in
from kernel_kiln.util import UserCache

_HEADER_OF = {"TORCH_LIBRARY": "/library.h>", "PYBIND11_MODULE": "/pybind.h>"}
_BINDING = re.compile("|".join(_HEADER_OF))


class SharedHeader(PrecompiledHeader):
    strategy = Strategy.SHARED_PRECOMPILED
    is_shared = True

    def __init__(self, job: Job, flags: list[str], preamble: str) -> None:
        self._whole_flags = flags
        trimmed = job.relative(job.records.state.trimmed)
        # The trim stage puts its folder first.
        has_trimmed = flags[1:2] == ["-isystem"] and flags[2].startswith(trimmed)
        self._trimmed = job.root / flags[2] if has_trimmed else None
        rest = flags[3:] if has_trimmed else flags[1:]
        common = [flag for flag in rest if not re.match(r"-I.", flag) and trimmed not in flag]
        folder = UserCache().precompiled
        super().__init__(job, [flags[0], *common], preamble, {}, folder)

    def is_usable(self) -> bool:
        """Whether it is current, and this source would read the same files without it."""
        if not self.is_current():
            return False
        records = self._job.records
        unread = find_inputs(records, self._whole_flags, self.inputs).lookups["unread"]
        if not set(unread) <= set(self.unread) or self._has_trimmed_input():
            return False
        note_use(records.state, self.path.parent)
        return True

    def serves_for(self, whole_preamble: str) -> bool:
        """Whether the source needs none of its own. A binding uses little else of Torch."""
        names = {include.name for include in includes_in(whole_preamble)}
        names -= {include.name for include in includes_in(self.preamble)}
        is_rest_light = all(name in UMBRELLAS or "/" not in name for name in names)
        macros = set(_BINDING.findall(self._job.text.code))
        # It must hold the heavy header that each of those needs, which an umbrella may bring late.
        has_headers = all(_HEADER_OF[macro] in self.preamble for macro in macros)
        return is_rest_light and bool(macros) and has_headers

    def can_be_made(self) -> bool:
        """Whether it is missing, and has a place."""
        if self.is_current() or self.has_failed():
            return False
        try:
            self.path.parents[1].mkdir(parents=True, exist_ok=True)
        except OSError:
            return False
        return os.access(self.path.parents[1], os.W_OK)

    def _has_trimmed_input(self) -> bool:
        if not self._trimmed:
            return False
        names = [str(path).removeprefix(str(self._trimmed)) for path in self._trimmed.rglob("*.h")]
        return any(path.endswith(tuple(names)) for path in self.inputs)
