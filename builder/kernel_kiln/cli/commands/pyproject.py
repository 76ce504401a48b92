"""`kiln create-pyproject`, `kiln clean-pyproject` and `kiln clean`."""

import argparse
from pathlib import Path

from kernel_kiln.clean import clean, clean_extensions
from kernel_kiln.cli.options import add_ignored
from kernel_kiln.project.reader import read_project
from kernel_kiln.scaffold.pyproject import create_pyproject, generated_files, kernel_builder_files
from kernel_kiln.util import say, warn

_CONTENT_ID = "the id is always a hash of the contents"
_FROM_GIT = "a release takes its commit from git"


def add_create_options(parser: argparse.ArgumentParser) -> None:
    _add_target(parser)
    parser.add_argument("-f", "--force", action="store_true", help="replace other files")
    add_ignored(parser, "--unique-id", "ID", reason=_CONTENT_ID)
    add_ignored(parser, "--kernel-sha", "COMMIT", reason=_FROM_GIT)
    add_ignored(parser, "--kernel-dirty", None, reason=_FROM_GIT)


def create(arguments: argparse.Namespace) -> None:
    target = arguments.target or arguments.dir
    create_pyproject(arguments.dir, force=arguments.force, target=target)
    if stale := kernel_builder_files(read_project(arguments.dir, has_sources=False), target):
        names = ", ".join(str(path.relative_to(target)) for path in stale)
        warn(f"kernel-builder generated {names}; remove that for faster rebuilds", "unused-files")
    if (target / "build.toml").is_file():
        print(f"prepared {target}; in it, run `python setup.py build_kernel`")
    else:
        print(f"prepared {target}; it builds once build.toml and the sources are there too")


def add_remove_options(parser: argparse.ArgumentParser) -> None:
    _add_target(parser)
    add = parser.add_argument
    add("-d", "--dry-run", action="store_true", help="list the files, and remove none")
    add("-f", "--force", action="store_true", help="also edited ones, and kernel-builder's")
    add_ignored(parser, "--ops-id", "ID", reason=_CONTENT_ID)


def remove(arguments: argparse.Namespace) -> None:
    target = arguments.target or arguments.dir
    stale = kernel_builder_files(read_project(arguments.dir, has_sources=False), target)
    to_remove = []
    for path, is_unchanged in (generated_files(target) | dict.fromkeys(stale, False)).items():
        if is_unchanged or arguments.force:
            to_remove.append(path)
        else:
            warn(f"kept {path}, which may hold your edits; --force removes it", "foreign-files")
    if stale and (target / "cmake").is_dir():
        say(f"kept {target / 'cmake'}, which may hold your own files too; remove it by hand if not")
    if not arguments.dry_run:
        for path in to_remove:
            path.unlink()
    _list("would remove" if arguments.dry_run else "removed", to_remove)


def add_clean_options(parser: argparse.ArgumentParser) -> None:
    instead = "remove what load and load_inline keep, in place of a kernel's builds"
    parser.add_argument("--extensions", action="store_true", help=instead)


def clean_builds(arguments: argparse.Namespace) -> None:
    if arguments.extensions:
        _list("removed", clean_extensions())
    else:
        _list("removed", clean(arguments.dir, force=arguments.force))


def _add_target(parser: argparse.ArgumentParser) -> None:
    where = "the folder of the generated files (default: DIR)"
    parser.add_argument("target", nargs="?", type=Path, metavar="TARGET", help=where)
    parser.set_defaults(intermixed=parser)


def _list(verb: str, paths: list[Path]) -> None:
    print("\n".join(f"{verb} {path}" for path in paths) or "nothing to remove")
