"""The arguments of real calls, as an implementation would be given them."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from kernel_kiln.operators.user_process import schemas
from kernel_kiln.operators.user_process.aten_names import AtenName
from kernel_kiln.operators.user_process.dispatch import Handler, serving
from kernel_kiln.verify.worker.guards import Guards

# By the schema's names. Trailing defaults are left out.
Sample = dict[str, Any]
_See = Callable[[AtenName, Sample], None]


def watching(device: str, overloads: Iterable[AtenName], see: _See) -> AbstractContextManager[None]:
    """Show each call of these overloads to `see`. PyTorch's own kernels still run."""

    def handle(overload: AtenName, stock: Handler, /, *arguments: Any, **keywords: Any) -> Any:
        see(overload, schemas.named(overload.op, arguments, keywords))
        return stock(*arguments, **keywords)

    return serving(device, overloads, handle)


def call(op: Any, sample: Mapping[str, Any]) -> Any:
    arguments, keywords = schemas.unnamed(op, sample)
    return op(*arguments, **keywords)


def snapshot(sample: Sample) -> Sample:
    return copied(sample, lambda device: Guards(device, 0, margins=False))


def copied(sample: Sample, guards_on: Callable[[str], Guards]) -> Sample:
    """A tensor that is passed twice stays one tensor."""
    copies: dict[int, Tensor] = {}

    def copy(tensor: Tensor) -> Tensor:
        if id(tensor) not in copies:
            plain = tensor.detach().resolve_conj().resolve_neg()
            is_dense = tensor.layout == torch.strided and not tensor.is_quantized
            copies[id(tensor)] = guards_on(tensor.device.type).copy(plain) if is_dense else plain
        return copies[id(tensor)]

    result: Sample = tree_map_only(Tensor, copy, sample)
    return result
