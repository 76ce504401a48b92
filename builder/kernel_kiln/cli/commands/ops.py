"""`kiln ops scaffold` and `kiln ops check`."""

import argparse
from pathlib import Path

from kernel_kiln.cli import run_options
from kernel_kiln.cli.answer import add_json_option, answering
from kernel_kiln.operators.check_command import check_operators
from kernel_kiln.verify.session import require_packages

_DTYPES = (
    *("float32", "float64", "float16", "bfloat16", "complex64", "complex128"),
    *("int64", "int32", "int16", "int8", "uint8", "bool"),
)


def add_ops_commands(parser: argparse.ArgumentParser) -> None:
    commands = parser.add_subparsers(dest="action", required=True, metavar="COMMAND")
    for name, add_options, summary in (
        ("scaffold", _add_scaffold_options, "write a folder for each operator"),
        ("check", _add_check_options, "compare a folder of operators with PyTorch"),
    ):
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument("dir", type=Path, metavar="DIR", help="the folder of operators")
        add_options(command)


def scaffold(arguments: argparse.Namespace) -> int:
    with answering(arguments, written=[], kept=[], undocumented=[]) as answer:
        require_packages("torch")
        from kernel_kiln.operators.scaffolding import scaffold

        done = scaffold(arguments.dir, arguments.operators, force=arguments.force)
        answer.facts |= done
    for heading, names in (
        (f"wrote, in {arguments.dir}", done["written"]),
        ("kept, as there is no --force", done["kept"]),
        ("PyTorch has no documentation for", done["undocumented"]),
    ):
        if names:
            answer.tell(f"{heading}: {', '.join(names)}")
    return 0


def _add_scaffold_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("operators", nargs="+", metavar="OP", help="an operator or an overload: relu, add.Tensor")
    add("-f", "--force", action="store_true", help="replace a README.md that is there")
    add_json_option(command)
    command.set_defaults(handler=scaffold)


def _add_check_options(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    only = "check only these, which must be implemented; may be repeated"
    add("--op", action="append", default=[], metavar="OP[,OP]", help=only)
    add("--watermark", action="store_true", help="prove that calls reach the right folders")
    script = "also count and check the calls of this script, with the arguments after --"
    add("--script", type=Path, metavar="FILE", help=script)
    dtypes = "of the samples (default: float32 where it applies); may be repeated"
    add("--dtype", action="append", choices=_DTYPES, metavar="DTYPE", help=dtypes)
    for name, kind in (("--atol", "absolute"), ("--rtol", "relative")):
        text = f"{kind} tolerance (default: the dtype's)"
        add(name, type=run_options.tolerance, metavar="X", help=text)
    run_options.add_check_options(command)
    command.set_defaults(handler=check_operators)
