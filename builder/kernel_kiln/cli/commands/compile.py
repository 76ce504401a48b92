"""`kiln compile`. `python setup.py build_kernel` runs the same code."""

import argparse
import os
from pathlib import Path
from typing import Any

from kernel_kiln.build import build_kernel
from kernel_kiln.cli.several.kernels import Kernels
from kernel_kiln.settings import OPTIONS, Settings, read_settings

# Both argparse and setuptools store a flag's value under this name.
ATTRIBUTES = {option.variable: option.flag.replace("-", "_") for option in OPTIONS}
_SWITCH = {"action": "store_const", "const": 1}


def add_compile_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-h] [SETTING ...] [DIR]"
    group = parser.add_argument_group("settings, each with its environment variable")
    for option in OPTIONS:
        kind: Any = _SWITCH if option.is_switch else {"metavar": "VALUE"}
        meaning = f"{option.help} [{option.variable}]".replace("%", "%%")
        group.add_argument(f"--{option.flag}", help=meaning, **kind)


def compile_kernel(arguments: argparse.Namespace) -> None:
    if not (kernels := Kernels.below(arguments.dir)):
        build_with_flags(arguments.dir, arguments)
        return
    from kernel_kiln.cli.several.pool import build_side_by_side

    settings = _settings(arguments)
    kernels.skip_unbuilt(settings.backend)
    kernels.fail(build_side_by_side(kernels, build_kernel, settings))
    kernels.conclude()


def build_with_flags(root: Path, parsed: object) -> None:
    build_kernel(root, _settings(parsed))


def _settings(parsed: object) -> Settings:
    flags = {variable: getattr(parsed, name) for variable, name in ATTRIBUTES.items()}
    given = {variable: str(value) for variable, value in flags.items() if value is not None}
    return read_settings(os.environ, given)
