"""`--focus`: build only the GPU kernels that a run uses, and learn which those are by running.

The first build has none. Its guard stops each use of a kernel that was left out, and writes it
down. Such a run does not count: Kiln builds those kernels, and runs again.
"""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TypedDict

from kernel_kiln.build import build_kernel
from kernel_kiln.compile.reports import reports_since
from kernel_kiln.project.model import Project
from kernel_kiln.settings import Settings
from kernel_kiln.util import BuildState, KilnError, say, storage
from kernel_kiln.util.focus import LOG_VARIABLE, FocusedKernels, Wanted

# A test that tries kernels one by one finds one in each run. After so many, it gets whole files.
_PATIENT_RUNS = 6
# A whole file can be sharded, so it takes no longer than this share of its kernels.
_MOST_OF_A_FILE, _FEW_KERNELS = 1 / 3, 16
_SLOW_SECONDS = 10


class _Known(TypedDict):
    # Of each kernel that was ever missed, by its symbol.
    hashes: dict[str, int]
    # The symbols that each selection of tests has used.
    used: dict[str, list[str]]


def can_focus(project: Project, settings: Settings) -> bool:
    has_kernels = any(path.endswith(".cu") for each in project.sections for path in each.src)
    return has_kernels and settings.backend in (None, "cuda")


def suggest_focus(folder: Path, since: float) -> None:
    """After a whole build, if one of its sources was slow for having many kernels."""
    for report in sorted(reports_since([folder], since), key=lambda report: -report["seconds"]):
        templates = report["time_spent"]["templates"] if report["time_spent"] else []
        kernels = sum(count for _, count, _ in templates)
        if kernels > _FEW_KERNELS and sum(seconds for _, _, seconds in templates) > _SLOW_SECONDS:
            cause = f"{report['source']} has {kernels} GPU kernels"
            say(f"hint: {cause}; `kiln test --focus` compiles only those that the tests use")
            return


@contextmanager
def focusing(
    project: Project, settings: Settings, selection: Sequence[object]
) -> Iterator["Focus"]:
    if settings.release:
        raise KilnError("a release has all its kernels; drop --focus or KILN_RELEASE", "usage")
    with tempfile.NamedTemporaryFile(prefix="kiln-focus-") as log:
        yield Focus(project, settings, storage.fingerprint(list(selection)), Path(log.name))


class Focus:
    """The focused build of one project, for one selection of tests or workloads."""

    def __init__(self, project: Project, settings: Settings, selection: str, log: Path) -> None:
        self._root, self._selection, self._log = project.root, selection, log
        self._settings = replace(settings, focus=Wanted(kernels=[], whole_sources=[]))
        self._state = BuildState(project.root / self._settings.build_folder)
        self._known: _Known = storage.load(self._state.focus) or _Known(hashes={}, used={})
        self._missed_runs = 0
        self._given_up: set[str] = set()
        # For LOCAL_KERNELS, and for the processes that load the build.
        self.variants = self._state.focused_variants
        self.variables = {LOG_VARIABLE: str(log)}

    def build(self) -> list[Path]:
        hashes, used = self._known["hashes"], self._known["used"].get(self._selection, [])
        wanted = {hashes[name] for name in used if name in hashes}
        whole = set(self._given_up)
        for source, kernels in self._kernels().items():
            share = len(set(used) & {*kernels["built"], *kernels["left_out"]})
            total = len(kernels["built"]) + len(kernels["left_out"])
            if share > max(_FEW_KERNELS, _MOST_OF_A_FILE * total):
                whole.add(source)
        focus = Wanted(kernels=sorted(wanted), whole_sources=sorted(whole))
        return build_kernel(self._root, replace(self._settings, focus=focus))

    def has_missed(self) -> bool:
        """Whether a kernel that is not built was used, since the last `learn`."""
        return "missed " in self._log.read_text()

    def learn(self) -> bool:
        """After a run. Return whether it must be repeated, on a new build."""
        uses = [line.split() for line in self._log.read_text().splitlines()]
        self._log.write_text("")
        missed = {use[1]: int(use[2]) for use in uses if use[0] == "missed"}
        used = {*self._known["used"].get(self._selection, []), *(use[1] for use in uses)}
        self._known["hashes"] |= missed
        self._known["used"][self._selection] = sorted(used)
        storage.save(self._state.focus, self._known)
        if not missed:
            return False
        self._missed_runs += 1
        if self._missed_runs >= _PATIENT_RUNS:
            self._give_up_on(set(missed))
        count = f"{len(missed)} more GPU kernel{'s' * (len(missed) > 1)}"
        say(f"that run needs {count}, and so does not count; building, and running again")
        return True

    def summary(self) -> str:
        kernels = self._kernels().values()
        built = sum(len(each["built"]) for each in kernels)
        left_out = sum(len(each["left_out"]) for each in kernels)
        if not left_out:
            return "--focus left out no GPU kernel"
        total = built + left_out
        return f"--focus built {built} of {total} GPU kernels; the rest were not checked"

    def _kernels(self) -> dict[str, FocusedKernels]:
        """Those of the library that was last linked, by source."""
        return storage.load(self._state.focused_kernels) or {}

    def _give_up_on(self, missed: set[str]) -> None:
        sources = {
            s for s, kernels in self._kernels().items() if missed & kernels["left_out"].keys()
        }
        if sources <= self._given_up:
            problem = "--focus keeps missing kernels that it has built"
            raise KilnError(f"{problem}; let any other run here end, or drop it", "stale-build")
        self._given_up |= sources
