"""`kiln check`."""

import argparse
import os
from dataclasses import replace
from typing import Any

from kernel_kiln.audit.quick import package_warnings
from kernel_kiln.check.linked import has_parser
from kernel_kiln.check.wording import listing
from kernel_kiln.cli.answer import Answer, add_json_option, answering, outcome_of
from kernel_kiln.cli.several.kernels import Kernels
from kernel_kiln.generate import generate_sources
from kernel_kiln.project.build_lock import locked
from kernel_kiln.project.built_backends import COMPILED_BACKENDS, split_backends
from kernel_kiln.project.files import check_sources, read_python
from kernel_kiln.project.model import Project
from kernel_kiln.project.reader import read_project
from kernel_kiln.settings import Settings, read_settings
from kernel_kiln.toolchain.free_threading import how_to_get_parser, is_free_threaded
from kernel_kiln.util import KilnError, some_of, warn


def add_check_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--backend", choices=COMPILED_BACKENDS, help="default: each that build.toml lists")
    add("--strict", action="store_true", help="fail on warnings too")
    add("--load", action="store_true", help="then build, load, and ask Torch's dispatcher")
    add_json_option(parser)


def check(arguments: argparse.Namespace) -> int:
    if kernels := Kernels.below(arguments.dir):
        with answering(arguments, kernels={}) as answer:
            _check_all(kernels, arguments, answer)
        return 0
    with answering(arguments, **_no_facts()) as answer:
        project = read_project(arguments.dir)
        _check(project, arguments, answer)
        if arguments.load:
            _build_and_load(project, arguments, answer)
    return 0


def _no_facts() -> dict[str, Any]:
    return {"not_built": [], "python": [], "backends": {}, "loaded": []}


def _check_all(kernels: Kernels, arguments: argparse.Namespace, answer: Answer) -> None:
    answers = {root: Answer(_no_facts(), answer.as_json) for root in kernels.roots}
    if arguments.backend:
        kernels.skip_unbuilt(arguments.backend)
    for root in kernels.remaining:
        answer.tell(f"== {kernels.name(root)}")
        with kernels.attempt(root):
            _check(read_project(root), arguments, answers[root])
    if arguments.load:
        from kernel_kiln.build import build_kernel
        from kernel_kiln.cli.several.pool import build_side_by_side

        settings = _settings(arguments)
        kernels.skip_unbuilt(settings.backend)
        kernels.fail(build_side_by_side(kernels, build_kernel, settings))
        for root in kernels.remaining:
            answer.tell(f"== {kernels.name(root)}")
            with kernels.attempt(root):
                _build_and_load(read_project(root), arguments, answers[root])
    for root in kernels.roots:
        word, _, error = kernels.verdict(root)
        facts = {"verdict": word, **answers[root].facts, **outcome_of(error)}
        answer.facts["kernels"][kernels.name(root)] = facts
    kernels.conclude(answer.tell)


def _check(project: Project, arguments: argparse.Namespace, answer: Answer) -> None:
    if project.generators:
        with locked(project.root):
            project = generate_sources(project)
    if arguments.backend not in (None, *project.backends):
        raise KilnError(f"build.toml lists only {', '.join(project.backends)}; choose one", "usage")
    wanted = [arguments.backend] if arguments.backend else project.backends
    built, not_built = split_backends(project)
    backends = [] if project.noarch else sorted({*built} & {*wanted})
    answer.facts["not_built"] = [backend for backend in wanted if backend in not_built]
    if others := [not_built[backend] for backend in answer.facts["not_built"]]:
        answer.tell(f"not built by Kiln: {', '.join(others)}")
    warnings = package_warnings(project, read_python(project))
    for each in warnings:
        answer.facts["python"].append({"code": each.code, "place": each.place, "text": each.text})
        answer.tell(each.as_warning().labelled())
    strict = arguments.strict
    if failed := [name for name in backends if not _sources_pass(project, name, strict, answer)]:
        fix = "fix or define what is listed above, or add its source to a section of build.toml"
        raise KilnError(f"incomplete ops for {' and '.join(failed)}; {fix}", "incomplete-ops")
    if warnings and strict:
        raise KilnError("the Python has warnings; fix them, or drop --strict", "strict-warnings")
    if not (backends or arguments.load):
        answer.tell("build.toml is valid, and has no C++ for cpu or cuda")


def _sources_pass(project: Project, backend: str, strict: bool, answer: Answer) -> bool:
    sections = [section for section in project.sections if section.backend == backend]
    check_sources(project, [project.binding, *sections])
    if not has_parser():
        message = f"the C++ for {backend} was not checked, since the parser is missing"
        # Where none can be installed, the other checks are still worth having.
        if strict or not is_free_threaded():
            raise KilnError(f"{message}; {how_to_get_parser()}", "missing-package")
        warn(f"{message}; {how_to_get_parser()}", "missing-package")
        return True
    from kernel_kiln.check.missing import SourceCheck

    checked = SourceCheck(project, backend)
    problems, undecided = checked.problems, sorted(checked.undecided)
    entries = []
    for each in problems:
        entry = {"code": each.code, "name": each.subject, "text": each.text}
        entries.append({**entry, "is_fault": each.is_error, "details": each.details})
    answer.facts["backends"][backend] = {"problems": entries, "undecided": undecided}
    title = f"{backend}:"
    answer.tell(listing(title, problems) if problems else f"{title} found nothing missing")
    if undecided:
        answer.tell(f"  only a build can decide on {some_of(undecided)}")
    return not any(problem.is_error or strict for problem in problems)


def _build_and_load(project: Project, arguments: argparse.Namespace, answer: Answer) -> None:
    from kernel_kiln.audit.run import require_working
    from kernel_kiln.build import build_kernel

    settings = _settings(arguments)
    variants = build_kernel(project.root, settings)
    for name in require_working(variants, project, strict=arguments.strict or settings.strict):
        answer.facts["loaded"].append(name)
        answer.tell(f"{name}: loads, and the dispatcher finds no error")


def _settings(arguments: argparse.Namespace) -> Settings:
    settings = read_settings(os.environ)
    return replace(settings, backend=arguments.backend or settings.backend)
