"""What a project's setup.py asks for. It runs in a copy, since many write files."""

import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernel_kiln.adopt.chores import Chores
from kernel_kiln.toolchain.torch import find_torch
from kernel_kiln.util import storage
from kernel_kiln.util.diagnostics import KilnError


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
        return self.is_cuda or any(source.endswith(".cu") for source in self.sources)


@dataclass(frozen=True)
class Setup:
    """The arguments of `setup` on one machine."""

    extensions: list[Extension] = field(default_factory=list)
    name: str = ""
    license: str = ""
    requires: list[str] = field(default_factory=list)
    modules: list[str] = field(default_factory=list)
    package_dir: dict[str, str] = field(default_factory=dict)
    arch_list: str = ""
    asked_for_gpu: bool = False
    unsupported: list[str] = field(default_factory=list)
    error: str = ""
    error_line: int = 1


def record(copy: Path, chores: Chores) -> dict[str, Setup]:
    """For each backend that the project builds for, a setup with that backend's extensions."""
    find_torch()
    with tempfile.TemporaryDirectory(prefix="kiln-") as folder:
        result = subprocess.run(
            [sys.executable, "-B", "-P", Path(__file__).with_name("record_script.py"), folder],
            cwd=copy,
            env={**os.environ, "PWD": str(copy)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        crash = {"error": (result.stderr.strip() or "it ended without a word").splitlines()[-1]}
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
                raise KilnError(f"{chores.script}:{line}: {cause}; mend that, and try again")
            chores.in_setup(line, f"{cause}; if it should not, add a {backend} section")
    if not setups:
        raise KilnError(
            f"{chores.script} gives `setup` no extension; set the variables that make it build "
            "one, or use `kiln init` without --from"
        )
    return setups


def _extensions(answer: dict[str, Any]) -> list[Extension]:
    return [Extension(**each) for each in answer.get("extensions", ())]
