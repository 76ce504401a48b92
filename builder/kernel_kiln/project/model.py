"""A kernel, as its `build.toml` describes it, whatever the edition."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kernel_kiln.platforms import DEVICE_LANGUAGES
from kernel_kiln.project.generators import Generator
from kernel_kiln.util import Version
from kernel_kiln.util.versions import Bounds

BACKENDS = ("cann", "cpu", "cuda", "metal", "neuron", "rocm", "tpu", "xpu")
# The suffixes of the sources that are compiled, with CMake's name for their language.
LANGUAGES = {".cpp": "CXX", ".cc": "CXX", ".cxx": "CXX"} | DEVICE_LANGUAGES
# The C++ compiler takes these too. Each has its name for the flag -x.
C_LANGUAGES = {".c": "c", ".s": "assembler", ".S": "assembler-with-cpp"}
COMPILED_SUFFIXES = (*LANGUAGES, *C_LANGUAGES)
# Headers that kernel-builder has, and Kiln has not. A kernel builds unless it includes one.
STABLE_ABI_SHIM = "torch-stable-abi-shim"
# Every other name in `depends` is a header library.
NOT_HEADERS = ("torch", STABLE_ABI_SHIM)


@dataclass(frozen=True)
class Section:
    """Sources that share flags: a `[kernel.<name>]` table, or the binding."""

    title: str
    language: str
    src: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    depends: tuple[str, ...] = ()
    cxx_flags: tuple[str, ...] = ()
    cuda_flags: tuple[str, ...] = ()
    cuda_capabilities: tuple[str, ...] = ()
    cuda_minver: Version | None = None
    c_flags: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    library_dirs: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    # Empty for all.
    machines: tuple[str, ...] = ()

    @property
    def backend(self) -> str:
        return "cuda" if self.language == "rust-cutile" else self.language.split("-")[1]


@dataclass(frozen=True)
class HeaderLibrary:
    """A `[header-library.<name>]` table. It has a path, a package, or git and a commit."""

    include: tuple[str, ...]
    path: str | None = None
    package: str | None = None
    git: str | None = None
    commit: str | None = None


@dataclass(frozen=True)
class CMakeLibrary:
    """A `[cmake-library.<name>]` table."""

    path: str
    target: str
    options: tuple[str, ...]


@dataclass(frozen=True)
class Project:
    """A validated `build.toml`, with its wildcards expanded."""

    root: Path
    name: str
    version: int
    license: str
    backends: tuple[str, ...]
    repo_id: str | None
    hub_branch: str | None
    # `upstream` and `source`, where they are given.
    urls: Mapping[str, str]
    # These two are complete for each backend: the general entries, then the backend's own.
    python_depends: Mapping[str, tuple[str, ...]]
    kernel_depends: Mapping[str, tuple[Mapping[str, str | int], ...]]
    build_layout: str
    framework: str
    pyext: tuple[str, ...]
    torch_bounds: Bounds
    cuda_bounds: Bounds
    stable_abi: Mapping[str, Version]
    noarch_archs: Mapping[str, tuple[str, ...]]
    binding: Section
    sections: tuple[Section, ...]
    header_libraries: Mapping[str, HeaderLibrary]
    cmake_libraries: Mapping[str, CMakeLibrary]
    generators: tuple[Generator, ...]
    # A hash of what build.toml says, however it was saved, and whichever Kiln reads it.
    fingerprint: str = field(compare=False)
    # Once the generators have run, the digests of the files that they read.
    generated_from: Mapping[str, str | None] | None = None

    def is_generated(self, path: str) -> bool:
        """For an entry of `src` that matches nothing yet, whether it may come to."""
        return any(generator.may_write(path) for generator in self.generators)

    @property
    def python_name(self) -> str:
        return self.name.replace("-", "_")

    @property
    def noarch(self) -> bool:
        return self.framework.endswith("-noarch")

    @property
    def package(self) -> Path:
        return self.root / f"{self.framework.removesuffix('-noarch')}-ext" / self.python_name
