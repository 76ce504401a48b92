"""The command line's description of itself, for shells and for readers."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from kernel_kiln.settings import OPTIONS

SHELLS = ("bash", "fish", "powershell", "tcsh", "zsh")
_FOLDERS = ("DIR", "TARGET", "FOLDER", "PROJECT")


def completion_script(parser: argparse.ArgumentParser, shell: str) -> str:
    import shtab

    for command in _commands(parser):
        for action in command._actions:
            if action.type is Path:
                kind = shtab.DIRECTORY if action.metavar in _FOLDERS else shtab.FILE
                vars(action)["complete"] = kind
    return shtab.complete(parser, shell)


def markdown(parser: argparse.ArgumentParser) -> str:
    sections = ["<!-- Generated from Kiln's options. `make docs` rewrites this page. -->"]
    for command in _commands(parser):
        usage = " ".join(command.format_usage().split()[1:])
        heading = f"{'#' if command is parser else '##'} `{command.prog}`"
        summary = (command.description or "").removesuffix(".")
        sections += [heading, f"{summary[:1].upper()}{summary[1:]}.", f"```\n{usage}\n```"]
        if rows := list(_rows(command)):
            sections.append("\n".join(["| Argument | Meaning |", "|---|---|", *rows]))
    return "\n\n".join([*sections, *_build_kernel()])


def _build_kernel() -> list[str]:
    rows = [
        f"| `{option.variable}` | `--{option.flag}{'' if option.is_switch else ' VALUE'}` "
        f"| {option.help} |"
        for option in OPTIONS
    ]
    return [
        "# `build_kernel`",
        "`python setup.py build_kernel` takes each setting as a variable or as a flag.",
        "\n".join(["| Variable | Flag | Meaning |", "|---|---|---|", *rows]),
    ]


def _commands(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    """argparse has no public way to list what a parser takes."""
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from _commands(command)


def _rows(command: argparse.ArgumentParser) -> Iterator[str]:
    for action in command._actions:
        if action.dest != "help" and action.help not in (None, argparse.SUPPRESS):
            names = ", ".join(
                f"`{name}`" for name in action.option_strings or [str(action.metavar)]
            )
            choices = ", ".join(map(str, action.choices or ()))
            meaning = str(action.help) % {**vars(action), "choices": choices}
            yield "| {} | {} |".format(names, meaning.replace("|", r"\|"))
