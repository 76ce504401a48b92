"""The commands about `build.toml`: `check-config`, `update-build`, `schema` and `fill-card`."""

import argparse
import json
from pathlib import Path

from kernel_kiln.cli.answer import answering, write
from kernel_kiln.project.built_backends import split_backends
from kernel_kiln.project.config_file import ConfigError
from kernel_kiln.project.editions import NEWEST_EDITION
from kernel_kiln.project.json_schema import json_schema
from kernel_kiln.project.model import Project, Section
from kernel_kiln.project.reader import read_project
from kernel_kiln.util import KilnError, say

_NOT_COMPILED = {"cpp-rocm": "ROCm", "cpp-xpu": "XPU", "cpp-metal": "Metal"}


def check_config(arguments: argparse.Namespace) -> int:
    with answering(arguments, project=None, not_built={}, faults=[]) as answer:
        try:
            project = read_project(arguments.dir, has_sources=False)
        except ConfigError as error:
            for line, each in error.entries:
                answer.facts["faults"].append({"line": line, "text": str(each), "code": each.code})
            raise
        keys = ("name", "version", "repo_id", "framework", "backends")
        answer.facts["project"] = {key: getattr(project, key) for key in keys}
        summary = f"{project.name} v{project.version}, for {', '.join(project.backends)}"
        answer.tell(f"{arguments.dir / 'build.toml'} is valid: {summary}")
        for section in project.sections:
            if reason := _why_not_built(project, section):
                answer.facts["not_built"][section.title] = reason
                answer.tell(f"  [{section.title}] is not built: {reason}")
    return 0


def _why_not_built(project: Project, section: Section) -> str | None:
    if project.noarch:
        return f"a [{project.framework}] kernel compiles nothing"
    if section.backend not in project.backends:
        return f"general.backends does not list {section.backend}"
    kind = "Rust" if section.language.startswith("rust-") else _NOT_COMPILED.get(section.language)
    if kind:
        return f"Kiln does not compile {kind}"
    is_built = section.backend in split_backends(project).built
    return None if is_built else f"{section.backend} needs a Rust section too"


def add_update_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--license", help="the licence to add if there is none, such as MIT")


def update(arguments: argparse.Namespace) -> int:
    from kernel_kiln.project.update import update_build

    path = arguments.dir / "build.toml"
    old_edition, notes = update_build(arguments.dir, arguments.license)
    for note in notes:
        say(note)
    if old_edition == NEWEST_EDITION:
        print(f"{path} is of edition {NEWEST_EDITION} already")
    else:
        print(f"updated {path} from edition {old_edition} to {NEWEST_EDITION}")
    return 0


def print_schema(_: argparse.Namespace) -> int:
    write(json.dumps(json_schema(), indent=2))
    return 0


def add_card_options(parser: argparse.ArgumentParser) -> None:
    where = "the file to write (default: standard output)"
    parser.add_argument("output", nargs="?", type=Path, metavar="OUTPUT", help=where)


def fill_card(arguments: argparse.Namespace) -> int:
    from kernel_kiln.hub.card import render_card

    template, output = arguments.dir / "CARD.md", arguments.output
    card = render_card(read_project(arguments.dir, has_sources=False))
    if card is None:
        raise KilnError(f"there is no {template}; write one, as `kiln init` does", "missing-source")
    if output is None:
        print(card, end="")
    elif output.exists() and output.samefile(template):
        raise KilnError(f"{output} is the template itself; name another file", "usage")
    else:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(card.encode())
    return 0
