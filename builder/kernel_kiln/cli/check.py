"""`kiln check`."""

import argparse
import os
from dataclasses import replace

from kernel_kiln.audit.quick import package_faults
from kernel_kiln.check.problems import report
from kernel_kiln.console import some_of
from kernel_kiln.errors import KilnError
from kernel_kiln.project.backends import COMPILED_BACKENDS, split_backends
from kernel_kiln.project.files import check_sources, read_package
from kernel_kiln.project.model import Project
from kernel_kiln.project.reader import read_project
from kernel_kiln.settings import read_settings


def add_check_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--backend", choices=COMPILED_BACKENDS, help="default: each that build.toml lists")
    add("--strict", action="store_true", help="fail on warnings too")
    add("--load", action="store_true", help="then build, load, and ask Torch's dispatcher")


def check(arguments: argparse.Namespace) -> int:
    project = read_project(arguments.dir)
    if arguments.backend not in (None, *project.backends):
        raise KilnError(f"build.toml lists only {', '.join(project.backends)}; choose one of those")
    wanted = [arguments.backend] if arguments.backend else project.backends
    built, not_built = split_backends(project)
    backends = [] if project.noarch else sorted({*built} & {*wanted})
    if others := [not_built[backend] for backend in wanted if backend in not_built]:
        print(f"not built by Kiln: {', '.join(others)}")
    python_faults = package_faults(project, read_package(project))
    for fault in python_faults:
        print(f"warning: {fault.place}: {fault.text}")
    failed = [name for name in backends if not _sources_pass(project, name, arguments.strict)]
    if failed:
        raise KilnError(
            f"the ops for {' and '.join(failed)} are incomplete; define what is listed above, or "
            "add its source to a section of build.toml"
        )
    if python_faults and arguments.strict:
        raise KilnError("the Python above has faults; mend them, or drop --strict")
    if arguments.load:
        _build_and_load(project, arguments)
    elif not backends:
        print("build.toml is sound, and has no C++ for cpu or cuda")
    return 0


def _sources_pass(project: Project, backend: str, strict: bool) -> bool:
    from kernel_kiln.check.missing import Ops

    sections = [section for section in project.sections if section.backend == backend]
    check_sources(project, [project.binding, *sections])
    ops = Ops(project, backend)
    problems = ops.problems
    print(report(f"{backend}:", problems) if problems else f"{backend}: found nothing missing")
    if ops.undecided:
        print(f"  only a build can decide on {some_of(sorted(ops.undecided))}")
    return not any(problem.is_error or strict for problem in problems)


def _build_and_load(project: Project, arguments: argparse.Namespace) -> None:
    from kernel_kiln.audit.run import require_working
    from kernel_kiln.build import build_kernel

    settings = read_settings(os.environ)
    settings = replace(settings, backend=arguments.backend or settings.backend)
    variants = build_kernel(project.root, settings)
    for name in require_working(variants, project, strict=arguments.strict or settings.strict):
        print(f"{name}: loads, and the dispatcher agrees")
