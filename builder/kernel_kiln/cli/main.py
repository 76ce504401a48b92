"""The `kiln` command, which is also `kernel-builder`."""

import sys
from pathlib import Path

from kernel_kiln.cli.parser import make_parser
from kernel_kiln.cli.reporting import reported
from kernel_kiln.util.console import say

_SECOND_NAME = "kernel-builder"


def main(argv: list[str] | None = None) -> None:
    words, passed_on = sys.argv[1:] if argv is None else argv, []
    # argparse would take the first of them for DIR.
    passes_on = words[:1] in (["test"], ["profile"]) or words[:2] == ["ops", "check"]
    if passes_on and "--" in words:
        words, passed_on = words[: words.index("--")], words[words.index("--") + 1 :]
    parser = make_parser(_SECOND_NAME if Path(sys.argv[0]).name == _SECOND_NAME else "kiln")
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
        sys.exit(arguments.handler(arguments))
