"""The options of the commands that run kernels."""

import argparse
import math
from pathlib import Path


def add_device_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--gpu", metavar="INDEX|UUID", help="the GPU to use (default: the first)")
    add("--lock-directory", type=Path, metavar="FOLDER", help="where each GPU's lock is kept")
    add("--seed", type=int, default=0, metavar="N", help="for random inputs (default: 0)")
    add(
        "--timeout",
        type=_seconds,
        default=300,
        metavar="SECONDS",
        help="after which a kernel counts as hung (default: %(default)s)",
    )


def add_check_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--device", choices=("cpu", "cuda"), help="default: cuda, where it can run")
    add_device_options(command)
    add("--report", type=Path, metavar="FILE", help="write each row there, as JSON Lines")
    add("--json", action="store_true", help="print the report's rows")


def add_selection_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--solution", default="", metavar="TEXT", help="only solutions whose name holds this")
    add(
        "--workload", default="", metavar="TEXT", help="only those whose DEFINITION/UUID holds this"
    )
    add("--capture-root", type=Path, metavar="FOLDER", help="take a capture from this folder")


def positive(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
