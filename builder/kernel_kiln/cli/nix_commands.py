"""The commands that wrap the flake."""

import argparse
import shutil
import signal
from functools import partial
from pathlib import Path

from kernel_kiln import storage
from kernel_kiln.pins.flake import Flake
from kernel_kiln.project.lock import locked
from kernel_kiln.project.reader import read_project
from kernel_kiln.variant.install import clear_rivals, replace_folder


def build(arguments: argparse.Namespace) -> int:
    flake = _flake(arguments)
    package = flake.package(arguments.variant)
    flake.fetch(*package)
    return flake.run("build", *package)


def build_and_copy(arguments: argparse.Namespace) -> int:
    if status := build(arguments):
        return status
    project = read_project(arguments.dir)
    build_folder = project.root / "build"
    with locked(project.root):
        for variant in sorted((project.root / "result").iterdir()):
            replace_folder(build_folder / variant.name, partial(_copy, variant))
            backend = storage.load(variant / "metadata.json")["backend"]["type"]
            clear_rivals(build_folder, variant.name, backend, project.backends)
            print(f"copied build/{variant.name}")
    return 0


def shell(arguments: argparse.Namespace) -> int:
    flake = _flake(arguments)
    kind, attribute = flake.shell(arguments.variant, test=arguments.subcommand == "testshell")
    command = ["--command", *arguments.command] if arguments.command else []
    flake.fetch(kind, attribute)
    # From here on, Ctrl-C belongs to the shell.
    signal.signal(signal.SIGINT, lambda *_: None)
    return flake.run("develop", kind, attribute, *command)


def list_variants(arguments: argparse.Namespace) -> int:
    for name in _flake(arguments).variants(arch=arguments.arch):
        print(name)
    return 0


def fetch(arguments: argparse.Namespace) -> int:
    flake = _flake(arguments)
    # A shell holds all that building its row's variants takes.
    for variant in [arguments.variant] if arguments.variant else flake.variants(arch=True):
        flake.fetch(*flake.shell(variant, test=False))
    return 0


def _flake(arguments: argparse.Namespace) -> Flake:
    # Kiln's own reader names a fault in build.toml better than a Nix trace does.
    project = read_project(arguments.dir)
    options = ["--print-build-logs"] if getattr(arguments, "print_build_logs", False) else []
    for name in ("max-jobs", "cores"):
        if (value := getattr(arguments, name.replace("-", "_"), None)) is not None:
            options += [f"--{name}", str(value)]
    return Flake(project.root, options)


def _copy(variant: Path, target: Path) -> None:
    """Copy out of the store, without its read-only modes."""
    for path in sorted(variant.rglob("*")):
        copy = target / path.relative_to(variant)
        if path.is_dir():
            copy.mkdir()
        else:
            shutil.copyfile(path, copy)
