"""The C++ compiler."""

import os
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from kernel_kiln.platforms import SYSTEMS
from kernel_kiln.settings import label
from kernel_kiln.toolchain.fixes import ToolchainError
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.util import Diagnostic, KilnError
from kernel_kiln.util.process import capture

_MACHINES = [system.machine for system in SYSTEMS.values()]
_GOLD_MACHINES = [system.machine for system in SYSTEMS.values() if system.links_with_gold]


@dataclass(frozen=True)
class HostCompiler:
    path: Path
    is_gcc: bool
    system_include: tuple[str, ...]
    identity: str
    linker_lists_inputs: bool = True
    has_gold: bool = False
    version: str = ""
    # The variable that named it, or PATH.
    origin: str = "PATH"
    # `system_include`, and the folders that it would search too if they existed.
    searched: tuple[str, ...] = ()
    # What it compiles for, as `uname -m` spells it.
    machine: str = os.uname().machine

    def __str__(self) -> str:
        return f"{self.version or 'the compiler'} at {self.path}"


def find_host_compiler(probes: Probes, variable: str) -> HostCompiler:
    name = probes.variables.get(variable)
    path = probes.which(name) if name else probes.which("g++") or probes.which("c++")
    if path is None and name:
        problem = f"{label(variable)} is {name!r}, which is not a program"
        fix = "name one compiler, with its flags in CXXFLAGS and its cache in KILN_CACHE"
        raise KilnError(f"{problem}; {fix}", "compiler")
    if path is None:
        cause, command = "there is no C++ compiler on PATH", "sudo apt install g++"
        raise ToolchainError(Diagnostic("compiler", cause, command, "name one in CXX"))
    answer = probes.ask(["c++", str(path)], partial(_probe, probes, path, variable))
    answer["system_include"] = tuple(answer["system_include"])
    answer["searched"] = tuple(answer["searched"])
    return HostCompiler(path, **answer, origin=variable if name else "PATH")


def library_folders(cxx: HostCompiler) -> list[Path]:
    """Where it and its linker look for the library that -l names."""
    report = capture([cxx.path, "-print-search-dirs"], env={**os.environ, "LC_ALL": "C"})
    listed = "".join(re.findall(r"(?m)^libraries: =?(.*)", report)).split(":")
    return [Path(folder) for folder in (*listed, "/usr/local/lib") if folder]


def _probe(probes: Probes, path: Path, variable: str) -> tuple[dict[str, Any], list[str]]:
    env = {**probes.environment, "LC_ALL": "C"}
    try:
        report = capture([path, "-xc++", "-E", "-v", os.devnull], env=env, stderr_too=True)
    except KilnError:
        report = ""
    search = re.search(r"<\.\.\.> search starts here:\n(.*?)End of search", report, re.DOTALL)
    if not search:
        problem = f"{path} is not a working C++ compiler; name one in {label(variable)}"
        raise KilnError(problem, "compiler")
    files = [str(path)]
    # The driver behind a wrapper, and the programs that the driver runs.
    files += re.findall(r"^COLLECT_GCC=(.*)", report, re.MULTILINE)
    files += re.findall(r'^ "(.*)" -cc1 ', report, re.MULTILINE)
    for tool in ("cc1plus", "as", "ld"):
        files.append(capture([path, f"-print-prog-name={tool}"], env=env).strip())
    linker_help = capture([probes.which(files[-1]) or files[-1], "--help"], env=env)
    gold = probes.which(capture([path, "-print-prog-name=ld.gold"], env=env).strip())
    # It must come from the same binutils as ld, and so know all that their assembler writes.
    has_gold = gold and _version(gold, env) == _version(probes.which(files[-1]), env)
    files += [str(gold)] if has_gold else []
    ambient = ":".join(probes.variables.get(v, "") for v in ("CPATH", "CPLUS_INCLUDE_PATH"))
    folders = [line.strip() for line in search[1].splitlines()]
    version = re.search(r"(gcc|clang) version (\d[\d.]*)", report)
    target = re.search(r"^Target: (\w+)-", report, re.MULTILINE)
    # Other machines have several spellings, and Kiln cross-builds for none of them.
    machine = target[1] if target and target[1] in _MACHINES else os.uname().machine
    answer = {
        "machine": machine,
        "version": " ".join(version.groups()) if version else "",
        "linker_lists_inputs": "--dependency-file" in linker_help,
        "has_gold": bool(has_gold) and machine in _GOLD_MACHINES,
        "is_gcc": "gcc version" in report,
        "system_include": [folder for folder in folders if folder not in ambient.split(":")],
        "searched": [*folders, *re.findall(r'ignoring nonexistent directory "(.*)"', report)],
    }
    return answer, [str(probes.which(file) or file) for file in files]


def _version(linker: Path | None, env: dict[str, str]) -> list[str]:
    return re.findall(r"\d+\.\d+", capture([linker, "--version"], env=env))[:1] if linker else []
