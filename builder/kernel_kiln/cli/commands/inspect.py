"""`kiln inspect`."""

import argparse
import os
import re
from dataclasses import replace
from pathlib import Path

from kernel_kiln.build import build_kernel
from kernel_kiln.cli.answer import add_json_option, answering, stdout_on_stderr
from kernel_kiln.project.built_backends import split_backends
from kernel_kiln.project.reader import read_project
from kernel_kiln.settings import Settings, read_settings
from kernel_kiln.util import KilnError


def add_inspect_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-k", "--kernel", default="", metavar="TEXT", help="only kernels with this in their names")
    add("--arch", action="append", type=_arch, help="only this built architecture, such as 9.0")
    add("--ptx", action="store_true", help="also print each kernel's PTX")
    add("--sass", action="store_true", help="also print each kernel's machine code")
    add_json_option(parser)


def inspect(arguments: argparse.Namespace) -> int:
    from kernel_kiln.inspection.gpu_kernels import inspect_variant
    from kernel_kiln.inspection.text_table import as_text

    with answering(arguments, kernels=[]) as answer:
        variant, settings = _build_for_cuda(arguments.dir)
        archs, ptx, sass = arguments.arch or (), arguments.ptx, arguments.sass
        found = inspect_variant(variant, settings, arguments.kernel, archs, ptx=ptx, sass=sass)
        answer.facts |= found
        answer.tell(as_text(found))
    return 0


def _build_for_cuda(root: Path) -> tuple[Path, Settings]:
    project = read_project(root)
    if project.noarch:
        raise KilnError(f"{project.name} is a noarch kernel, with no compiled code", "no-gpu-code")
    if "cuda" not in split_backends(project).built:
        raise KilnError(f"{project.name} has no CUDA backend that Kiln builds", "no-gpu-code")
    settings = replace(read_settings(os.environ), backend="cuda")
    with stdout_on_stderr():
        (variant,) = build_kernel(project.root, settings)
    return variant, settings


def _arch(text: str) -> str:
    match = re.fullmatch(r"(?:sm_)?([1-9][0-9]?)\.?([0-9][af]?)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not an architecture, such as 9.0a or sm_90")
    return f"{match[1]}.{match[2]}"
