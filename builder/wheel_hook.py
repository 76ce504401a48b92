"""Require the C++ parser of a Python after 3.12, unless it is free-threaded.

tree-sitter-cpp is abi3 only, so pip can neither fetch nor compile it for a free-threaded Python,
and no environment marker tells that from an ordinary one. The Python that builds Kiln's wheel can.
"""

import sysconfig
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def requirements(parser: list[str], python: str, *, is_free_threaded: bool) -> list[str]:
    """Each holds for this Python version alone, so that the wheel installs on any other."""
    if not is_free_threaded:
        return [f"{requirement}; python_version == '{python}'" for requirement in parser]
    # The last release with wheels for 3.13t. pip would try to compile a later one, with Rust.
    return ["hf-xet<=1.5.1; python_version == '3.13'"] if python == "3.13" else []


class ParserHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        python = sysconfig.get_python_version()
        # pyproject.toml covers these, which are never free-threaded.
        if python not in ("3.11", "3.12"):
            build_data["dependencies"] += requirements(
                self.metadata.core.optional_dependencies["parser"],
                python,
                is_free_threaded=bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
            )
