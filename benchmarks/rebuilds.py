"""Time Kiln beside torch.utils.cpp_extension and plain CMake, on any kernel folders."""

import argparse
import json
import shlex
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from edits import Edit, find_edits
from kernel_kiln.project.reader import read_project
from measure import PeakMemory, Watch, seconds
from report import FLOOR, MEMORY, Results, tables
from tools import KILN, PEERS, Subject, Tool

SECOND = "second project"
IN_PLACE = "device edit in place"
FOCUSED = "focused test"
WATCHED = "device edit under a watch"
CASES = (
    *("cold", SECOND, "no change", "Python edit"),
    *("C++ edit", "host edit", "device edit", IN_PLACE, WATCHED, FOCUSED, "release"),
)
_QUICK_RUNS = 21
_READING_SECONDS = 5


class Contest:
    """The cases of one kernel. The tools take turns, and who goes first rotates."""

    def __init__(self, subject: Subject, options: argparse.Namespace) -> None:
        self.subject, self.options = subject, options
        names = [KILN] if options.saved_peers else [KILN, *options.peers]
        self.tools = [Tool(name, subject) for name in names]
        self.samples: dict[str, dict[str, list[float]]] = {}
        self._edits = 0
        # The case in which each file was first edited.
        self._first_cases: dict[str, str] = {}

    def cold(self, case: str) -> None:
        def build(tool: Tool) -> float:
            self.subject.empty_cache()
            commands = tool.start_afresh()
            with PeakMemory() as peak:
                taken = seconds(commands, tool.root, self.subject.env)
            tool.settle()
            self._note(f"{case} {MEMORY}", tool.name, peak.bytes / 2**20)
            return taken

        self._alternate(case, build)

    def second_project(self) -> None:
        """A first build, after Kiln has built another project."""
        other = Subject(
            self.options.first_project.resolve(), self.subject.scratch / "other", self.subject.env
        )
        first, env = Tool(KILN, other), self.subject.env
        seconds(first.start_afresh(), first.root, env)
        first.settle()
        kiln = self.tools[0]
        self._take_peers(SECOND, "cold")
        for _ in range(self.options.runs):
            self._note(SECOND, KILN, seconds(kiln.start_afresh(), kiln.root, env))
            kiln.settle()

    def edit(self, case: str, edit: Edit) -> None:
        # A peer runs the same command for every edit of one file, so its timings serve them all.
        if earlier := self._first_cases.get(edit.file):
            self._take_peers(case, earlier)
        else:
            self._note(f"first {case}", KILN, self._rebuild(edit, self.tools[0]))
            self._first_cases[edit.file] = case
        self._alternate(case, partial(self._rebuild, edit))

    def watched_edit(self, edit: Edit) -> None:
        """From the save to the new build. No test is run."""
        kiln = self.tools[0]
        self._take_peers(WATCHED, "device edit")
        command = [sys.executable, "-m", "kernel_kiln", "test", "--watch", "--", "--version"]
        with Watch(command, kiln.root, self.subject.env) as watch:
            for run in range(self.options.runs + 1):
                watch.seconds_until("kiln: watching")
                kiln.settle()
                time.sleep(_READING_SECONDS)
                self._edits += 1
                edit.apply(kiln.root, self._edits)
                taken = watch.seconds_until("built ")
                # The first one shows the watch which source is being edited.
                if run:
                    self._note(WATCHED, KILN, taken)
                    print(f"{self.subject.root.name}, {WATCHED}, {KILN}: {taken:.1f} s")

    def focused_test(self, edit: Edit) -> None:
        """From a device edit to one test's verdict. The peers are timed for their rebuild alone."""
        kiln, env = self.tools[0], self.subject.env
        test = [sys.executable, "-m", "kernel_kiln", "test", "--focus", "--", *self.options.test]
        first = seconds([test], kiln.root, env)
        print(f"{self.subject.root.name}, the first --focus: {first:.1f} s")

        def measure(tool: Tool) -> float:
            if tool is not kiln:
                return self._rebuild(edit, tool)
            kiln.settle()
            self._edits += 1
            edit.apply(kiln.root, self._edits)
            return seconds([test], kiln.root, env)

        self._alternate(FOCUSED, measure)

    def _take_peers(self, case: str, earlier: str) -> None:
        self.samples[case] = {
            p: [*times] for p, times in self.samples[earlier].items() if p != KILN
        }

    def quick(self, case: str, edit: Edit | None) -> None:
        kiln, env = self.tools[0], self.subject.env
        for _ in range(_QUICK_RUNS):
            self._note(case, KILN, self._rebuild(edit, kiln))
            self._note(case, FLOOR, seconds([[sys.executable, "-c", FLOOR]], kiln.root, env))

    def _rebuild(self, edit: Edit | None, tool: Tool) -> float:
        before = tool.library()
        if edit:
            self._edits += 1
            edit.apply(tool.root, self._edits)
        taken = seconds([tool.rebuild], tool.root, self.subject.env)
        tool.settle()
        if edit and tool.library() == before:
            raise SystemExit(f"the edit of {edit.file} did not change {tool.name}'s library")
        return taken

    def _alternate(self, case: str, measure: Callable[[Tool], float]) -> None:
        for run in range(self.options.runs):
            first = (run + len(self.samples)) % len(self.tools)
            for tool in self.tools[first:] + self.tools[:first]:
                spent = sum(self.samples.get(case, {}).get(tool.name, []))
                if tool.name == KILN or spent < self.options.patience:
                    taken = measure(tool)
                    self._note(case, tool.name, taken)
                    print(f"{self.subject.root.name}, {case}, {tool.name}: {taken:.1f} s")

    def _note(self, case: str, tool: str, value: float) -> None:
        self.samples.setdefault(case, {}).setdefault(tool, []).append(round(value, 3))


def _measure(root: Path, options: argparse.Namespace, results: Results, *, release: bool) -> None:
    variables = {"KILN_BACKEND": options.backend or "", "KILN_RELEASE": str(int(release))}
    variables["TORCH_CUDA_ARCH_LIST"] = "" if release else options.arch
    with tempfile.TemporaryDirectory() as scratch:
        subject = Subject(root, Path(scratch), variables)
        contest, edits = Contest(subject, options), find_edits(subject)
        cases = ["release"] if release else ["cold", *options.cases]
        # A focused build needs no whole one before it.
        if options.saved_peers and list(options.cases) == [FOCUSED]:
            contest.tools[0].start_afresh()
            cases = [FOCUSED]
        for case in cases:
            if case in contest.samples:
                continue
            if case == ("release" if release else "cold"):
                contest.cold(case)
            elif case == SECOND:
                contest.second_project()
            elif case in ("no change", "Python edit"):
                contest.quick(case, edits.get(case))
            elif case == FOCUSED:
                contest.focused_test(edits["device edit"])
            elif case == IN_PLACE and "device edit" in contest.samples:
                contest.edit(case, replace(edits["device edit"], adds_line=False))
            elif case == WATCHED and "device edit" in contest.samples:
                contest.watched_edit(edits["device edit"])
            elif case in edits:
                contest.edit(case, edits[case])
            title = f"{root.name} ({subject.toolchain.backend.name}, {subject.jobs} cores)"
            saved = results.setdefault(title, {})
            for name, samples in contest.samples.items():
                saved[name] = saved.get(name, {}) | samples
            options.results.write_text(json.dumps(results))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("kernels", nargs="+", type=Path, help="folders with a build.toml")
    add("--backend", choices=["cpu", "cuda"], help="default: the installed Torch's")
    add("--arch", default="9.0", help="the GPU architecture (default: %(default)s)")
    add(
        "--cases",
        nargs="+",
        choices=CASES,
        default=CASES[:-2],
        help="default: all but the last two",
    )
    add(
        "--test", type=shlex.split, default=[], help=f"pytest's arguments for a {FOCUSED}, on a GPU"
    )
    add("--peers", nargs="+", choices=PEERS, default=PEERS, help="default: both")
    example = Path(__file__).parents[1] / "kernels-example/swiglu"
    add("--first-project", type=Path, default=example, help=f"built before a {SECOND}")
    add("--runs", type=int, default=3, help="default: %(default)s")
    add("--patience", type=float, default=600, help="seconds on a case after which a peer rests")
    add("--results", type=Path, default=Path("bench.json"), help="added to, as the cases end")
    add("--saved-peers", action="store_true", help="run Kiln alone; keep the peers' results")
    options = parser.parse_args()
    results = json.loads(options.results.read_text()) if options.results.exists() else {}
    for root in options.kernels:
        backends = {section.backend for section in read_project(root).sections}
        if not backends & ({options.backend} if options.backend else {"cpu", "cuda"}):
            print(f"{root} has nothing to compile for {options.backend or 'cpu or cuda'}")
            continue
        if list(options.cases) != ["release"]:
            _measure(root.resolve(), options, results, release=False)
        if "release" in options.cases:
            _measure(root.resolve(), options, results, release=True)
    print(tables(results))


if __name__ == "__main__":
    main()
