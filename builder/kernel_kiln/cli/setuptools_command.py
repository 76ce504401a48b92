"""`python setup.py`: `build_kernel`, and on demand the commands that pip runs."""

import os
from pathlib import Path
from typing import Any, ClassVar

import setuptools

from kernel_kiln.build import build_kernel
from kernel_kiln.cli.reporting import reported
from kernel_kiln.settings import OPTIONS, read_settings


class BuildKernel(setuptools.Command):
    description = "build the kernel into build/<variant>"
    user_options: ClassVar[list[tuple[str, None, str]]] = [  # type: ignore[assignment]
        (
            option.flag + ("" if option.is_switch else "="),
            None,
            f"{option.help} [{option.variable}]",
        )
        for option in OPTIONS
    ]
    boolean_options: ClassVar[list[str]] = [option.flag for option in OPTIONS if option.is_switch]

    def initialize_options(self) -> None:
        for option in OPTIONS:
            setattr(self, option.flag.replace("-", "_"), None)

    def finalize_options(self) -> None:
        flags = {
            option.variable: getattr(self, option.flag.replace("-", "_")) for option in OPTIONS
        }
        self._given = {name: str(value) for name, value in flags.items() if value is not None}

    def run(self) -> None:
        with reported():
            root = Path(self.distribution.src_root or ".")
            build_kernel(root, read_settings(os.environ, self._given))


class _KernelDistribution(setuptools.Distribution):
    """A kernel is described by build.toml alone."""

    def finalize_options(self) -> None:
        """Skip other packages' plugins: loading them can take longer than a build."""

    def parse_config_files(self, *_: Any, **__: Any) -> None:
        """Skip pyproject.toml and setup.cfg, which may describe some other package."""

    def get_command_class(self, command: str) -> Any:
        if command not in self.cmdclass:
            from kernel_kiln.cli.pip_commands import COMMANDS

            self.cmdclass.update(COMMANDS)
        return super().get_command_class(command)


def run_setup(script: str) -> None:
    setuptools.setup(
        cmdclass={"build_kernel": BuildKernel},
        distclass=_KernelDistribution,
        packages=[],
        src_root=str(Path(script).absolute().parent),
    )
