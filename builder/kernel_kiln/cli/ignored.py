"""Options of kernel-builder's that mean nothing in Kiln. Scripts may still pass them."""

import argparse
from functools import partial


def add_ignored(
    parser: argparse.ArgumentParser, flag: str, value: str | None, *, reason: str
) -> None:
    """Using the option adds a line to `notices`. `value` names its value, if it takes one."""
    notice, summary = f"{flag} has no effect: {reason}", f"no effect: {reason}"
    add = partial(parser.add_argument, flag, dest="notices", help=summary)
    if value:
        add(action="append", type=lambda _: notice, metavar=value)
    else:
        add(action="append_const", const=notice)
