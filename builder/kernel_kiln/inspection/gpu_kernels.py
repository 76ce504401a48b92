"""Describe the GPU kernels of a variant that was just built, as `--json` prints them."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple, NotRequired, TypedDict

from kernel_kiln.binary.cubin import GpuKernel
from kernel_kiln.binary.fatbin import entries_of_library
from kernel_kiln.inspection.cuda_tools import CudaTools
from kernel_kiln.inspection.history import build_before, keep_build
from kernel_kiln.inspection.listings import KernelListings
from kernel_kiln.project.build_lock import locked
from kernel_kiln.settings import Settings
from kernel_kiln.util import BuildState, KilnError, some_of
from kernel_kiln.variant.metadata import read_metadata

Change = Literal["new", "gone", "changed", "same"]


class KernelPair(NamedTuple):
    """For one that is gone, `kernel` is the old one. `change` is None if nothing compares."""

    kernel: GpuKernel
    change: Change | None
    before: GpuKernel | None = None


class KernelEntry(TypedDict):
    name: str
    symbol: str
    source: str | None
    arch: str
    change: Change | None
    figures: dict[str, int | None] | None
    before: dict[str, int | None] | None
    ptx: NotRequired[str | None]
    sass: NotRequired[str]


class Inspection(TypedDict):
    variant: str
    id: str
    profile: str
    previous_id: str | None
    kernels: list[KernelEntry]


def inspect_variant(
    variant: Path, settings: Settings, part: str, archs: Sequence[str], *, ptx: bool, sass: bool
) -> Inspection:
    """Describe the kernels with `part` in their names, for `archs` or else for all."""
    root = variant.parent.parent
    folder = root / settings.build_folder
    state = BuildState(folder)
    with locked(root):
        variant_id = (read_metadata(variant) or {}).get("id", "")
        (library,) = variant.glob(f"{variant_id}*.so")
        if library.read_bytes() != (folder / "kiln_cuda.so").read_bytes():
            raise KilnError(f"another build just replaced {variant}; inspect again", "stale-build")
        keep_build(state, variant_id, library)
        previous = build_before(state, variant_id)
        tools = CudaTools(state, settings)
        gpu_code = entries_of_library(library)
        now = _own(tools.kernels(gpu_code))
        before = _own(tools.kernels(entries_of_library(previous))) if previous else []
        if not now:
            problem = f"{variant.name} holds no compiled __global__ function"
            if any(each.is_ptx for each in gpu_code):
                problem += "; Kiln reads machine code, not PTX alone"
            raise KilnError(problem, "no-gpu-code")
        listings = KernelListings(root, folder, settings, tools)
        entries = []
        for kernel, change, old in _selected(paired(now, before), part, archs):
            exists = change != "gone"
            entry = KernelEntry(
                name=kernel.name,
                symbol=kernel.symbol,
                source=listings.source(kernel) if exists else None,
                arch=kernel.arch,
                change=change,
                figures=kernel.usage._asdict() if exists else None,
                before=old.usage._asdict() if old else None,
            )
            if sass and exists:
                entry["sass"] = tools.sass(kernel)
            if ptx and exists:
                entry["ptx"] = listings.ptx(kernel)
            entries.append(entry)
    return Inspection(
        variant=variant.name,
        id=variant_id,
        profile=settings.profile,
        previous_id=previous.stem if previous else None,
        kernels=entries,
    )


def _own(kernels: list[GpuKernel]) -> list[GpuKernel]:
    """A device link adds those of NVIDIA's device runtime."""
    return [kernel for kernel in kernels if "_cuda_device_runtime_cu_" not in kernel.symbol]


def paired(now: list[GpuKernel], before: list[GpuKernel]) -> list[KernelPair]:
    """Pair the kernels of two builds. Only architectures that both have are compared."""
    compared = {kernel.arch for kernel in now} & {kernel.arch for kernel in before}
    unchanged = {*now} & {*before}
    # Static kernels of two sources may share a name. Those that changed pair in link order.
    waiting: dict[tuple[str, str], list[GpuKernel]] = defaultdict(list)
    for kernel in before:
        if kernel not in unchanged and kernel.arch in compared:
            waiting[kernel.name, kernel.arch].append(kernel)
    pairs = []
    for kernel in now:
        if kernel in unchanged:
            pairs.append(KernelPair(kernel, "same", kernel))
        elif same_name := waiting[kernel.name, kernel.arch]:
            pairs.append(KernelPair(kernel, "changed", same_name.pop(0)))
        else:
            pairs.append(KernelPair(kernel, "new" if kernel.arch in compared else None))
    pairs += [KernelPair(kernel, "gone", kernel) for left in waiting.values() for kernel in left]
    return sorted(pairs, key=lambda pair: pair.kernel.name)


def _selected(pairs: list[KernelPair], part: str, archs: Sequence[str]) -> list[KernelPair]:
    built = list(dict.fromkeys(pair.kernel.arch for pair in pairs))
    wanted = set() if archs else set(built)
    for arch in archs:
        meant = {each for each in built if arch in (each, each.rstrip("af"))}
        if not meant:
            problem = f"this build has code for {' '.join(built)}, not {arch}"
            hint = f"choose among those, or build it with TORCH_CUDA_ARCH_LIST={arch}"
            raise KilnError(f"{problem}; {hint}", "no-gpu-code")
        wanted |= meant
    pairs = [pair for pair in pairs if pair.kernel.arch in wanted]
    if named := [pair for pair in pairs if part in pair.kernel.name]:
        return named
    names = list(dict.fromkeys(pair.kernel.name for pair in pairs))
    raise KilnError(f"no GPU kernel has {part!r} in its name; there are {some_of(names)}", "usage")
