"""Write a plan as CMake data, in which users' text stays text."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from kernel_kiln.backends.discover import Toolchain
from kernel_kiln.plan.flags import ambient_folders, system_folders
from kernel_kiln.plan.planner import Plan
from kernel_kiln.settings import Settings
from kernel_kiln.util import KilnError, resources

_HOOK = [resources.interpreter(), str(resources.PACKAGE / "cmake_hook.py")]
_UNFIT_FOR_PATHS = re.compile(r'[;"\\|\n\r]|\$[(<{]')
# CMake leaves a word unquoted if all of it is an operator of the shell, such as `>` or `&&`.
_UNFIT_FOR_FLAGS = re.compile(r"[\n\r]|\$\(|\\;|\\$|^[12]?[<>|&]+[12]?$")


def noarch_data() -> str:
    return _render({"HOOK": _HOOK})


def plan_data(plan: Plan, toolchain: Toolchain, settings: Settings) -> str:
    data: dict[str, Sequence[str]] = {
        "HOOK": _HOOK,
        "BACKEND": [toolchain.backend.name],
        "BUILD_TYPE": ["Debug" if settings.profile == "debug" else "Release"],
        "CXX": [str(toolchain.cxx.path)],
        "MODULE_FLAGS": _flags(plan.framework.module_flags),
        "UNITS": [str(index) for index in first_order(plan)],
        "ADDED_UNITS": [str(index) for index, unit in enumerate(plan.units) if unit.is_added],
    }
    if c_units := [str(index) for index, unit in enumerate(plan.units) if unit.is_c_or_assembly]:
        data["C_UNITS"] = c_units
    for index, subproject in enumerate(plan.libraries.subprojects):
        check_path(subproject.path)
        data["SUBPROJECTS"] = [*data.get("SUBPROJECTS", ()), str(index)]
        data[f"SUBPROJECT_{index}"] = [subproject.path, subproject.target]
        data[f"OPTIONS_{index}"] = _flags(subproject.options)
    if ambient_folders(settings):
        data["FIRST_FOLDERS"] = list(map(str, system_folders(plan.framework, toolchain)))
    if toolchain.device and plan.archs:
        data |= toolchain.device.cmake_variables(plan.archs)
    for index, unit in enumerate(plan.units):
        check_path(unit.source)
        if toolchain.device and unit.is_device_code:
            toolchain.device.check_paths(unit.source, unit.flags)
        data[f"SOURCE_{index}"] = [unit.source]
        data[f"FLAGS_{index}"] = _flags(unit.flags)
    return _render(data)


def first_order(plan: Plan) -> list[int]:
    """The order to compile in while no source's cost is known."""
    return sorted(range(len(plan.units)), key=lambda index: not plan.units[index].is_device_code)


def check_path(path: str | Path) -> None:
    if unfit := _UNFIT_FOR_PATHS.search(str(path)) or _lone_bracket(str(path)):
        problem = f"CMake cannot take {unfit[0]!r} in the path {str(path)!r}; rename it"
        raise KilnError(problem, "special-character")


def _flags(flags: Sequence[str]) -> list[str]:
    for flag in flags:
        if unfit := _UNFIT_FOR_FLAGS.search(flag) or _lone_bracket(flag):
            problem = f"CMake cannot take {unfit[0]!r} in the flag {flag!r}"
            raise KilnError(f"{problem}; put it in a header instead", "special-character")
    return [flag.replace("$<", "$<1:$><") for flag in flags]


def _lone_bracket(text: str) -> re.Match[str] | None:
    # CMake does not split a list inside square brackets.
    return re.search(r"[][]", text) if text.count("[") != text.count("]") else None


def _render(data: Mapping[str, Sequence[str]]) -> str:
    lines = ["# Written by Kiln from build.toml, on every build."]
    for name, values in data.items():
        text = ";".join(value.replace(";", r"\;") for value in values)
        quoted = re.sub(r'([\\"$@])', r"\\\1", text)
        lines.append(f'set(KILN_{name} "{quoted}")')
    return "\n".join(lines) + "\n"
