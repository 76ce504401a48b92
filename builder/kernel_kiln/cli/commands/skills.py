"""`kiln skills add`: install the instructions that teach a coding agent to use Kiln."""

import argparse
from pathlib import Path

from kernel_kiln.scaffold.pyproject import write_files
from kernel_kiln.util import KilnError, resources

_SKILL = "kiln"
# Each agent's name, and where it looks for skills: in a project, and in the home folder.
_AGENTS = {
    "claude": ("Claude Code", ".claude/skills", ".claude/skills"),
    "codex": ("Codex", ".agents/skills", ".agents/skills"),
    "opencode": ("OpenCode", ".opencode/skills", ".config/opencode/skills"),
}


def add_skill_commands(parser: argparse.ArgumentParser) -> None:
    summary = "install Kiln's skill for coding agents"
    commands = parser.add_subparsers(dest="action", required=True, metavar="COMMAND")
    command = commands.add_parser("add", help=summary, description=summary)
    command.set_defaults(handler=add_skill)
    add = command.add_argument
    add("--skill", choices=[_SKILL], default=_SKILL, help="which skill (default: %(default)s)")
    for flag, (agent, folder, _) in _AGENTS.items():
        add(f"--{flag}", action="store_true", help=f"for {agent}, in {folder}")
    add("-g", "--global", dest="for_user", action="store_true", help="for all of your projects")
    add("--dest", type=Path, metavar="FOLDER", help="install it in this folder")
    add("--force", action="store_true", help="replace an installed skill that differs")


def add_skill(arguments: argparse.Namespace) -> None:
    folders = [
        Path.home() / in_home if arguments.for_user else Path(in_project)
        for flag, (_, in_project, in_home) in _AGENTS.items()
        if getattr(arguments, flag)
    ]
    folders += [arguments.dest] if arguments.dest else []
    if not folders:
        raise KilnError("pass --claude, --codex, --opencode or --dest FOLDER", "usage")
    content = (resources.TEMPLATES / "skills" / arguments.skill / "SKILL.md").read_bytes()
    for folder in folders:
        write_files(folder, {f"{arguments.skill}/SKILL.md": content}, force=arguments.force)
        print(f"installed {folder / arguments.skill}")
