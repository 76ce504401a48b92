"""Find a folder's candidates, and select their cases."""

import ast
import os
import re
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.build import build_kernel
from kernel_kiln.focus import Focus
from kernel_kiln.local_build import build_dependencies, buildable, dependency_tree, own_overrides
from kernel_kiln.project.model import Project
from kernel_kiln.settings import Settings
from kernel_kiln.util import KilnError, say, some_of, warn
from kernel_kiln.variant.local_kernels import join_overrides, key_of
from kernel_kiln.verify import DEFAULT_TIMEOUT
from kernel_kiln.verify.isolation import Worker, cache_of
from kernel_kiln.verify.messages import Built, BuiltProject, BuiltSolution, Case
from kernel_kiln.verify.model import PROJECT_DATA, REFERENCES, Solution, Stored
from kernel_kiln.verify.trace import trace_folder
from kernel_kiln.verify.trace.documents import files_in
from kernel_kiln.verify.trace.solution_build import build_solution, variant_id
from kernel_kiln.verify.trace.solution_project import runs_on

_LISTING = "kernel_kiln.verify.worker.listing"


class Selection(NamedTuple):
    solution: str
    workload: str
    limit: int | None
    compare_to: str
    capture_root: Path | None

    def roots(self, data: Path) -> list[Path]:
        if self.capture_root and not self.capture_root.is_dir():
            raise KilnError(f"--capture-root {self.capture_root} is not a folder", "usage")
        return [self.capture_root.absolute(), data] if self.capture_root else [data]


class Candidate(NamedTuple):
    """What is verified: a kernel project, or one solution of a Trace folder."""

    name: str
    author: str
    cases: list[Case]
    build: Callable[[], Built]
    focus: Focus | None = None


def trace_candidates(
    root: Path, selection: Selection, settings: Settings, device: str, timeout: float
) -> list[Candidate]:
    signatures, roots = trace_folder.read_signatures(root), selection.roots(root)
    cases = []
    for name, node in trace_folder.workload_nodes(roots, signatures):
        cases.append(Case(trace_folder.read_workload(node, signatures[name], roots)))
    solutions = trace_folder.read_solutions(root, signatures)
    if not solutions:
        raise KilnError(f"there is no solution in {root / 'solutions'}", "nothing-to-verify")
    solutions = _select_solutions(solutions, selection.solution, device)
    wanted = {each.definition for each in solutions}
    cases = [case for case in cases if case.workload.definition.name in wanted]
    covered = {case.workload.definition.name for case in cases}
    if cases and (skipped := [each.name for each in solutions if each.definition not in covered]):
        warn(f"no workload, so not verified: {some_of(skipped)}", "not-verified")
    cases = _select(cases, selection, roots)

    def build(solution: Solution) -> BuiltSolution:
        if solution.is_native:
            say(f"building {solution.name}")
        environment, limit = {**os.environ, **settings.variables}, max(timeout, DEFAULT_TIMEOUT)
        variant = build_solution(solution, cache_of(root) / "solutions", device, environment, limit)
        return BuiltSolution(solution, variant, variant_id(variant))

    candidates = []
    for each in solutions:
        if own := [case for case in cases if case.workload.definition.name == each.definition]:
            candidates.append(Candidate(each.name, each.author, own, partial(build, each)))
    return candidates


def project_candidate(
    project: Project,
    selection: Selection,
    settings: Settings,
    device: str,
    worker: Worker,
    focus: Focus | None,
) -> Candidate:
    data = project.root / PROJECT_DATA
    roots, scripts = selection.roots(data), sorted(data.glob("benchmark*.py"))
    if not scripts and not (data / REFERENCES).is_file():
        hint = "declare a reference and workloads there, as in a kernel that `kiln init` makes"
        raise KilnError(f"there is no {data / REFERENCES}; {hint}", "nothing-to-verify")
    if selection.solution not in project.name:
        raise _nothing_selected("--solution", selection.solution, [project.name])
    tree = dependency_tree(project, device)
    for problem in tree.errors:
        raise KilnError(problem, "bad-dependency")
    overrides = own_overrides(project) | tree.places
    if focus:
        overrides[key_of(project)] = focus.variants
        worker.environment |= focus.variables
    worker.environment["LOCAL_KERNELS"] = join_overrides(overrides)
    cases: list[Case] = []
    if (data / REFERENCES).is_file():
        cases += worker.call(f"{_LISTING}:list_declared", data / REFERENCES, project.name, roots)
        sys.stderr.write(worker.log)
        _warn_of_unreferenced(project, [data / REFERENCES, *scripts])
    for script in scripts:
        cases += worker.call(f"{_LISTING}:list_script", script, project.name)
    if selection.compare_to == "capture":
        cases = [case for case in cases if case.workload.written]

    def build() -> BuiltProject:
        build_dependencies(buildable(tree), settings, device)
        own = replace(settings, backend=device)
        (variant,) = focus.build() if focus else build_kernel(project.root, own)
        return BuiltProject(key_of(project), project.version, variant_id(variant))

    author = key_of(project).partition("/")[0]
    return Candidate(project.name, author, _select(cases, selection, roots), build, focus)


def _warn_of_unreferenced(project: Project, declarations: list[Path]) -> None:
    """Name the public functions that no benchmark file mentions, even in a `call=`."""
    with suppress(OSError, SyntaxError, ValueError):
        words = {w for path in declarations for w in re.findall(r"\w+", path.read_text())}
        body = ast.parse((project.package / "__init__.py").read_bytes()).body
        names = [node.name for node in body if isinstance(node, ast.FunctionDef)]
        if skipped := [name for name in names if name not in words and not name.startswith("_")]:
            warn(f"no reference, so not verified: {some_of(skipped)}", "not-verified")


def _select_solutions(solutions: list[Solution], text: str, device: str) -> list[Solution]:
    chosen = [each for each in solutions if text in each.name]
    if not chosen:
        raise _nothing_selected("--solution", text, [each.name for each in solutions])
    skipped = [each.name for each in chosen if not runs_on(each, device)]
    if len(skipped) == len(chosen):
        raise KilnError(f"this run is on the CPU, and {some_of(skipped)} must have a GPU", "no-gpu")
    if skipped:
        say(f"skipped, as this run has no GPU: {some_of(skipped)}")
    return [each for each in chosen if each.name not in skipped]


def _select(cases: list[Case], selection: Selection, roots: list[Path]) -> list[Case]:
    if not cases:
        kind = "recorded " if selection.compare_to == "capture" else ""
        raise KilnError(f"there is no {kind}workload to run in {roots[0]}", "nothing-to-verify")
    names = [f"{case.workload.definition.name}/{case.workload.uuid}" for case in cases]
    chosen, counts = [], Counter[str]()
    for case, name in zip(cases, names, strict=True):
        definition = case.workload.definition.name
        if selection.workload in name and counts[definition] != selection.limit:
            counts[definition] += 1
            chosen.append(case)
    if not chosen:
        raise _nothing_selected("--workload", selection.workload, names)
    if selection.compare_to == "reference":
        if selection.capture_root:
            _require_used(roots[0], chosen)
        return chosen
    captures = trace_folder.read_captures(roots[0])
    return [case._replace(capture=captures.get(case.workload.uuid, {})) for case in chosen]


def _require_used(capture_root: Path, cases: list[Case]) -> None:
    given = (each for case in cases for each in case.workload.inputs.values())
    paths = (each.path for each in given if isinstance(each, Stored))
    has_workloads = files_in(capture_root / "workloads", ".jsonl")
    if not (has_workloads or any(path.is_relative_to(capture_root) for path in paths)):
        hint = "name another --capture-root, or add --compare-to capture"
        raise KilnError(f"{capture_root} has no workload and no input of this run; {hint}", "usage")


def _nothing_selected(flag: str, text: str, names: list[str]) -> KilnError:
    return KilnError(f"{flag} {text!r} selects nothing; give part of {some_of(names)}", "usage")
