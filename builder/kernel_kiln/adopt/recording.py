"""What a project's setup.py asks for. It runs in a copy, since many write files."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernel_kiln import storage
from kernel_kiln.adopt.chores import Chores
from kernel_kiln.errors import KilnError
from kernel_kiln.toolchain.torch import find_torch

DRAFT_MARK = b"# Drafted by `kiln init --from`.\n"
# Larger files are weights or data, which the copy only links to.
_LARGEST_COPIED = 16 << 20
_GENERATED_MARKS = ("pyvenv.cfg", "conda-meta", "CMakeCache.txt")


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


@contextmanager
def copy_of(source: Path) -> Iterator[Path]:
    def ignored(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if _is_litter(Path(folder, name), source)]

    def copy_file(original: str, copy: str) -> None:
        if Path(original).stat().st_size > _LARGEST_COPIED:
            Path(copy).symlink_to(original)
        elif Path(original).is_file():
            shutil.copy(original, copy)

    with tempfile.TemporaryDirectory(prefix="kiln-") as folder:
        copy = Path(folder).resolve() / source.name
        shutil.copytree(source, copy, symlinks=True, ignore=ignored, copy_function=copy_file)
        # So that a glob of `../common` finds what it would, and can be reported.
        for sibling in source.parent.glob("*"):
            if sibling != source:
                copy.with_name(sibling.name).symlink_to(sibling)
        yield copy


def is_draft(folder: Path) -> bool:
    path = folder / "build.toml"
    return path.is_file() and path.read_bytes().startswith(DRAFT_MARK)


def _is_litter(path: Path, source: Path) -> bool:
    if path.name == "__pycache__" or path in (source / "build", source / "dist"):
        return True
    if path.name == ".git":
        # As a file it leads to the real repository.
        return not path.is_dir()
    is_generated = any(os.path.lexists(path / mark) for mark in _GENERATED_MARKS)
    return is_generated or is_draft(path) or (path.name.startswith(".") and path.is_dir())


def record(copy: Path, chores: Chores) -> dict[str, Setup]:
    """For each backend that the project builds for, a setup with that backend's extensions."""
    find_torch()
    with tempfile.TemporaryDirectory(prefix="kiln-") as folder:
        result = subprocess.run(
            [sys.executable, "-B", "-P", Path(__file__).with_name("record_script.py"), folder],
            cwd=copy,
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
