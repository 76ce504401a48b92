"""CMake, Ninja, the compiler cache and Python's headers."""

import sysconfig
from pathlib import Path

from kernel_kiln.settings import Settings, label
from kernel_kiln.toolchain.fixes import ToolchainError, pip_install
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.util import Diagnostic, KilnError


def build_tool(probes: Probes, name: str) -> Path:
    path = probes.beside_python_or_on_path(name)
    if path is None:
        raise ToolchainError(Diagnostic("build-tools", f"there is no {name}", pip_install(name)))
    return path


def python_include() -> Path:
    include = Path(sysconfig.get_path("include"))
    if not (include / "Python.h").is_file():
        command = f"sudo apt install python{sysconfig.get_python_version()}-dev"
        cause = f"there is no Python.h in {include}"
        hint = "install Python's headers another way"
        raise ToolchainError(Diagnostic("python", cause, command, hint))
    return include


def find_cache(probes: Probes, settings: Settings) -> Path | None:
    if settings.cache == "none":
        return None
    if settings.cache == "auto":
        program = probes.which("ccache") or probes.which("sccache")
    elif not (program := probes.which(settings.cache)):
        problem = f"{label('KILN_CACHE')} is {settings.cache!r}, which is not on PATH"
        raise KilnError(f"{problem}; install it, or use auto or none", "tool-missing")
    # As ccache reads it: any value but these turns it off.
    is_disabled = settings.variables.get("CCACHE_DISABLE", "0").lower() not in ("0", "false", "no")
    return None if program and program.name == "ccache" and is_disabled else program
