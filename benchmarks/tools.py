"""Kiln and its peers, each with its own copy of one kernel."""

import json
import os
import shutil
import sys
import time
from pathlib import Path

from kernel_kiln.backends.discover import discover
from kernel_kiln.pins.headers import header_folders
from kernel_kiln.plan.planner import make_plan, wanted_libraries
from kernel_kiln.project.reader import read_project
from kernel_kiln.scaffold.pyproject import create_pyproject
from kernel_kiln.settings import read_settings
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.util import resources
from kernel_kiln.util.digests import Digests
from kernel_kiln.util.state import BuildState, UnitFile, UserCache

KILN, CPP_EXTENSION, CMAKE = "Kiln", "cpp_extension", "CMake"
PEERS = (CPP_EXTENSION, CMAKE)
_PEER_FILES = Path(__file__).parent / "peers"
_LITTER = shutil.ignore_patterns("build", "_cmake_build*", "result", ".*", "compile_commands.json")


class Subject:
    """A kernel, and the sources, flags, compilers and jobs that every tool gets for it."""

    def __init__(self, root: Path, scratch: Path, variables: dict[str, str]) -> None:
        self.root, self.scratch = root, scratch
        self.env = {**os.environ, **variables, "KILN_CACHE": "none", "CCACHE_DISABLE": "1"}
        self.env["PATH"] = f"{Path(sys.executable).parent}:{self.env['PATH']}"
        self.cache = scratch / "cache"
        self.env["XDG_CACHE_HOME"] = str(self.cache)
        settings = read_settings(self.env)
        self.project = read_project(root)
        probes = Probes(BuildState(scratch), Digests(None), settings.variables)
        self.toolchain = discover(self.project, settings, probes)
        plan = make_plan(self.project, self.toolchain, settings)
        names = wanted_libraries(self.project, self.toolchain)
        self.libraries = header_folders(self.project, names, probes.state) if names else []
        self.jobs = plan.jobs
        self.torch_root = plan.framework.root
        self.sources = [unit.source for unit in plan.units]
        self.standard = 20 if "-std=gnu++20" in plan.units[0].flags else 17
        self.env |= {"MAX_JOBS": str(plan.jobs), "KILN_BACKEND": self.toolchain.backend.name}
        self.env["TORCH_CUDA_ARCH_LIST"] = " ".join(plan.archs)
        if cuda := self.toolchain.device:
            home = _whole_toolkit(cuda.path.parents[1], scratch / "toolkit")
            self.env |= {"CUDA_HOME": str(home), "CUDACXX": str(home / "bin/nvcc")}
            self.env["PATH"] = f"{home}/bin:{self.env['PATH']}"
        chosen = (s for s in self.project.sections if s.backend == self.toolchain.backend.name)
        self.sections = [self.project.binding, *chosen]

    def empty_cache(self) -> None:
        """Kiln's own. Header libraries stay, since no tool's time includes a download."""
        shutil.rmtree(self.cache, ignore_errors=True)
        ours = UserCache(self.env).header_libraries
        ours.parent.mkdir(parents=True)
        ours.symlink_to(UserCache().header_libraries)


class Tool:
    def __init__(self, name: str, subject: Subject) -> None:
        self.name, self.subject = name, subject
        self.root = subject.scratch / name

    def start_afresh(self) -> list[list[str]]:
        """Make a new copy, and return the commands of a first build."""
        shutil.rmtree(self.root, ignore_errors=True)
        shutil.copytree(self.subject.root, self.root, ignore=_LITTER)
        if self.name == KILN:
            create_pyproject(self.root, force=True)
            return [self.rebuild]
        (self.root / "pyproject.toml").unlink(missing_ok=True)
        for file in ("setup.py", "CMakeLists.txt"):
            shutil.copy(_PEER_FILES / file, self.root)
        data = self._peer_data()
        if self.name == CPP_EXTENSION:
            has_cuda = bool(self.subject.toolchain.device)
            (self.root / "kernel.json").write_text(json.dumps({**data, "has_cuda": has_cuda}))
            return [self.rebuild]
        configure = ["cmake", "-GNinja", "-Bbuild", "-DCMAKE_BUILD_TYPE=Release"]
        configure += [f"-DCMAKE_PREFIX_PATH={self.subject.torch_root}"]
        configure += [f"-DPython_EXECUTABLE={sys.executable}"]
        configure += [f"-DCMAKE_CXX_STANDARD={self.subject.standard}"]
        configure += [f"-DKERNEL_{key.upper()}={';'.join(words)}" for key, words in data.items()]
        return [configure, self.rebuild]

    @property
    def rebuild(self) -> list[str]:
        return {
            KILN: [sys.executable, "setup.py", "build_kernel"],
            CPP_EXTENSION: [sys.executable, "setup.py", "build_ext"],
            CMAKE: ["ninja", "-Cbuild", f"-j{self.subject.env['MAX_JOBS']}"],
        }[self.name]

    def settle(self) -> None:
        """Wait for Kiln's background work, as a user who reads the result does."""
        while any(
            BuildState(f).unit_files(UnitFile.ORDER) for f in self.root.glob("_cmake_build*")
        ):
            time.sleep(0.1)

    def library(self) -> bytes:
        (path,) = (self.root / "build").rglob("*.so")
        return path.read_bytes()

    def _peer_data(self) -> dict[str, list[str]]:
        """cpp_extension has one set of flags for each language, so the sections' are joined."""
        sections = self.subject.sections
        defines = ["-DNDEBUG", f"-D{self.subject.toolchain.backend.name.upper()}_KERNEL"]
        folders = [self.root / folder for section in sections for folder in section.include]
        folders += [self.root / folder for folder in self.subject.libraries]
        folders.append(resources.CMAKE / "include/torch-ext")
        return {
            "sources": self.subject.sources,
            "include": [str(folder) for folder in folders],
            "cxx": [*defines, *(flag for section in sections for flag in section.cxx_flags)],
            "nvcc": [*defines, "--extended-lambda", *(f for s in sections for f in s.cuda_flags)],
        }


def _whole_toolkit(home: Path, copy: Path) -> Path:
    """NVIDIA's wheels lack the plain library names that both peers link by."""
    if any(home.glob("lib*/libcudart.so")):
        return home
    shutil.copytree(home, copy, copy_function=_link_or_copy)
    (copy / "lib64").symlink_to("lib")
    for library in (copy / "lib").glob("lib*.so.*"):
        plain = library.with_name(f"{library.name.partition('.so')[0]}.so")
        if not plain.exists():
            plain.symlink_to(library.name)
    return copy


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
