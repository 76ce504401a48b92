"""What the rest of Kiln asks of a backend.

To add one, list it in platforms.toml, and put a `Backend` called BACKEND in `<name>/backend.py`.
"""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from kernel_kiln.project.model import Project, Section
from kernel_kiln.settings import Settings
from kernel_kiln.toolchain.fixes import ToolchainError
from kernel_kiln.toolchain.host import HostCompiler
from kernel_kiln.toolchain.probes import Probes
from kernel_kiln.toolchain.torch import Torch
from kernel_kiln.util import Diagnostic, Version


class Search(NamedTuple):
    """What is known when a backend looks for its compiler."""

    project: Project
    settings: Settings
    probes: Probes
    torch: Torch | None
    cxx: HostCompiler


class UnneededBackendError(ToolchainError):
    """The machine has neither the device nor its compiler, so another backend would do."""


class TorchParts(NamedTuple):
    """What a backend adds to the macros and libraries that every Torch kernel takes."""

    defines: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    # The one of those that brings the vendor's libraries with it, and how their symbols start.
    vendor_provider: str | None = None
    vendor_prefixes: tuple[str, ...] = ()


class DeviceLink(NamedTuple):
    """The step that joins the device code of several objects into one more object."""

    # It lacks the objects, and `-o`.
    command: list[str]
    # What the host's link needs then.
    libraries: Sequence[Path]


class DeviceCompiler(Protocol):
    """The compiler of a backend's own sources, such as nvcc. Architectures are passed as text."""

    path: Path
    version: Version
    # A hash of its programs.
    identity: str
    # What compiles the host half of its sources.
    host: HostCompiler
    # Whether it takes nvcc's flags. If not, it takes those of gcc.
    is_nvcc: bool
    include: Sequence[Path]
    libraries: Sequence[Path]
    # Where its toolkit's other libraries lie, and the name of the one that comes with the driver.
    library_folders: Sequence[Path]
    driver_library: str
    # The architectures of this machine's devices, unless the settings name others.
    local_archs: Sequence[str]
    # Whether there is a device to build for: one of those, or one that the settings name.
    has_target: bool
    # How many of its compiles may run at once.
    jobs: int

    def check_project(self, project: Project) -> None:
        """Raise if build.toml rules this compiler out."""

    def why_left_out(self, section: Section) -> Diagnostic | None:
        """Say why it cannot compile this section, if so."""

    def choose_archs(self, section: Section) -> tuple[Sequence[str], list[str]]:
        """Return the section's architectures, and notes for the user."""

    def merge_archs(self, archs: Iterable[str]) -> tuple[str, ...]: ...

    def section_flags(self, section: Section) -> Sequence[str]: ...

    def flags(self, source: str, archs: Sequence[str], standard: int, own: list[str]) -> list[str]:
        """A source's flags, but for include folders and macros. They end with its `own`."""

    def check_paths(self, source: str, flags: Sequence[str]) -> None:
        """Raise if it cannot take a character in the source's path, or in an include folder's."""

    def check_headers(self, paths: Iterable[Path]) -> None:
        """Raise if one of the headers that were included belongs to an incompatible toolkit."""

    def preprocessor(self) -> list[str]:
        """The start of a command that, given `-E`, keeps the macros in its output."""

    def cmake_variables(self, archs: Sequence[str]) -> dict[str, Sequence[str]]:
        """For Kiln.cmake, which includes the file that DEVICE_MODULE names."""

    def needs_device_link(self, imports: Sequence[str]) -> bool:
        """Whether a library with these undefined symbols does."""

    def device_link(
        self, commands: Iterable[Sequence[str]], archs: Sequence[str], scratch: Path
    ) -> DeviceLink:
        """`commands` compiled the objects. It may keep files in the folder `scratch`."""

    def driver_definitions(self, imports: Sequence[str]) -> str:
        """C++ that defines the driver's functions among these, so that none is needed to load."""

    def header_hints(self, header: str) -> Iterable[str]:
        """Say where to get a header that a compile did not find."""


class Backend(Protocol):
    # As build.toml spells it.
    name: str

    def check_settings(self, settings: Settings) -> None:
        """Raise if one of its own settings is invalid."""

    def why_unusable(self, torch: Torch) -> Diagnostic | None:
        """Say why a kernel for this backend cannot be built against `torch`, if so."""

    def toolkit_of(self, torch: Torch) -> Version | None:
        """The version of its toolkit that `torch` was built with."""

    def torch_parts(self, torch: Torch) -> TorchParts: ...

    def find_compiler(self, search: Search) -> DeviceCompiler | None:
        """None if the C++ compiler is all that it needs."""

    def owns_header(self, header: str) -> bool:
        """Whether only this backend's builds can include it."""
