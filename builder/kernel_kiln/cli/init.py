"""`kiln init`."""

import argparse

from kernel_kiln.scaffold.init import INIT_BACKENDS, init_project


def add_init_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--name", required=True, metavar="ORG/NAME", help="its repository id")
    add(
        "--backends",
        nargs="+",
        choices=[*INIT_BACKENDS, "all"],
        default=["all"],
        help="default: all",
    )
    add("--license", default="Apache-2.0", help="default: %(default)s")
    add("-f", "--force", action="store_true", help="replace other files")


def init(arguments: argparse.Namespace) -> int:
    root = init_project(
        arguments.dir, arguments.name, arguments.backends, arguments.license, force=arguments.force
    )
    print(f"created {root}; in it, run `python setup.py build_kernel` and then `pytest`")
    return 0
