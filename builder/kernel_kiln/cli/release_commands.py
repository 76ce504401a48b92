"""`kiln lock` and `kiln check-abi`."""

import argparse
import os

from kernel_kiln.cli.ignored import add_ignored
from kernel_kiln.errors import KilnError
from kernel_kiln.variant.folders import choose_builds, variants_in
from kernel_kiln.versions import Version


def add_lock_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--torch", metavar="VERSION", help="add or refresh the rows of this Torch release")
    add("--index", help="take that Torch from this index: a URL, or a flavour such as cu126")
    add("--backend", choices=["cpu", "cuda"], help="only this row (default: both)")
    add("--gcc", type=int, metavar="MAJOR", help="the rows' compiler (default: 12)")
    add("--python", nargs="+", action="extend", default=[], metavar="PACKAGE", help="for tests")


def lock(arguments: argparse.Namespace) -> int:
    from kernel_kiln.pins.lock import update_lock
    from kernel_kiln.pins.rows import DEFAULT_GCC, Request

    request = None
    if arguments.torch is not None:
        backends = (arguments.backend,) if arguments.backend else ("cpu", "cuda")
        gcc = DEFAULT_GCC if arguments.gcc is None else arguments.gcc
        request = Request(arguments.torch, backends, arguments.index, gcc)
    elif {arguments.index, arguments.backend, arguments.gcc} != {None}:
        raise KilnError("--index, --backend and --gcc describe a row; name its Torch with --torch")
    path, pinned = update_lock(arguments.dir.resolve(), request, arguments.python)
    for name in pinned:
        print(f"pinned {name}")
    print(f"commit {os.path.relpath(path)}" if pinned else "everything is pinned already")
    return 0


def add_audit_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-m", "--manylinux", default="manylinux_2_28", help="default: %(default)s")
    version = {"type": _version, "metavar": "VERSION"}
    add("-p", "--python-abi", default="3.9", help="default: %(default)s", **version)  # type: ignore[arg-type]
    add("--torch-stable-abi", help="default: what each variant's name says", **version)  # type: ignore[arg-type]
    add_ignored(parser, "--macos", "VERSION", reason="Kiln reads only Linux's libraries")
    add("--no-load", action="store_true", help="run none of the variants' code")


def check_abi(arguments: argparse.Namespace) -> int:
    from kernel_kiln.audit.findings import Policy
    from kernel_kiln.audit.run import require_passing

    variants = variants_in(choose_builds(arguments.dir, arguments.builds))
    policy = Policy(
        arguments.manylinux, arguments.python_abi, arguments.torch_stable_abi, root=arguments.dir
    )
    require_passing(variants, policy._replace(load="never") if arguments.no_load else policy)
    for variant in variants:
        print(f"passed {os.path.relpath(variant)}")
    return 0


def _version(text: str) -> Version:
    try:
        return Version.leading(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{error}; write two numbers, such as 3.9") from None
