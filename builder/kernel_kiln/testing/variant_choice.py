"""The variant that `get_kernel` should give, found without loading it."""

from pathlib import Path

from kernel_kiln.project.model import Project
from kernel_kiln.testing.devices import native_backend
from kernel_kiln.toolchain.torch import find_torch, optional_torch
from kernel_kiln.toolchain.tvm_ffi import find_tvm_ffi
from kernel_kiln.util import KilnError
from kernel_kiln.variant.metadata import METADATA_FILE
from kernel_kiln.variant.names import noarch_name, outranks, read_name, tvm_ffi_version


def choose_variant(project: Project, place: Path, backend: str) -> Path:
    """Search as the loader does, but check the name of a variant that is given by its path too."""
    if backend not in ("cpu", native := native_backend()):
        problem = f"{project.name} is to be tested on {backend}, but this Torch is for {native}"
        raise KilnError(f"{problem}; install a Torch for {backend}", "unsupported-backend")
    groups = [_variants(place), _variants(place / "build")]
    if (place / METADATA_FILE).is_file():
        groups.append([place.resolve()])
    plain = noarch_name(project, backend)
    needs_torch = any(path.name != plain for group in groups for path in group)
    torch = tvm_ffi = None
    if project.framework == "tvm-ffi":
        torch, tvm_ffi = optional_torch(), find_tvm_ffi().version
    elif needs_torch and project.framework != "mlx-noarch":
        torch = find_torch()
    for group in groups:
        best = next((path for path in group if path.name == plain), None)
        for path in group:
            fits = not tvm_ffi or tvm_ffi_version(path.name) in (None, tvm_ffi)
            if fits and outranks(path.name, best.name if best else plain, backend, torch):
                best = path
        if best:
            return best.resolve()
    installed = f"tvm-ffi {tvm_ffi}" if tvm_ffi else "this Torch"
    others = ", ".join(path.name for group in groups for path in group)
    found = f"only {others}, and no {backend} variant for {installed}" if others else "no variant"
    fix = f"run `python setup.py build_kernel --backend {backend}` in {project.root}"
    if place != project.root / "build":
        fix += ", and unset LOCAL_KERNELS"
    raise KilnError(f"{place} has {found}; {fix}", "no-variant")


def _variants(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*/") if read_name(path.name))
