"""Turn the device-side asserts of PyTorch's operators into ordinary errors.

A failed assert leaves a process without its GPU. So these operators first run on the CPU, where
the same fault raises, and the inputs can be left out.
"""

from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from kernel_kiln.verify.worker.wrapping import Stock, wrapping

# They assert that a probability, or an index, is within its range.
_OPERATORS = (
    "_assert_async",
    "_index_put_impl_",
    "bernoulli",
    "bernoulli_",
    "binary_cross_entropy",
    "gather",
    "index",
    "index_add",
    "index_add_",
    "index_select",
    "multinomial",
    "nll_loss_forward",
    "poisson",
    "scatter",
    "scatter_",
    "scatter_add",
    "scatter_add_",
    "scatter_reduce",
    "scatter_reduce_",
    "take",
)
_MOST_ELEMENTS = 1 << 24


def raising_for_asserts(on_gpu: bool) -> AbstractContextManager[None]:
    return wrapping(_overloads(), "cuda", _on_the_cpu_first) if on_gpu else nullcontext()


@cache
def _overloads() -> dict[str, Any]:
    packets = [getattr(torch.ops.aten, name) for name in _OPERATORS]
    ops = [getattr(packet, name) for packet in packets for name in packet.overloads()]
    registered = set(torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"))
    return {op.name().removeprefix("aten::"): op for op in ops if op.name() in registered}


def _on_the_cpu_first(stock: Stock, /, *arguments: Any, **options: Any) -> Any:
    tensors = [each for each in tree_leaves((arguments, options)) if isinstance(each, Tensor)]
    is_small = all(each.numel() <= _MOST_ELEMENTS for each in tensors)
    # A GPU's generator cannot serve the CPU.
    if is_small and options.get("generator") is None:
        copies, named = tree_map_only(Tensor, _cpu_copy, (arguments, options))
        with suppress(NotImplementedError):
            _overloads()[stock.overload](*copies, **named)
    return stock.call(*arguments, **options)


def _cpu_copy(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", copy=True)
