"""`kiln init`."""

import argparse
from pathlib import Path

from kernel_kiln.project.built_backends import COMPILED_BACKENDS
from kernel_kiln.scaffold.init import DEFAULT_LICENSE, UNCOMPILED_BACKENDS, init_project

_NEXT_STEPS = "run `python setup.py build_kernel` and then `pytest`"


def add_init_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--name", metavar="ORG/NAME", help="its repository id (default: none; named after DIR)")
    drafting = "draft it from this cpp_extension project, whose setup.py is run"
    add("--from", dest="source", type=Path, metavar="PROJECT", help=drafting)
    choices = ["all", *COMPILED_BACKENDS, *UNCOMPILED_BACKENDS]
    default = f"default: all that Kiln compiles for, which are {' and '.join(COMPILED_BACKENDS)}"
    add("--backends", nargs="+", action="extend", choices=choices, help=default)
    add("--license", help=f"default: {DEFAULT_LICENSE}, or with --from the project's")
    add("-f", "--force", "--overwrite", action="store_true", help="replace other files")


def init(arguments: argparse.Namespace) -> None:
    given = (arguments.dir, arguments.name, arguments.backends or ["all"])
    if arguments.source is None:
        root = init_project(*given, arguments.license or DEFAULT_LICENSE, force=arguments.force)
        print(f"created {root.absolute() if root == Path() else root}; in it, {_NEXT_STEPS}")
        if arguments.backends == ["cpu"]:
            print("before Nix's first build, `kiln lock` looks for a smaller, CPU-only Torch")
        return
    from kernel_kiln.adopt.draft import TODO_FILE, adopt_project

    root, todos = adopt_project(arguments.source, *given, arguments.license, force=arguments.force)
    for note in todos.notes:
        print(f"note: {note}")
    if listed := todos.listed():
        print(f"drafted {root}; left to do by hand, as its {TODO_FILE} says too:")
        print(*(f"  {todo}" for todo in listed), f"after that, {_NEXT_STEPS}", sep="\n")
    else:
        print(f"drafted {root}, and found nothing to do by hand; in it, {_NEXT_STEPS}")
