"""Every subcommand, with its summary and its options."""

import argparse
from collections.abc import Callable
from pathlib import Path

from kernel_kiln import __version__
from kernel_kiln.cli.answer import add_json_option
from kernel_kiln.cli.commands import (
    check,
    doctor,
    init,
    inspect,
    lock,
    ops,
    report,
    skills,
    upload,
    verify,
)
from kernel_kiln.cli.commands import config as config_commands
from kernel_kiln.cli.commands import nix as nix_commands
from kernel_kiln.cli.commands import pyproject as project_commands
from kernel_kiln.cli.commands import test as testing
from kernel_kiln.cli.commands import variants as variant_commands
from kernel_kiln.cli.describe import SHELLS, completion_script, markdown
from kernel_kiln.cli.nix.fetch import add_fetch_options

_Handler = Callable[[argparse.Namespace], int]


class _Commands:
    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._all = parser.add_subparsers(dest="subcommand", required=True, metavar="COMMAND")

    def without_folder(
        self, name: str, summary: str, *, hidden: bool = False
    ) -> argparse.ArgumentParser:
        if hidden:
            return self._all.add_parser(name, description=summary)
        return self._all.add_parser(name, help=summary, description=summary)

    def add(
        self, name: str, handler: _Handler, summary: str, *, hidden: bool = False
    ) -> argparse.ArgumentParser:
        command = self.without_folder(name, summary, hidden=hidden)
        command.set_defaults(handler=handler)
        default: Path | None = Path()
        shown = "the current one"
        if name == "init":
            default, shown = None, f"./NAME, or {shown} without --name or --from"
        kind = ", or a Trace folder" if name in ("verify", "bench", "profile") else ""
        where = f"the kernel's folder{kind} (default: {shown})"
        command.add_argument(
            "dir", nargs="?", type=Path, default=default, metavar="DIR", help=where
        )
        return command


def make_parser(prog: str = "kiln", *, with_hidden: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=prog, description="Build PyTorch compute kernels.")
    parser.add_argument("-V", "--version", action="version", version=f"kiln {__version__}")
    commands = _Commands(parser)
    _add_development(commands)
    _add_measuring(commands)
    _add_nix(commands)
    _add_releases(commands)

    def completions(arguments: argparse.Namespace) -> int:
        print(completion_script(make_parser(prog, with_hidden=False), arguments.shell))
        return 0

    def generate_docs(_: argparse.Namespace) -> int:
        print(markdown(make_parser(prog, with_hidden=False)))
        return 0

    completing = commands.without_folder("completions", "print a shell's completion script")
    completing.add_argument("shell", choices=SHELLS, metavar="SHELL", help="one of: %(choices)s")
    completing.set_defaults(handler=completions)
    skills.add_skill_commands(commands.without_folder("skills", "teach Kiln to a coding agent"))
    if with_hidden:
        card = commands.add("fill-card", config_commands.fill_card, "fill in CARD.md", hidden=True)
        config_commands.add_card_options(card)
        docs = commands.without_folder("generate-docs", "describe each command", hidden=True)
        docs.set_defaults(handler=generate_docs)
    return parser


def _add_development(commands: _Commands) -> None:
    add = commands.add
    init.add_init_options(add("init", init.init, "start a kernel that builds and passes its tests"))
    project_commands.add_create_options(
        add("create-pyproject", project_commands.create, "prepare a kernel for `build_kernel`")
    )
    project_commands.add_remove_options(
        add("clean-pyproject", project_commands.remove, "remove what create-pyproject wrote")
    )
    summary = "check build.toml, and nothing else"
    add_json_option(add("check-config", config_commands.check_config, summary))
    config_commands.add_update_options(
        add("update-build", config_commands.update, "rewrite build.toml in the newest edition")
    )
    test = add("test", testing.test, "build, then run pytest with the arguments after --")
    test.add_argument("--watch", action="store_true", help="do it again on each save")
    check.add_check_options(add("check", check.check, "find ops that have no definition"))
    add_json_option(add("doctor", doctor.doctor, "examine this machine's toolchain"))
    summary = "remove the build folders and the development variants"
    _add_force(add("clean", project_commands.clean_builds, summary))


def _add_measuring(commands: _Commands) -> None:
    add = commands.add
    verify.add_verify_options(add("verify", verify.verify, "compare kernels with their references"))
    verify.add_bench_options(add("bench", verify.bench, "verify kernels, and time those that pass"))
    report.add_report_options(commands.without_folder("report", "show a stored report as a table"))
    summary = "build, and show each GPU kernel's registers, spills and shared memory"
    inspect.add_inspect_options(add("inspect", inspect.inspect, summary))
    summary = "run one workload under Nsight Compute, with the arguments after --"
    verify.add_profile_options(add("profile", verify.profile, summary))
    ops.add_ops_commands(commands.without_folder("ops", "run PyTorch on a folder of kernels"))


def _add_nix(commands: _Commands) -> None:
    add = commands.add
    build = add("build", nix_commands.build, "build release variants with Nix, into result/")
    copy = add("build-and-copy", nix_commands.build_and_copy, "build with Nix, and copy to build/")
    _add_force(copy)
    send = add("build-and-upload", nix_commands.build_and_upload, "build with Nix, and upload that")
    upload.add_upload_options(send)
    shells = [
        add("devshell", nix_commands.shell, "enter a shell with the pinned compilers and Torch"),
        add("testshell", nix_commands.shell, "build with Nix, and enter a shell to test that"),
    ]
    fetch = add("fetch", nix_commands.fetch, "download pinned toolchains into the Nix store")
    add_fetch_options(fetch)
    for command in (build, copy, send, *shells):
        command.add_argument("--variant", help="one of `kiln list-variants`")
        command.add_argument("--max-jobs", type=_count, metavar="N", help="Nix builds at a time")
        command.add_argument("--cores", type=_count, metavar="N", help="cores for each Nix build")
        command.add_argument(
            "-L", "--print-build-logs", action="store_true", help="show Nix's logs"
        )
    for command in shells:
        command.add_argument(
            "-c", "--command", nargs=argparse.REMAINDER, help="run this, and leave the shell"
        )
    listing = add("list-variants", nix_commands.list_variants, "list the variants that Nix builds")
    which = listing.add_mutually_exclusive_group()
    which.add_argument("--arch", action="store_true", help="list the pinned rows' names instead")
    which.add_argument("--bundle", action="store_true", help="only those that `kiln build` builds")
    add_json_option(listing)


def _add_releases(commands: _Commands) -> None:
    add = commands.add
    summary = "pin a Torch, a test dependency or header libraries"
    lock.add_lock_options(add("lock", lock.lock, summary))
    audit = add("check-abi", variant_commands.check_abi, "audit built variants, from any builder")
    variant_commands.add_audit_options(audit)
    parse = add("check-builds", variant_commands.check_builds, "check each variant's metadata")
    add_json_option(audit)
    add_json_option(parse)
    digest = add("hash", variant_commands.hash_builds, "write each variant's digest")
    publish = add("upload", upload.upload, "publish release variants on the Kernel Hub")
    upload.add_upload_options(publish)
    for command in (audit, parse, digest, publish):
        where = "the folder of variants (default: DIR/result, DIR/build or DIR)"
        command.add_argument("--from", dest="builds", type=Path, metavar="FOLDER", help=where)


def _add_force(command: argparse.ArgumentParser) -> None:
    foreign = "also remove files that Kiln did not make"
    command.add_argument("-f", "--force", action="store_true", help=foreign)


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)
