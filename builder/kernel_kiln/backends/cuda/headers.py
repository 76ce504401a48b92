"""CUDA's library headers, which a bare nvcc lacks."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from kernel_kiln.backends.cuda.packages import USUAL, Package, install_headers, package_of
from kernel_kiln.backends.cuda.toolkit import CudaToolkit
from kernel_kiln.cxx.includes import unconditional_includes
from kernel_kiln.project.model import LANGUAGES, Project, Section
from kernel_kiln.settings import FLAG_VARIABLES, Settings
from kernel_kiln.toolchain.torch import Torch, wanted_cuda
from kernel_kiln.util import Diagnostic

_ADDS_FOLDERS = re.compile(r"""(^|[\s=,'"])(-I|-isystem|-idirafter|--include-path|@)""")


def absent_packages(settings: Settings, cuda: CudaToolkit) -> list[Package]:
    ambient = [settings.variables.get(name, "") for name in ("CPATH", "CPLUS_INCLUDE_PATH")]
    more = [Path(folder) for folder in ":".join(ambient).split(":") if folder]
    return [package for package in USUAL if not cuda.find_header(package.header, more)]


def missing_header(
    header: str, user: str, torch: Torch | None, cuda: CudaToolkit
) -> Iterator[Diagnostic]:
    """Yield nothing for a header that no package of CUDA's has."""
    if package := package_of(header):
        wheels = f"beside {torch}" if torch else "in NVIDIA's wheels"
        cause = (
            f"{user} needs {header}, from {package.title}, which is neither in the CUDA "
            f"{cuda.version} of {cuda.nvcc} nor {wheels}"
        )
        # The wheels follow Torch, which shares them.
        fixes = install_headers([package], wanted_cuda(torch, cuda.version))
        yield Diagnostic("missing-header", cause, *fixes)


def check_includes(
    project: Project,
    sections: Sequence[Section],
    settings: Settings,
    torch: Torch | None,
    cuda: CudaToolkit,
) -> Iterator[Diagnostic]:
    """Name the absent packages that a source is sure to include."""
    absent = absent_packages(settings, cuda)
    flags = [settings.variables.get(name, "") for name in FLAG_VARIABLES]
    flags += [flag for section in sections for flag in (*section.cxx_flags, *section.cuda_flags)]
    has_libraries = any(name != "torch" for section in sections for name in section.depends)
    if not absent or has_libraries or _ADDS_FOLDERS.search(" ".join(flags)):
        return
    own = ["csrc", *(folder for section in sections for folder in section.include)]
    sources = [path for section in sections for path in section.src]
    for source in (path for path in sources if Path(path).suffix in LANGUAGES):
        folders = [project.root / folder for folder in (*own, str(Path(source).parent))]
        for header in _sure_includes(project.root / source):
            package = package_of(header)
            if package and package in absent and not cuda.find_header(header, folders):
                absent.remove(package)
                yield from missing_header(header, source, torch, cuda)


def _sure_includes(source: Path) -> Iterator[str]:
    with suppress(OSError):
        yield from unconditional_includes(source.read_text(errors="replace"))
