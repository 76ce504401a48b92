"""The options of the commands that run kernels."""

import argparse
import math
from contextlib import suppress
from pathlib import Path

from kernel_kiln.cli.options import add_focus
from kernel_kiln.verify import DEFAULT_TIMEOUT, DEVICE_TYPES, TRIAL_KINDS


def add_device_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--gpu", metavar="INDEX|UUID", help="the GPU to use (default: the first)")
    add("--lock-directory", type=Path, metavar="FOLDER", help="where each GPU's lock is kept")
    add("--seed", type=int, default=0, metavar="N", help="for random inputs (default: 0)")
    hung = "after which a kernel counts as hung (default: %(default)s)"
    add("--timeout", type=_seconds, default=DEFAULT_TIMEOUT, metavar="SECONDS", help=hung)


def add_check_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--device", choices=DEVICE_TYPES, help="default: cuda, where it can run")
    add_device_options(command)
    skipped = "make no trials of this kind; may be repeated"
    add("--skip", action="append", default=[], choices=TRIAL_KINDS, help=skipped)
    add("--huge", action="store_true", help="also try more than 2^31 elements, in tens of GB")
    add("--report", type=Path, metavar="FILE", help="write each row there, as JSON Lines")
    add("--json", action="store_true", help="print the report's rows")


def add_selection_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("--solution", default="", metavar="TEXT", help="only solutions with this in their name")
    add("--workload", default="", metavar="TEXT", help="only those with this in DEFINITION/UUID")
    add("--capture-root", type=Path, metavar="FOLDER", help="take a capture from this folder")
    add_focus(command)


def positive(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number, 1 or more")
    return int(text)


def tolerance(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number, 0 or more")


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
