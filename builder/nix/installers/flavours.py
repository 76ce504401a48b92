"""Make an installed CUDA wheel of Torch pass for another flavour of the same release."""

import re
import subprocess
from pathlib import Path

from nvidia_stubs import write_stubs
from programs import find_patchelf

_LOADED_ON_DEMAND = ("libcaffe2_nvrtc.so", "libtorch_cuda_linalg.so")


def make_cpu_only(site: Path, gcc: Path, left_out: dict[str, str]) -> None:
    """`left_out` has the version of each package that this Torch requires and does not get."""
    write_stubs(_libraries_of(site), site / "torch/lib", gcc, left_out)
    _relabel(site, None, left_out)


def make_for_other_cuda(
    site: Path, gcc: Path, left_out: dict[str, str], cuda: str, libraries: Path
) -> None:
    """It builds and loads kernels for `cuda`, whose wheels are in the layer `libraries`.

    It finds no GPU. Torch and a kernel would disagree there on the layout of CUDA's structures.
    """
    (wheels,) = libraries.glob("lib/*/site-packages/nvidia")
    # Kiln looks for headers and libraries beside Torch.
    (site / "nvidia").symlink_to(wheels)
    at_import = [path for path in _libraries_of(site) if path.name not in _LOADED_ON_DEMAND]
    # A link searches torch/lib, and must not find a library of the wrong major version there.
    stubs = write_stubs(at_import, site / "torch/stubs", gcc, left_out)
    # A kernel may call these without linking them, since the real Torch would have loaded them.
    names = [stub.name.partition(".")[0] for stub in stubs]
    real = [path for name in names for path in wheels.glob(f"*/lib/{name}.so.*")]
    # Torch loads this before its other libraries. Those that are added last come first.
    first = site / "torch/lib/libtorch_global_deps.so"
    for paths in (real, stubs):
        needed = [word for path in paths for word in ("--add-needed", path)]
        subprocess.run([*find_patchelf(), *needed, first], check=True)
    _relabel(site, cuda, left_out)


def _libraries_of(site: Path) -> list[Path]:
    return sorted(site.glob("torch/lib/lib*.so"))


def _relabel(site: Path, cuda: str | None, left_out: dict[str, str]) -> None:
    # `kernels` and Kiln choose the backend by this.
    version = site / "torch/version.py"
    version.write_text(re.sub(r"(?m)^(cuda\b[^=\n]*)=.*", rf"\1= {cuda!r}", version.read_text()))
    # Or else pip would download them for the first package that depends on Torch.
    (metadata,) = site.glob("torch-*.dist-info/METADATA")
    names = "|".join(re.escape(name).replace(r"\-", "[-_]") for name in left_out)
    requirement = rf"(?im)^Requires-Dist: ({names})(?![\w-]).*\n"
    metadata.write_text(re.sub(requirement, "", metadata.read_text()))
