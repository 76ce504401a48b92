"""The `kiln` command, which is also `kernel-builder`."""

import sys
from pathlib import Path

from kernel_kiln.cli.parser import make_parser
from kernel_kiln.cli.reporting import reported
from kernel_kiln.util import say

_SECOND_NAME = "kernel-builder"


def main(argv: list[str] | None = None) -> None:
    words, passed_on = list(sys.argv[1:] if argv is None else argv), []
    prog = _SECOND_NAME if Path(sys.argv[0]).name == _SECOND_NAME else "kiln"
    command = next((word for word in words if not word.startswith("-")), "")
    parser = make_parser(prog, only=command)
    if not words:
        parser.exit(2, parser.format_help())
    # These pass the words after `--` to another program. argparse would take the first for DIR.
    passes_on = words[0] in ("test", "profile") or words[:2] == ["ops", "check"]
    if passes_on and "--" in words:
        words, passed_on = words[: words.index("--")], words[words.index("--") + 1 :]
    # setup.py takes `--cmake-args -DA=1`, where argparse would see a second option.
    while command == "compile" and "--cmake-args" in words[:-1]:
        at = words.index("--cmake-args")
        words[at : at + 2] = [f"--cmake-args={words[at + 1]}"]
    arguments, left_over = parser.parse_known_args(words)
    if left_over and "intermixed" in arguments:
        # An option between DIR and a second path hides that path from the plain parser.
        arguments = arguments.intermixed.parse_intermixed_args(words[1:])
    elif left_over:
        hint = "; those for the program that it runs go after --" if passes_on else ""
        parser.error(f"unrecognized arguments: {' '.join(left_over)}{hint}")
    for notice in dict.fromkeys(getattr(arguments, "notices", None) or ()):
        say(notice)
    arguments.passed_on = passed_on
    with reported():
        sys.exit(arguments.handler(arguments) or 0)
