"""The table of commands, and the parser that is made from it."""

import argparse
import importlib
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kernel_kiln import __version__
from kernel_kiln.cli import options
from kernel_kiln.cli.answer import add_json_option
from kernel_kiln.util import Diagnostic, show

_KERNEL = "the kernel's folder (default: the current one)"
_KERNELS = "a kernel's folder, or one with kernels below it (default: the current one)"
_KERNEL_OR_TRACE = "the kernel's folder, or a Trace folder (default: the current one)"
_NEW_KERNEL = "the kernel's folder (default: ./NAME, or the current one without --name or --from)"


class Command(NamedTuple):
    """One command of `kiln`.

    "module.function" names a function in cli/commands. Naming it lets each command start without
    the imports of all the others.
    """

    name: str
    # At most 60 characters, to fit one line of `kiln --help`.
    summary: str
    # The function that runs it, and may return an exit status. None if `options` set one.
    handler: str | None
    # The functions that add its options to its parser.
    options: Sequence[str | Callable[[argparse.ArgumentParser], None]] = ()
    # The help for its DIR argument, if it takes that.
    folder: str | None = _KERNEL


# fmt: off
GROUPS = {
    "Develop a kernel": [
        Command("init", "start a kernel that builds and passes its tests",
                "init.init", ["init.add_init_options"], _NEW_KERNEL),
        Command("compile", "build the kernel for the installed Torch, into build/",
                "compile.compile_kernel", ["compile.add_compile_options"], _KERNELS),
        Command("test", "compile, then run pytest with the arguments after --",
                "test.test", [options.add_watch, options.add_focus, options.add_sanitize],
                _KERNELS),
        Command("check", "find ops that are declared but not defined",
                "check.check", ["check.add_check_options"], _KERNELS),
        Command("doctor", "check this machine's compilers, Torch and GPUs",
                "doctor.doctor", [add_json_option]),
        Command("clean", "remove the build folders and the development variants",
                "pyproject.clean_builds", [options.add_force, "pyproject.add_clean_options"]),
    ],
    "Verify and measure": [
        Command("verify", "compare kernels with their reference implementations",
                "verify.verify", ["verify.add_verify_options"], _KERNEL_OR_TRACE),
        Command("bench", "verify kernels, and time those that pass",
                "verify.bench", ["verify.add_bench_options"], _KERNEL_OR_TRACE),
        Command("report", "show a saved report as a table",
                None, ["report.add_report_options"], folder=None),
        Command("inspect", "show each GPU kernel's registers, spills and shared memory",
                "inspect.inspect", ["inspect.add_inspect_options"]),
        Command("profile", "run a workload in Nsight Compute (its arguments follow --)",
                "verify.profile", ["verify.add_profile_options"], _KERNEL_OR_TRACE),
        Command("ops", "write and check replacements for PyTorch's operators",
                None, ["ops.add_ops_commands"], folder=None),
    ],
    "Build a release with Nix": [
        Command("build", "build the release variants, into result/",
                "nix.build", [options.add_nix], _KERNELS),
        Command("build-and-copy", "build the release variants, and copy them to build/",
                "nix.build_and_copy", [options.add_force, options.add_nix]),
        Command("list-variants", "list the variants that Nix can build",
                "nix.list_variants", [options.add_variant_filters, add_json_option]),
        Command("lock", "pin a Torch release, test packages or header libraries",
                "lock.lock", ["lock.add_lock_options"]),
        Command("fetch", "download the pinned toolchains into the Nix store",
                "nix.fetch", [options.add_fetch]),
        Command("devshell", "enter a shell with the pinned compilers and Torch",
                "nix.shell", [options.add_nix, options.add_shell_command]),
        Command("testshell", "build a release variant, and enter a shell to test it",
                "nix.shell", [options.add_nix, options.add_shell_command]),
    ],
    "Audit and publish": [
        Command("check-abi", "check that built variants will load on other machines",
                "variants.check_abi", ["variants.add_audit_options", add_json_option,
                                       options.add_from]),
        Command("check-builds", "check the metadata of built variants",
                "variants.check_builds", [add_json_option, options.add_from]),
        Command("hash", "write each variant's file hashes into its metadata",
                "variants.hash_builds", [options.add_from]),
        Command("upload", "publish release variants on the Kernel Hub",
                "upload.upload", ["upload.add_upload_options", options.add_from]),
        Command("build-and-upload", "build the release variants, and upload them",
                "nix.build_and_upload", ["upload.add_upload_options", options.add_nix]),
        Command("wheel", "turn release variants into wheels and an sdist, for PyPI",
                "wheel.wheel", ["wheel.add_wheel_options", options.add_from]),
    ],
    "Maintain a kernel's files": [
        Command("check-config", "check build.toml, and nothing else",
                "config.check_config", [add_json_option]),
        Command("update-build", "rewrite build.toml in the newest edition",
                "config.update", ["config.add_update_options"]),
        Command("create-pyproject", "write setup.py, CMakeLists.txt and pyproject.toml",
                "pyproject.create", ["pyproject.add_create_options"]),
        Command("clean-pyproject", "remove what create-pyproject wrote",
                "pyproject.remove", ["pyproject.add_remove_options"]),
    ],
    "Set up your tools": [
        Command("completions", "print a shell's completion script",
                "describe.completions", ["describe.add_shell_argument"], folder=None),
        Command("schema", "print the JSON Schema of build.toml, for editors",
                "config.print_schema", folder=None),
        Command("skills", "install instructions for coding agents",
                None, ["skills.add_skill_commands"], folder=None),
    ],
}
HIDDEN = [
    Command("fill-card", "fill in CARD.md", "config.fill_card", ["config.add_card_options"]),
    Command("generate-docs", "describe each command", "describe.generate_docs", folder=None),
]
# fmt: on
DEBUG_VARIABLES = {
    "KILN_DEBUG_LOG=FILE": "log each program that Kiln runs (- is standard error)",
    "KILN_TRACEBACK=1": "show Python's traceback with an error",
}
# By spelling alone, these would suggest `build`, which needs Nix.
_MEANING_COMPILE = ("build_kernel", "build-kernel")


class _Parser(argparse.ArgumentParser):
    """Answers a mistyped command with the nearest one, where argparse would list them all."""

    def _check_value(self, action: argparse.Action, value: Any) -> None:
        if action.nargs == argparse.PARSER and action.choices and value not in action.choices:
            from kernel_kiln.project.validators import closest

            meant = closest("compile" if value in _MEANING_COMPILE else value, action.choices)
            hint = f"did you mean `{self.prog} {meant}`?" if meant else f"see `{self.prog} --help`"
            show(Diagnostic("usage", f"{value!r} is not a command of {self.prog}", hint=hint))
            sys.exit(2)
        super()._check_value(action, value)


class _MainParser(_Parser):
    """Lists the commands in groups, which argparse cannot do."""

    def format_help(self) -> str:
        lines = [self.format_usage(), str(self.description)]
        for title, commands in GROUPS.items():
            lines += ["", f"{title}:", *(f"  {c.name:18}{c.summary}" for c in commands)]
        lines += ["", "To debug Kiln itself, set:"]
        lines += [f"  {variable:21}{effect}" for variable, effect in DEBUG_VARIABLES.items()]
        lines += ["", f"`{self.prog} COMMAND --help` lists a command's options."]
        return "\n".join([*lines, f"`{self.prog} --version` shows the version.", ""])


def make_parser(
    prog: str = "kiln", *, with_hidden: bool = True, only: str | None = None
) -> argparse.ArgumentParser:
    """If `only` is given, the other commands get no arguments, and their code is not imported."""
    parser = _MainParser(prog=prog, description="Build PyTorch compute kernels.")
    parser.add_argument("-V", "--version", action="version", version=f"kiln {__version__}")
    parser.set_defaults(prog=prog)
    subparsers = parser.add_subparsers(
        dest="subcommand", required=True, metavar="COMMAND", parser_class=_Parser
    )
    commands = [command for group in GROUPS.values() for command in group]
    if with_hidden:
        commands += [command for command in HIDDEN if only in (None, command.name)]
    for command in commands:
        own = subparsers.add_parser(command.name, help=command.summary, description=command.summary)
        if only in (None, command.name):
            _add_arguments(own, command)
    return parser


def _add_arguments(parser: argparse.ArgumentParser, command: Command) -> None:
    if command.handler:
        parser.set_defaults(handler=_imported(command.handler))
    if command.folder:
        default = None if command.folder == _NEW_KERNEL else Path()
        add = parser.add_argument
        add("dir", nargs="?", type=Path, default=default, metavar="DIR", help=command.folder)
    for add_options in command.options:
        (_imported(add_options) if isinstance(add_options, str) else add_options)(parser)


def _imported(name: str) -> Any:
    module, function = name.split(".")
    return getattr(importlib.import_module(f"kernel_kiln.cli.commands.{module}"), function)
