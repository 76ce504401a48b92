"""Show work that a kernel puts on another CUDA stream than the current one."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from kernel_kiln.verify.worker.guards import raw

# About 50 ms: far longer than a launch takes.
_CYCLES = 100_000_000


@contextmanager
def late_inputs(inputs: Iterable[Tensor]) -> Iterator[None]:
    """Meanwhile a new stream is current, which fills the inputs only after a long wait."""
    memories = [raw(each) for each in inputs if each.is_cuda]
    saved = [memory.clone() for memory in memories]
    for memory in memories:
        memory.zero_()
    torch.cuda.synchronize()
    try:
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(_CYCLES)
            for memory, values in zip(memories, saved, strict=True):
                memory.copy_(values)
            yield
    finally:
        torch.cuda.synchronize()
