"""`python setup.py`: `build_kernel`, and on demand the commands that pip runs."""

from pathlib import Path
from typing import Any, ClassVar

import setuptools

from kernel_kiln.cli.commands.compile import ATTRIBUTES, build_with_flags
from kernel_kiln.cli.reporting import reported
from kernel_kiln.settings import OPTIONS


class BuildKernel(setuptools.Command):
    description = "build the kernel into build/<variant>"
    user_options: ClassVar[list[tuple[str, None, str]]] = [  # type: ignore[assignment]
        (each.flag if each.is_switch else f"{each.flag}=", None, f"{each.help} [{each.variable}]")
        for each in OPTIONS
    ]
    boolean_options: ClassVar[list[str]] = [option.flag for option in OPTIONS if option.is_switch]

    def initialize_options(self) -> None:
        vars(self).update(dict.fromkeys(ATTRIBUTES.values()))

    def finalize_options(self) -> None:
        """The settings are checked in `run`, where errors are reported."""

    def run(self) -> None:
        with reported():
            build_with_flags(Path(self.distribution.src_root or "."), self)


class _KernelDistribution(setuptools.Distribution):
    """A kernel is described by build.toml alone."""

    def finalize_options(self) -> None:
        """Skip other packages' plugins: loading them can take longer than a build."""

    def parse_config_files(self, *_: Any, **__: Any) -> None:
        """Kiln reads pyproject.toml itself, and only for a wheel."""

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
