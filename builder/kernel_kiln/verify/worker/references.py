"""Find references, and run them at full precision."""

import linecache
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any

import torch

from kernel_kiln.util import KilnError
from kernel_kiln.verify.model import Definition
from kernel_kiln.verify.user_process.declaration import Reference, declarations
from kernel_kiln.verify.user_process.user_code import run_source

# Each is a path from torch.backends. Torch has two sets of them, and raises where they disagree.
_EXACT = {
    "cuda.matmul.allow_tf32": False,
    "cudnn.allow_tf32": False,
    "cuda.matmul.fp32_precision": "ieee",
    "cudnn.conv.fp32_precision": "ieee",
    "cudnn.rnn.fp32_precision": "ieee",
    "mkldnn.matmul.fp32_precision": "ieee",
    "cuda.matmul.allow_fp16_reduced_precision_reduction": False,
    "cuda.matmul.allow_bf16_reduced_precision_reduction": False,
}


@contextmanager
def full_precision() -> Iterator[None]:
    """Torch's switches are restored afterwards, since the kernel may have set them."""
    switches, saved = [], []
    for path, exact in _EXACT.items():
        parents, _, name = path.rpartition(".")
        owner = attrgetter(parents)(torch.backends)
        switches.append((owner, name, exact))
        with suppress(RuntimeError):
            saved.append((owner, name, getattr(owner, name)))
    try:
        for switch in switches:
            setattr(*switch)
        yield
    finally:
        for switch in saved:
            setattr(*switch)


@cache
def turn_off_default_tf32() -> None:
    """Or a kernel that calls PyTorch's float32 convolution would fail. It may turn it on again."""
    torch.backends.cudnn.allow_tf32 = False


def reference_of(definition: Definition) -> Callable[..., Any]:
    if isinstance(definition.reference, Path):
        return declared(definition).function
    name = f"<the reference of {definition.name}>"
    source = definition.reference
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    function: Callable[..., Any] | None = getattr(run_source(source, name), "run", None)
    if function is None:
        raise KilnError(f"the reference of {definition.name} has no function `run`", "bad-workload")
    return function


def declared(definition: Definition) -> Reference:
    assert isinstance(definition.reference, Path)
    return declarations(definition.reference)[definition.name]
