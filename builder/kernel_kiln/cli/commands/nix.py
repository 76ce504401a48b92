"""The commands that wrap the flake."""

import argparse
import signal
from pathlib import Path

from kernel_kiln.cli.answer import answering
from kernel_kiln.cli.commands.upload import find_target, upload
from kernel_kiln.cli.nix.copy import copy_to_build
from kernel_kiln.cli.nix.fetch import fetch_chosen
from kernel_kiln.cli.nix.flake import Flake, with_jobs
from kernel_kiln.cli.nix.served import served, served_lines
from kernel_kiln.cli.nix.together import build_together, link_result
from kernel_kiln.cli.several.kernels import Kernels
from kernel_kiln.project.built_backends import split_backends
from kernel_kiln.project.files import check_sources
from kernel_kiln.project.named_inputs import compiled_sections, named_inputs
from kernel_kiln.project.reader import read_project
from kernel_kiln.util import say


def build(arguments: argparse.Namespace) -> int:
    if kernels := Kernels.below(arguments.dir):
        _build_all(kernels, arguments)
        return 0
    return _build_one(arguments)


def _build_one(arguments: argparse.Namespace) -> int:
    flake = _flake(arguments.dir, arguments, builds=True)
    package = flake.package(arguments.variant)
    flake.fetch(package)
    return flake.run("build", package)


def _build_all(kernels: Kernels, arguments: argparse.Namespace) -> None:
    """Each kernel is evaluated alone, so that its error stops no other. One Nix builds them all."""
    kernels.skip_unbuilt(None)
    derivations, source_count = {}, 0
    for root in kernels.remaining:
        say(f"evaluating {kernels.name(root)}")
        with kernels.attempt(root):
            flake = _flake(root, arguments, builds=True)
            if arguments.variant and arguments.variant not in flake.query("variants"):
                kernels.skip(root, f"it has no variant {arguments.variant}")
                continue
            package = flake.package(arguments.variant)
            flake.fetch(package)
            derivations[root] = flake.derivation(package)
            source_count += max(1, flake.source_count)
    if derivations:
        build_together(derivations.values(), with_jobs(_nix_options(arguments), source_count))
    for root, derivation in derivations.items():
        with kernels.attempt(root):
            link_result(derivation, root)
    kernels.conclude()


def build_and_copy(arguments: argparse.Namespace) -> int:
    if status := _build_one(arguments):
        return status
    copy_to_build(arguments.dir / "result", arguments.dir, force=arguments.force)
    return 0


def build_and_upload(arguments: argparse.Namespace) -> int:
    find_target(arguments)
    arguments.builds = arguments.dir / "result"
    return _build_one(arguments) or upload(arguments)


def shell(arguments: argparse.Namespace) -> int:
    is_test = arguments.subcommand == "testshell"
    flake = _flake(arguments.dir, arguments, builds=is_test)
    attribute = flake.shell(arguments.variant, test=is_test)
    command = ["--command", *arguments.command] if arguments.command else []
    flake.fetch(attribute)
    # From here on, Ctrl-C belongs to the shell.
    signal.signal(signal.SIGINT, lambda *_: None)
    return flake.run("develop", attribute, *command)


def list_variants(arguments: argparse.Namespace) -> None:
    which = "bundleVariants" if arguments.bundle or arguments.served else "variants"
    if arguments.arch:
        which = "archVariants"
    with answering(arguments, variants=[]) as answer:
        answer.facts["variants"] = _flake(arguments.dir, arguments).query(which)
        lines = answer.facts["variants"]
        if arguments.served:
            answer.facts["served"] = served(lines)
            lines = served_lines(answer.facts["served"])
        for line in lines:
            answer.tell(line)


def fetch(arguments: argparse.Namespace) -> None:
    fetch_chosen(_flake(arguments.dir, arguments).query("manifests"), arguments)


def _nix_options(arguments: argparse.Namespace) -> list[str]:
    options = ["--print-build-logs"] if getattr(arguments, "print_build_logs", False) else []
    for name in ("max-jobs", "cores"):
        if (value := getattr(arguments, name.replace("-", "_"), None)) is not None:
            options += [f"--{name}", str(value)]
    return options


def _flake(root: Path, arguments: argparse.Namespace, *, builds: bool = False) -> Flake:
    # Kiln's own reader explains an error in build.toml better than a Nix trace does.
    project = read_project(root)
    needed = []
    if builds:
        if not_built := split_backends(project).not_built:
            say(f"not built by Kiln: {', '.join(not_built.values())}")
        check_sources(project, compiled_sections(project))
        needed = named_inputs(project)
        needed.append(str(project.package.relative_to(project.root) / "__init__.py"))
    return Flake(project, _nix_options(arguments), needed)
