"""`kiln wheel`."""

import argparse
import os
from pathlib import Path

from kernel_kiln.project.reader import read_project
from kernel_kiln.util import storage, warn
from kernel_kiln.variant.folders import choose_builds
from kernel_kiln.wheel.project_table import ProjectTable
from kernel_kiln.wheel.release import release_wheels
from kernel_kiln.wheel.sdist import write_sdist

_PYPI_LIMIT_MIB = 100


def add_wheel_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--output", type=Path, metavar="FOLDER", help="default: DIR/dist")
    add("--version", dest="package_version", metavar="VERSION", help="if [project] has none")
    add("--no-sdist", action="store_true", help="write only the wheels")


def wheel(arguments: argparse.Namespace) -> int:
    project = read_project(arguments.dir)
    table = ProjectTable(project, arguments.package_version)
    wheels = release_wheels(project, choose_builds(arguments.dir, arguments.builds), table)
    folder = arguments.output or arguments.dir / "dist"
    if not folder.exists():
        # Or the next release would count as built from uncommitted files.
        storage.write_if_changed(folder / ".gitignore", "*\n")
    written = [] if arguments.no_sdist else [write_sdist(project, table, folder)]
    for path in [*written, *(each.write(folder) for each in wheels)]:
        print(os.path.relpath(path))
        if path.stat().st_size > _PYPI_LIMIT_MIB << 20:
            fix = "ask for a higher limit, or build fewer variants or cuda-capabilities"
            warn(f"{path.name} is over PyPI's usual {_PYPI_LIMIT_MIB} MiB; {fix}", "large-wheel")
    return 0
