"""The commands that setuptools' build backend runs for pip, and those that Kiln refuses.

Setuptools' own commands would stage files in `build/`, among the variants, and keep stale ones.
"""

import os
from pathlib import Path
from typing import Any, ClassVar

import setuptools

from kernel_kiln.cli.reporting import reported
from kernel_kiln.project.reader import read_project
from kernel_kiln.settings import REPORTING_VARIABLES, read_settings
from kernel_kiln.util import KilnError
from kernel_kiln.wheel.project_table import ProjectTable
from kernel_kiln.wheel.sdist import write_sdist
from kernel_kiln.wheel.wheel_file import build_wheel


class _Command(setuptools.Command):
    """On its own it does nothing, which is all that the backend needs of `egg_info`."""

    user_options: ClassVar[Any] = [
        ("dist-dir=", "d", "where the wheel goes"),
        ("dist-info-dir=", None, "the metadata that was prepared for this wheel"),
        ("output-dir=", "o", "where the metadata goes"),
        ("keep-egg-info", None, "ignored"),
        ("formats=", None, "ignored"),
    ]

    def initialize_options(self) -> None:
        self.dist_dir = self.output_dir = "dist"
        self.dist_info_dir = self.keep_egg_info = self.formats = None

    def finalize_options(self) -> None:
        self.root = Path(self.distribution.src_root or ".")

    def run(self) -> None:
        with reported():
            self.perform()

    def perform(self) -> None:
        pass


class _DistInfo(_Command):
    def perform(self) -> None:
        """This builds, since the version and the requirements depend on what was built."""
        build_wheel(self.root, read_settings(os.environ)).write_dist_info(Path(self.output_dir))
        # The backend insists on finding one.
        Path(self.output_dir, "kernel.egg-info").mkdir(exist_ok=True)


class _Wheel(_Command):
    is_editable = False

    def perform(self) -> None:
        # After `dist_info` there is nothing to compile, and its trace is the one to keep.
        done = REPORTING_VARIABLES if self.dist_info_dir else ()
        settings = read_settings({k: v for k, v in os.environ.items() if k not in done})
        build_wheel(self.root, settings, editable=self.is_editable).write(Path(self.dist_dir))


class _EditableWheel(_Wheel):
    is_editable = True


class _Sdist(_Command):
    def perform(self) -> None:
        project = read_project(self.root)
        write_sdist(project, ProjectTable(project), Path(self.dist_dir))


def _refused(message: str) -> type[setuptools.Command]:
    class Refused(_Command):
        # The refusal says more than "option --inplace not recognized" would.
        user_options: ClassVar[Any] = [
            *_Command.user_options,
            *((flag, None, "ignored") for flag in ("all", "user")),
            ("inplace", "i", "ignored"),
            ("force", "f", "ignored"),
        ]

        def initialize_options(self) -> None:
            super().initialize_options()
            self.all = self.user = self.inplace = self.force = None

        def perform(self) -> None:
            raise KilnError(message, "usage")

    return Refused


_WHEEL = "make a wheel with `pip wheel --no-build-isolation --no-deps .`"
_REFUSALS = {
    # Setuptools' own would succeed, and leave the last build in place.
    ("build", "build_ext"): "this builds no kernel; run `python setup.py build_kernel`",
    ("clean",): "setup.py cleans nothing; run `kiln clean`",
    ("install", "develop"): "setup.py installs nothing; run `pip install --no-build-isolation .`",
    ("bdist", "bdist_dumb", "bdist_egg", "bdist_rpm"): f"Kiln has no such format; {_WHEEL}",
}
COMMANDS: dict[str, type[setuptools.Command]] = {
    "egg_info": _Command,
    "dist_info": _DistInfo,
    "bdist_wheel": _Wheel,
    "editable_wheel": _EditableWheel,
    "sdist": _Sdist,
    **{name: _refused(message) for names, message in _REFUSALS.items() for name in names},
}
