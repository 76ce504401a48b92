"""Decide each CUDA section's architectures, and say what was left out."""

import re

from kernel_kiln.backends.cuda import architectures
from kernel_kiln.backends.cuda.architectures import NO_GPU_DEFAULT, Arch, merged, show
from kernel_kiln.backends.cuda.toolkit import CudaToolkit
from kernel_kiln.project.model import Section
from kernel_kiln.settings import Settings, label
from kernel_kiln.util import KilnError

_VARIABLE = "TORCH_CUDA_ARCH_LIST"
# The architectures to compile, and notes for the user.
_Choice = tuple[tuple[Arch, ...], list[str]]
_ARCH_FLAG = r"(-arch|-code|-gencode|--gpu-architecture|--gpu-code|--generate-code)\b"


def requested_archs(settings: Settings) -> tuple[Arch, ...]:
    try:
        return architectures.parse_arch_list(settings.variables.get(_VARIABLE, ""))
    except ValueError as error:
        raise KilnError(f"{label(_VARIABLE)}: {error}", "bad-setting") from None


def ignores_local_gpus(settings: Settings) -> bool:
    return settings.release or bool(requested_archs(settings))


def section_archs(
    section: Section, cuda: CudaToolkit, gpus: tuple[Arch, ...], settings: Settings
) -> _Choice:
    if section.cuda_capabilities:
        chosen, notes = _among_declared(section, cuda, gpus, settings)
    else:
        chosen, notes = _without_declared(cuda, gpus, settings)
    if flag := next((flag for flag in section.cuda_flags if re.match(_ARCH_FLAG, flag)), None):
        notes.append(
            f"{section.title}: the metadata will not list what {flag} in cuda-flags adds; "
            "use cuda-capabilities instead"
        )
    return chosen, notes


def _among_declared(
    section: Section, cuda: CudaToolkit, gpus: tuple[Arch, ...], settings: Settings
) -> _Choice:
    declared = merged(map(Arch.parse, section.cuda_capabilities))
    compilable = [arch for arch in declared if arch.code in cuda.codes]
    if not compilable:
        problem = f"{section.title} lists {show(declared)}, but {_supported(cuda)}"
        fix = "list one of those, give the section a cuda-minver, or use another toolkit"
        raise KilnError(f"{problem}; {fix}", "gpu-architecture")
    notes = []
    if unknown := [arch for arch in declared if arch not in compilable]:
        notes.append(f"{section.title}: nvcc {cuda.version} cannot compile for {show(unknown)}")
    targets = requested_archs(settings) or _for_local_gpus(gpus, settings)
    if settings.release or not targets:
        chosen = architectures.without_redundant(compilable)
        if len(chosen) < len(compilable):
            notes.append(f"{section.title}: 9.0a runs on every GPU that 9.0 does, and replaces it")
        if not settings.release:
            notes.append(f"{section.title}: {_no_gpu(chosen)}")
        return chosen, notes
    chosen = architectures.narrowed(compilable, targets)
    uncovered = [t for t in targets if not any(arch.runs_on(t.capability) for arch in chosen)]
    if uncovered:
        outcome = "" if chosen else f"; building {compilable[0]} so that it links"
        notes.append(f"{section.title} lists nothing that runs on {show(uncovered)}{outcome}")
    return chosen or (compilable[0],), notes


def _without_declared(cuda: CudaToolkit, gpus: tuple[Arch, ...], settings: Settings) -> _Choice:
    if settings.release:
        return architectures.release_default(cuda.version), []
    requested = requested_archs(settings)
    if unknown := [arch for arch in requested if arch.code not in cuda.codes]:
        problem = f"{label(_VARIABLE)} has {show(unknown)}, but {_supported(cuda)}"
        raise KilnError(f"{problem}; choose among those", "gpu-architecture")
    if requested:
        return requested, []
    if not gpus:
        return (NO_GPU_DEFAULT,), [_no_gpu((NO_GPU_DEFAULT,))]
    nearest = {gpu: architectures.nearest_compilable(gpu, cuda.codes) for gpu in gpus}
    chosen = merged(arch for arch in nearest.values() if arch)
    if not chosen:
        problem = f"this GPU is {show(gpus)}, but {_supported(cuda)}; use an older toolkit"
        raise KilnError(problem, "gpu-architecture")
    unknown = [gpu for gpu in gpus if nearest[gpu] != gpu]
    note = f"nvcc {cuda.version} does not know {show(unknown)}; building {show(chosen)}"
    return _for_local_gpus(chosen, settings), [note] if unknown else []


def _for_local_gpus(archs: tuple[Arch, ...], settings: Settings) -> tuple[Arch, ...]:
    """For `native`, Torch adds the PTX of the newest GPU."""
    if archs and architectures.is_native(settings.variables.get(_VARIABLE, "")):
        return merged([*archs, max(archs)._replace(ptx=True)])
    return archs


def _no_gpu(chosen: tuple[Arch, ...]) -> str:
    return f"no GPU found; building {show(chosen)} (TORCH_CUDA_ARCH_LIST chooses others)"


def _supported(cuda: CudaToolkit) -> str:
    archs = sorted(map(Arch.of_code, cuda.codes))
    return f"nvcc {cuda.version} compiles only for {show(archs)}"
