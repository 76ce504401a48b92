"""Pair the kernels of two builds."""

from collections import defaultdict
from typing import Literal, NamedTuple

from kernel_kiln.binary.cubin import GpuKernel

Change = Literal["new", "gone", "changed", "same"]


class KernelPair(NamedTuple):
    """For one that is gone, `kernel` is the old one. `change` is None if nothing compares."""

    kernel: GpuKernel
    change: Change | None
    before: GpuKernel | None = None


def paired(now: list[GpuKernel], before: list[GpuKernel]) -> list[KernelPair]:
    """Only architectures that both builds have are compared."""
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
