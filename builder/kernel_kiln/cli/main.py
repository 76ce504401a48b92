"""The `kiln` command."""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from kernel_kiln import __version__
from kernel_kiln.clean import clean
from kernel_kiln.cli import check, doctor, init, nix_commands, release_commands, testing, upload
from kernel_kiln.cli.fetch_script import add_fetch_options
from kernel_kiln.cli.reporting import reported
from kernel_kiln.scaffold.pyproject import create_pyproject


def main(argv: list[str] | None = None) -> None:
    words, for_pytest = sys.argv[1:] if argv is None else argv, []
    # argparse would take the first of them for DIR.
    if words[:1] == ["test"] and "--" in words:
        words, for_pytest = words[: words.index("--")], words[words.index("--") + 1 :]
    arguments = _parser().parse_args(words)
    arguments.pytest_arguments = for_pytest
    with reported():
        sys.exit(arguments.handler(arguments))


def _create_pyproject(arguments: argparse.Namespace) -> int:
    create_pyproject(arguments.dir, force=arguments.force)
    print(f"prepared {arguments.dir}; in it, run `python setup.py build_kernel`")
    return 0


def _clean(arguments: argparse.Namespace) -> int:
    removed = clean(arguments.dir, force=arguments.force)
    print("\n".join(f"removed {path}" for path in removed) or "nothing to remove")
    return 0


def _count(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="kiln", description="Build PyTorch compute kernels.")
    parser.add_argument("--version", action="version", version=f"kiln {__version__}")
    subcommands = parser.add_subparsers(dest="subcommand", required=True, metavar="COMMAND")

    def add(
        name: str, handler: Callable[[argparse.Namespace], int], summary: str
    ) -> argparse.ArgumentParser:
        command = subcommands.add_parser(name, help=summary, description=summary)
        command.set_defaults(handler=handler)
        is_new = name == "init"
        default, shown = (None, "./NAME") if is_new else (Path(), "the current one")
        where = f"the kernel's folder (default: {shown})"
        command.add_argument(
            "dir", nargs="?", type=Path, default=default, metavar="DIR", help=where
        )
        return command

    init.add_init_options(add("init", init.init, "start a kernel that builds and passes its tests"))
    prepare = add("create-pyproject", _create_pyproject, "prepare a kernel for `build_kernel`")
    prepare.add_argument("-f", "--force", action="store_true", help="replace other files")

    test = add("test", testing.test, "build, then run pytest with the arguments after --")
    test.add_argument("--watch", action="store_true", help="do it again on each save")
    check.add_check_options(add("check", check.check, "find ops that have no definition"))
    doctor.add_doctor_options(add("doctor", doctor.doctor, "examine this machine's toolchain"))
    cleaning = add("clean", _clean, "remove the build folders and the development variants")

    builds = [
        add("build", nix_commands.build, "build release variants with Nix, into result/"),
        add("build-and-copy", nix_commands.build_and_copy, "build with Nix, and copy to build/"),
        add("build-and-upload", nix_commands.build_and_upload, "build with Nix, and upload that"),
    ]
    for command in (cleaning, builds[1]):
        foreign = "also remove files that Kiln did not make"
        command.add_argument("-f", "--force", action="store_true", help=foreign)
    shells = [
        add("devshell", nix_commands.shell, "enter a shell with the pinned compilers and Torch"),
        add("testshell", nix_commands.shell, "build with Nix, and enter a shell to test that"),
    ]
    fetch = add("fetch", nix_commands.fetch, "download pinned toolchains into the Nix store")
    add_fetch_options(fetch)
    for command in (*builds, *shells):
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

    release_commands.add_lock_options(
        add("lock", release_commands.lock, "pin a Torch, a test dependency or header libraries")
    )
    audit = add("check-abi", release_commands.check_abi, "audit built variants, from any builder")
    release_commands.add_audit_options(audit)
    publish = add("upload", upload.upload, "publish release variants on the Kernel Hub")
    for command in (publish, builds[-1]):
        upload.add_upload_options(command)
    for command in (audit, publish):
        where = "the folder of variants (default: DIR/result, DIR/build or DIR)"
        command.add_argument("--from", dest="builds", type=Path, metavar="FOLDER", help=where)
    return parser
