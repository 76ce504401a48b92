"""Write a list of Kiln's public names to a file. Run it in a kernel's folder, after a build.

It runs under the released Kiln too, so it may import only what both have.
"""

import argparse
import importlib
import inspect
import json
import re
import sys
import tomllib
from pathlib import Path

import pytest

import kernel_kiln
from kernel_kiln.cli.parser import make_parser
from kernel_kiln.settings import OPTIONS

CHECKOUT = Path(kernel_kiln.__file__).parents[2]
PYTHON_NAMES = {
    "kernel_kiln": ["setup", "__version__"],
    "kernel_kiln.workloads": ["reference", "random", "record"],
    "kernel_kiln.ops": ["routed", "enable", "disable", "Routing", "KilnError"],
    "kernel_kiln.wheel.editable": ["import_variant"],
}


def command_line(parser, command):
    yield command
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield from command_line(subparser, f"{command} {name}")
            continue
        value = "" if action.nargs == 0 else " VALUE"
        for spelling in action.option_strings or ["ARGUMENT"]:
            yield f"{command} {spelling}{value if action.option_strings else ''}"
            for choice in action.choices or ():
                yield f"{command} {spelling} {choice}"


def python_names():
    for module, names in PYTHON_NAMES.items():
        for name in names:
            value = getattr(importlib.import_module(module), name)
            yield f"{module}.{name}"
            if inspect.isfunction(value):
                for parameter in inspect.signature(value).parameters:
                    yield f"{module}.{name}({parameter})"


def packaging():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    for name, entry_point in project["scripts"].items():
        yield f"script {name} = {entry_point}"
    for extra in project["optional-dependencies"]:
        yield f"extra {extra}"


def macros():
    header = (CHECKOUT / "builder/cmake/include/torch-ext/registration.h").read_text()
    for macro in re.findall(r"(?m)^#define (?!KILN_|_)(\w+\(.*?\))", header):
        yield f"macro {macro}"


def pytest_plugin():
    found = []

    class Reader:
        def pytest_collection_finish(self, session):
            for line in session.config.getini("markers"):
                if marker := re.match(r"needs_\w+|kernels_ci", line):
                    found.append(f"pytest -m {marker[0]}")
            for name in vars(session.config.option):
                if name.startswith("kiln_"):
                    found.append(f"pytest --{name.replace('_', '-')}")

    assert pytest.main(["--collect-only", "--quiet"], plugins=[Reader()]) == 0
    return found


if __name__ == "__main__":
    settings = [f"{option.variable}, build_kernel --{option.flag}" for option in OPTIONS]
    commands = command_line(make_parser(), "kiln")
    names = {*pytest_plugin(), *commands, *settings, *python_names(), *packaging(), *macros()}
    Path(sys.argv[1]).write_text(json.dumps(sorted(names)))
