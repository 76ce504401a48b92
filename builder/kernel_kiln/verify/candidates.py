"""Find what a folder offers to test, choose among it, and build that."""

import ast
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from kernel_kiln.build import build_kernel
from kernel_kiln.local_build import build_dependencies, buildable, dependency_tree, own_overrides
from kernel_kiln.project.model import Project
from kernel_kiln.settings import FLAG_VARIABLES, Settings
from kernel_kiln.util import storage
from kernel_kiln.util.console import say, some_of, warn
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.variant.local_kernels import join_overrides, key_of
from kernel_kiln.verify.trace import trace_folder as trace
from kernel_kiln.verify.trace.captures import read_captures
from kernel_kiln.verify.trace.documents import files_in
from kernel_kiln.verify.isolation import DEFAULT_TIMEOUT, Worker, cache_of
from kernel_kiln.verify.model import Solution, Stored
from kernel_kiln.verify.messages import PROJECT_DATA, REFERENCES, BuiltProject, BuiltSolution, Case
from kernel_kiln.verify.trace.solution_build import build_solution, runs_on

_LISTING = "kernel_kiln.verify.worker.listing"
_DEBUG_FLAG = re.compile(r"(?<![^\s,=])(-G|--device-debug|-O0)(?![^\s,])")


@dataclass(frozen=True)
class Selection:
    solution: str
    workload: str
    limit: int | None
    compare_to: str
    capture_root: Path | None

    def roots(self, data: Path) -> list[Path]:
        if self.capture_root and not self.capture_root.is_dir():
            raise KilnError(f"--capture-root is {self.capture_root}, which is no folder; name one")
        return [self.capture_root.absolute(), data] if self.capture_root else [data]


@dataclass(frozen=True)
class Entrant:
    name: str
    author: str
    cases: list[Case]
    build: Callable[[], BuiltProject | BuiltSolution]


def trace_entrants(
    root: Path, selection: Selection, settings: Settings, device: str, timeout: float
) -> list[Entrant]:
    signatures, roots = trace.read_signatures(root), selection.roots(root)
    cases = [
        Case(trace.read_workload(node, signatures[name], roots))
        for name, node in trace.written_workloads(roots, signatures)
    ]
    solutions = trace.read_solutions(root, signatures)
    if not solutions:
        raise KilnError(f"there is no solution in {root / 'solutions'}; add one")
    chosen = [each for each in solutions if selection.solution in each.name]
    _require_some(chosen, "--solution", selection.solution, (each.name for each in solutions))
    if left_out := [each.name for each in chosen if not runs_on(each, device)]:
        if len(left_out) == len(chosen):
            raise KilnError(
                f"{some_of(left_out)} can run only on a GPU, and this run is on the CPU"
            )
        say(f"left out, for want of a GPU: {some_of(left_out)}")
    chosen = [each for each in chosen if runs_on(each, device)]
    wanted = {each.definition for each in chosen}
    served = {case.workload.definition.name for case in cases}
    if wanted & served and (
        idle := [each.name for each in chosen if each.definition not in served]
    ):
        warn(f"not verified, for want of a workload: {some_of(idle)}")
    cases = _select([c for c in cases if c.workload.definition.name in wanted], selection, roots)
    build = partial(_build_solution, root, settings, device, max(timeout, DEFAULT_TIMEOUT))
    return [
        Entrant(solution.name, solution.author, own, partial(build, solution))
        for solution in chosen
        if (own := [c for c in cases if c.workload.definition.name == solution.definition])
    ]


def project_entrant(
    project: Project, selection: Selection, settings: Settings, device: str, worker: Worker
) -> Entrant:
    data = project.root / PROJECT_DATA
    roots, scripts = selection.roots(data), sorted(data.glob("benchmark*.py"))
    if not scripts and not (data / REFERENCES).is_file():
        raise KilnError(
            f"there is no {data / REFERENCES}; declare a reference and workloads there, "
            "as in a kernel that `kiln init` makes"
        )
    if selection.solution not in project.name:
        _require_some([], "--solution", selection.solution, [project.name])
    tree = dependency_tree(project, device)
    for fault in tree.faults:
        raise KilnError(fault)
    worker.environment["LOCAL_KERNELS"] = join_overrides(own_overrides(project) | tree.places)
    cases: list[Case] = []
    if (data / REFERENCES).is_file():
        cases += worker.call(f"{_LISTING}:list_declared", data / REFERENCES, project.name, roots)
        sys.stderr.write(worker.log)
        _mention_unreferenced(project, [data / REFERENCES, *scripts])
    for script in scripts:
        cases += worker.call(f"{_LISTING}:list_script", script, project.name)
    if selection.compare_to == "capture":
        cases = [case for case in cases if case.workload.written]

    def build() -> BuiltProject:
        build_dependencies(buildable(tree), settings, device)
        (variant,) = build_kernel(project.root, replace(settings, backend=device))
        return BuiltProject(key_of(project), project.version, _id_of(variant))

    author = key_of(project).partition("/")[0]
    return Entrant(project.name, author, _select(cases, selection, roots), build)


def _mention_unreferenced(project: Project, declarations: list[Path]) -> None:
    """The package's own public functions. A reference may reach one under another name."""
    with suppress(OSError, SyntaxError, ValueError):
        words = {w for path in declarations for w in re.findall(r"\w+", path.read_text())}
        body = ast.parse((project.package / "__init__.py").read_bytes()).body
        names = [node.name for node in body if isinstance(node, ast.FunctionDef)]
        if idle := [name for name in names if name not in words and not name.startswith("_")]:
            warn(f"not verified, for want of a reference: {some_of(idle)}")


def refuse_debug_settings(project: Project | None, settings: Settings) -> None:
    cause = "DEBUG is set" if settings.profile == "debug" else None
    flags = {name: settings.variables.get(name, "") for name in FLAG_VARIABLES}
    for section in (project.binding, *project.sections) if project else ():
        flags[f"[{section.title}]"] = " ".join((*section.cxx_flags, *section.cuda_flags))
    for place, text in flags.items():
        if flag := _DEBUG_FLAG.search(text):
            cause = f"{place} has {flag[1]}"
    if cause:
        raise KilnError(f"{cause}, and a debug build is not timed; remove that, or `kiln verify`")


def _select(cases: list[Case], selection: Selection, roots: list[Path]) -> list[Case]:
    if not cases:
        kind = "recorded " if selection.compare_to == "capture" else ""
        raise KilnError(f"there is no {kind}workload to run in {roots[0]}; add one")
    names = [f"{case.workload.definition.name}/{case.workload.uuid}" for case in cases]
    chosen, counts = [], Counter[str]()
    for case, name in zip(cases, names, strict=True):
        if selection.workload in name:
            counts[definition := case.workload.definition.name] += 1
            chosen += [case] * (selection.limit is None or counts[definition] <= selection.limit)
    _require_some(chosen, "--workload", selection.workload, names)
    if selection.compare_to == "reference":
        if selection.capture_root:
            _require_used(roots[0], chosen)
        return chosen
    captures = read_captures(roots[0])
    return [replace(case, capture=captures.get(case.workload.uuid, {})) for case in chosen]


def _require_used(capture_root: Path, cases: list[Case]) -> None:
    given = (each for case in cases for each in case.workload.inputs.values())
    paths = (each.path for each in given if isinstance(each, Stored))
    has_workloads = files_in(capture_root / "workloads", ".jsonl")
    if not (has_workloads or any(path.is_relative_to(capture_root) for path in paths)):
        raise KilnError(
            f"{capture_root} has no workload and no input of this run; "
            "name another --capture-root, or add --compare-to capture"
        )


def _require_some(chosen: Sequence[object], flag: str, text: str, names: Iterable[str]) -> None:
    if not chosen:
        raise KilnError(f"{flag} {text!r} selects nothing; give part of {some_of(list(names))}")


def _build_solution(
    root: Path, settings: Settings, device: str, timeout: float, solution: Solution
) -> BuiltSolution:
    if solution.language in ("cpp", "cuda"):
        say(f"building {solution.name}")
    environment = {**os.environ, **settings.variables}
    variant = build_solution(solution, cache_of(root) / "solutions", device, environment, timeout)
    return BuiltSolution(solution, variant, _id_of(variant))


def _id_of(variant: Path) -> str:
    return str(storage.load(variant / "metadata.json")["id"])
