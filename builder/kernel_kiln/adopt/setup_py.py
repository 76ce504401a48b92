"""What a project's setup.py asks for. It runs in a copy, since many write files."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernel_kiln.adopt.todos import Todos
from kernel_kiln.toolchain.torch import find_torch
from kernel_kiln.util import KilnError, process, storage

# Seconds. It compiles nothing, but it may download a project's dependencies.
_TIME_LIMIT = 3600
# Left apart, a value could be taken for a flag and dropped, and its option would take the next one.
_WITH_A_VALUE = (
    *("-gencode", "--generate-code", "-arch", "--gpu-architecture", "-code", "-rdc", "-std"),
    *("--threads", "-t", "-ccbin", "--compiler-bindir", "--std", "--relocatable-device-code"),
    *("-Xcompiler", "--compiler-options", "-Xptxas", "--ptxas-options", "-Xcicc", "-Xcudafe"),
)


@dataclass(frozen=True)
class Extension:
    name: str
    line: int
    is_cuda: bool
    links_device_code: bool
    sources: list[str]
    # Macros and include folders are among these flags.
    cxx: list[str]
    nvcc: list[str]
    link: list[str]

    @property
    def needs_cuda(self) -> bool:
        return self.is_cuda or self.has_device_code

    @property
    def has_device_code(self) -> bool:
        return any(source.endswith(".cu") for source in self.sources)

    @property
    def include_folders(self) -> list[str]:
        flags = joined_flags([*self.cxx, *(self.nvcc if self.has_device_code else ())])
        return list(dict.fromkeys(os.path.normpath(f[2:]) for f in flags if f.startswith("-I")))


@dataclass(frozen=True)
class Setup:
    """The arguments of `setup` on one machine."""

    extensions: list[Extension] = field(default_factory=list)
    name: str = ""
    version: str = ""
    license: str = ""
    requires: list[str] = field(default_factory=list)
    modules: list[str] = field(default_factory=list)
    package_dir: dict[str, str] = field(default_factory=dict)
    arch_list: str = ""
    asked_for_gpu: bool = False
    unsupported: list[str] = field(default_factory=list)
    error: str = ""
    error_line: int = 1


def record(copy: Path, todos: Todos) -> dict[str, Setup]:
    """For each backend that the project builds for, a setup with that backend's extensions."""
    find_torch()
    with tempfile.TemporaryDirectory(prefix="kiln-") as folder:
        command = [sys.executable, "-B", "-P", f"{Path(__file__).parent}/record_script.py", folder]
        env = {**os.environ, "PWD": str(copy)}
        ended = process.run(command, timeout=_TIME_LIMIT, cwd=copy, env=env)
        crash = {"error": (ended.stderr.strip() or "no error message").splitlines()[-1]}
        cpu, cuda = (storage.load(Path(folder, f"{m}.json")) or crash for m in ("cpu", "cuda"))
    setups = {}
    if plain := [each for each in _extensions(cpu) if not each.needs_cuda]:
        setups["cpu"] = Setup(**cpu | {"extensions": plain})
    if any(each.needs_cuda for each in _extensions(cuda)):
        setups["cuda"] = Setup(**cuda | {"extensions": _extensions(cuda)})
    for backend, answer in (("cuda", cuda), ("cpu", cpu)):
        if "error" in answer and backend not in setups:
            line = int(answer.get("error_line", 1))
            cause = f"run as on a {backend.upper()} machine, it stopped with {answer['error']}"
            if not setups:
                raise KilnError(f"{todos.script}:{line}: {cause}; fix that first", "cannot-adopt")
            if backend == "cpu" and not any("CppExtension(" in code for code in todos.script_code):
                todos.note(f"{todos.script}:{line}: {cause}, so the kernel is for CUDA only")
            else:
                todos.in_setup(line, f"{cause}; if it should not, add a {backend} section")
    if not setups:
        fix = "set the variables that make it build one, or use `kiln init` without --from"
        raise KilnError(f"{todos.script} gives `setup` no extension; {fix}", "cannot-adopt")
    return setups


def is_outside(path: str) -> bool:
    return path.split("/")[0] in ("", "..")


def joined_flags(flags: list[str]) -> Iterator[str]:
    """With each option that matters here as one word, however it was written."""
    words = iter(flags)
    for word in words:
        word = re.sub(r"^-isystem *", "-I", word)
        if word in ("-I", "-D", "-U"):
            word += next(words, "")
        elif word in _WITH_A_VALUE:
            word = f"{word}={next(words, '')}"
        yield re.sub(r"^(-gencode|-arch) +", r"\1=", word)


def _extensions(answer: dict[str, Any]) -> list[Extension]:
    return [Extension(**each) for each in answer.get("extensions", ())]
