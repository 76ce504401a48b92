"""Small groups of options that several commands share, or that the table of commands combines."""

import argparse
from functools import partial
from pathlib import Path


def add_watch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--watch", action="store_true", help="run again whenever a file is saved")


def add_sanitize(parser: argparse.ArgumentParser) -> None:
    effect = "build host code with these sanitizers: address, undefined, or both with a comma"
    parser.add_argument("--sanitize", metavar="NAMES", help=effect)


def add_focus(parser: argparse.ArgumentParser) -> None:
    effect = "compile only the GPU kernels that this run uses, apart from build/"
    parser.add_argument("--focus", action="store_true", help=effect)


def add_force(parser: argparse.ArgumentParser) -> None:
    foreign = "also remove files that Kiln did not make"
    parser.add_argument("-f", "--force", action="store_true", help=foreign)


def add_from(parser: argparse.ArgumentParser) -> None:
    where = "the folder of variants (default: DIR/result, DIR/build or DIR)"
    parser.add_argument("--from", dest="builds", type=Path, metavar="FOLDER", help=where)


def add_nix(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--variant", help="one of the names that `kiln list-variants` prints")
    add("--max-jobs", type=_count, metavar="N", help="how many Nix builds run at a time")
    add("--cores", type=_count, metavar="N", help="how many cores each Nix build uses")
    add("-L", "--print-build-logs", action="store_true", help="show Nix's logs")


def add_shell_command(parser: argparse.ArgumentParser) -> None:
    effect = "run this command in the shell, and then leave it"
    parser.add_argument("-c", "--command", nargs=argparse.REMAINDER, help=effect)


def add_variant_filters(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--arch", action="store_true", help="list the names of the pinned toolchains instead")
    add("--bundle", action="store_true", help="list only those that `kiln build` builds")
    add("--served", action="store_true", help="show which of those the users of each Torch get")


def add_fetch(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--variant", help="what this variant and its shells need")
    add("--all", action="store_true", help="every toolchain, not only the bundle's")
    add("--only-kiln", action="store_true", help="no toolchain: just what runs `kiln`")


def add_ignored(
    parser: argparse.ArgumentParser, flag: str, value: str | None, *, reason: str
) -> None:
    """Accept an option of kernel-builder's that means nothing in Kiln, as scripts may pass it.

    Using it adds a line to `notices`. `value` names its value, if it takes one.
    """
    notice, summary = f"{flag} has no effect: {reason}", f"no effect: {reason}"
    add = partial(parser.add_argument, flag, dest="notices", help=summary)
    if value:
        add(action="append", type=lambda _: notice, metavar=value)
    else:
        add(action="append_const", const=notice)


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)
