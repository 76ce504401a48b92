"""Pair the kernels of two builds."""

from collections import defaultdict
from typing import Literal, NamedTuple

from kernel_kiln.binary.cubin import GpuKernel

Change = Literal["new", "gone", "changed", "same"]


class Pair(NamedTuple):
    """A kernel that is gone is given as it was. No `change`: there is nothing to compare with."""

    kernel: GpuKernel
    change: Change | None
    before: GpuKernel | None = None


def paired(now: list[GpuKernel], before: list[GpuKernel]) -> list[Pair]:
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
            pairs.append(Pair(kernel, "same", kernel))
        elif namesakes := waiting[kernel.name, kernel.arch]:
            pairs.append(Pair(kernel, "changed", namesakes.pop(0)))
        else:
            pairs.append(Pair(kernel, "new" if kernel.arch in compared else None))
    pairs += [Pair(kernel, "gone", kernel) for left in waiting.values() for kernel in left]
    return sorted(pairs, key=lambda pair: pair.kernel.name)
