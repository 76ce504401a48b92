"""The commands that wrap the flake."""

import argparse
import signal

from kernel_kiln.cli.answer import answering
from kernel_kiln.cli.commands.upload import find_target, upload
from kernel_kiln.cli.nix.copy import copy_to_build
from kernel_kiln.cli.nix.fetch import fetch_chosen
from kernel_kiln.cli.nix.flake import Flake
from kernel_kiln.project.built_backends import split_backends
from kernel_kiln.project.files import check_sources
from kernel_kiln.project.reader import read_project
from kernel_kiln.util import say


def build(arguments: argparse.Namespace) -> int:
    flake = _flake(arguments, builds=True)
    package = flake.package(arguments.variant)
    flake.fetch(package)
    return flake.run("build", package)


def build_and_copy(arguments: argparse.Namespace) -> int:
    if status := build(arguments):
        return status
    copy_to_build(arguments.dir / "result", arguments.dir, force=arguments.force)
    return 0


def build_and_upload(arguments: argparse.Namespace) -> int:
    find_target(arguments)
    arguments.builds = arguments.dir / "result"
    return build(arguments) or upload(arguments)


def shell(arguments: argparse.Namespace) -> int:
    is_test = arguments.subcommand == "testshell"
    flake = _flake(arguments, builds=is_test)
    attribute = flake.shell(arguments.variant, test=is_test)
    command = ["--command", *arguments.command] if arguments.command else []
    flake.fetch(attribute)
    # From here on, Ctrl-C belongs to the shell.
    signal.signal(signal.SIGINT, lambda *_: None)
    return flake.run("develop", attribute, *command)


def list_variants(arguments: argparse.Namespace) -> None:
    which = "bundleVariants" if arguments.bundle else "variants"
    if arguments.arch:
        which = "archVariants"
    with answering(arguments, variants=[]) as answer:
        answer.facts["variants"] = _flake(arguments).query(which)
        for name in answer.facts["variants"]:
            answer.tell(name)


def fetch(arguments: argparse.Namespace) -> None:
    fetch_chosen(_flake(arguments).query("manifests"), arguments)


def _flake(arguments: argparse.Namespace, *, builds: bool = False) -> Flake:
    # Kiln's own reader explains an error in build.toml better than a Nix trace does.
    project = read_project(arguments.dir)
    options = ["--print-build-logs"] if getattr(arguments, "print_build_logs", False) else []
    for name in ("max-jobs", "cores"):
        if (value := getattr(arguments, name.replace("-", "_"), None)) is not None:
            options += [f"--{name}", str(value)]
    needed = []
    if builds:
        built, not_built = split_backends(project)
        if not_built:
            say(f"not built by Kiln: {', '.join(not_built.values())}")
        compiled = () if project.noarch else ("binding", *built)
        sections = [s for s in (project.binding, *project.sections) if s.backend in compiled]
        check_sources(project, sections)
        needed = [path for section in sections for path in section.src]
        needed.append(str(project.package.relative_to(project.root) / "__init__.py"))
    return Flake(project.root, options, needed)
