"""`kiln inspect`."""

import argparse
import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from kernel_kiln.build import build_kernel
from kernel_kiln.errors import KilnError
from kernel_kiln.project.backends import split_backends
from kernel_kiln.project.reader import read_project
from kernel_kiln.settings import read_settings


def add_inspect_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-k", "--kernel", default="", metavar="TEXT", help="only kernels with this in their names")
    add("--arch", action="append", type=_arch, help="only this built architecture, such as 9.0")
    add("--ptx", action="store_true", help="also print each kernel's PTX")
    add("--sass", action="store_true", help="also print each kernel's machine code")
    add("--json", action="store_true", help="print it all as JSON")


def inspect(arguments: argparse.Namespace) -> int:
    from kernel_kiln.inspection.report import inspect_variant
    from kernel_kiln.inspection.table import as_text

    project = read_project(arguments.dir)
    if project.noarch:
        raise KilnError(f"{project.name} is a noarch kernel, so it has no compiled GPU code")
    if "cuda" not in split_backends(project).built:
        raise KilnError(f"{project.name} has no CUDA backend that Kiln builds, so no GPU code")
    settings = replace(read_settings(os.environ), backend="cuda")
    with _stdout_on_stderr():
        (variant,) = build_kernel(project.root, settings)
    archs, ptx, sass = arguments.arch or (), arguments.ptx, arguments.sass
    report = inspect_variant(variant, settings, arguments.kernel, archs, ptx=ptx, sass=sass)
    try:
        print(json.dumps(report, indent=2) if arguments.json else as_text(report), flush=True)
    except BrokenPipeError:
        # `head` or a pager has seen enough. Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    return 0


@contextmanager
def _stdout_on_stderr() -> Iterator[None]:
    """By descriptor, since the build's child processes print too."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _arch(text: str) -> str:
    match = re.fullmatch(r"(?:sm_)?([1-9][0-9]?)\.?([0-9][af]?)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is no architecture; write 9.0, 9.0a or sm_90")
    return f"{match[1]}.{match[2]}"
