"""`kiln completions` and `kiln generate-docs`, which describe the command line itself."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from kernel_kiln.cli.answer import write
from kernel_kiln.cli.parser import DEBUG_VARIABLES, GROUPS, make_parser
from kernel_kiln.settings import OPTIONS

_SHELLS = ("bash", "fish", "powershell", "tcsh", "zsh")
_FOLDERS = ("DIR", "TARGET", "FOLDER", "PROJECT")
_INTRODUCTION = """\
<!-- Generated from Kiln's options. `make docs` rewrites this page. -->

# Commands

`kiln --help` lists the commands, `kiln COMMAND --help` lists a command's options, and
`kiln --version` shows the version. `kernel-builder` is another name for `kiln`."""
_SETTINGS = """\
## Settings

`kiln compile` and `python setup.py build_kernel` take each setting as a flag or a variable."""


def add_shell_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=_SHELLS, metavar="SHELL", help="one of: %(choices)s")


def completions(arguments: argparse.Namespace) -> None:
    import shtab

    parser = make_parser(arguments.prog, with_hidden=False)
    for command in _with_subcommands(parser):
        for action in command._actions:
            if action.type is Path:
                kind = shtab.DIRECTORY if action.metavar in _FOLDERS else shtab.FILE
                vars(action)["complete"] = kind
    write(shtab.complete(parser, arguments.shell))


def generate_docs(_: argparse.Namespace) -> None:
    parsers = {parser.prog: parser for parser in _with_subcommands(make_parser())}
    blocks = [_INTRODUCTION]
    for title, commands in GROUPS.items():
        blocks.append(f"## {title}")
        for command in commands:
            for parser in _with_subcommands(parsers[f"kiln {command.name}"]):
                blocks += _describe(parser)
    settings = []
    for option in OPTIONS:
        flag = option.flag if option.is_switch else f"{option.flag} VALUE"
        settings.append([f"`--{flag}`", f"`{option.variable}`", option.help])
    blocks += [_SETTINGS, _table(["Flag", "Variable", "Meaning"], settings)]
    debugging = [[f"`{variable}`", effect] for variable, effect in DEBUG_VARIABLES.items()]
    blocks += ["## Debugging Kiln", _table(["Variable", "Effect"], debugging)]
    write("\n\n".join(blocks))


def _with_subcommands(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    """argparse has no public way to list what a parser takes."""
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from _with_subcommands(command)


def _describe(parser: argparse.ArgumentParser) -> list[str]:
    summary = str(parser.description)
    usage = " ".join(parser.format_usage().split()[1:])
    blocks = [f"### `{parser.prog}`", f"{summary[0].upper()}{summary[1:]}.", f"```\n{usage}\n```"]
    if "SETTING" in usage:
        folder = "`DIR` is a kernel's folder, or one with kernels below it."
        return [*blocks, f"{folder} [Settings](#settings) lists the flags."]
    rows = []
    for action in parser._actions:
        if action.dest != "help" and action.help not in (None, argparse.SUPPRESS):
            names = action.option_strings or [str(action.metavar)]
            choices = ", ".join(map(str, action.choices or ()))
            meaning = str(action.help) % {**vars(action), "choices": choices}
            rows.append([", ".join(f"`{name}`" for name in names), meaning])
    return [*blocks, _table(["Argument", "Meaning"], rows)] if rows else blocks


def _table(headings: list[str], rows: list[list[str]]) -> str:
    lines = []
    for cells in (headings, ["---"] * len(headings), *rows):
        lines.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(lines)
