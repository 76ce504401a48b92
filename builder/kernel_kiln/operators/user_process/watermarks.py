"""A value for each folder that replaces its results, to prove that calls reach it."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from kernel_kiln.operators.user_process import schemas
from kernel_kiln.operators.user_process.dispatch import Handler
from kernel_kiln.operators.user_process.layout import OperatorFolder

_FIRST = 42
_BFLOAT16_BITS = 8


def watermarks_of(folders: Iterable[OperatorFolder]) -> dict[str, int]:
    """Whole numbers that bfloat16 holds exactly, so that rounding makes no two alike."""
    marks, value = {}, _FIRST
    for name in sorted(folder.path.name for folder in folders):
        marks[name] = value
        value += 1 << max(value.bit_length() - _BFLOAT16_BITS, 0)
    return marks


def watermarked(op: Any, value: int, stock: Handler, arguments: Any, keywords: Any) -> Any:
    """Run PyTorch's kernel for the shapes and dtypes, and then fill each result."""
    result = stock(*arguments, **keywords)
    if not schemas.returns_what_it_writes(op):
        return tree_map(lambda leaf: marked_like(leaf, value), result)
    given = schemas.named(op, arguments, keywords)
    for tensor in tree_leaves([given.get(name) for name in schemas.written(op)]):
        if isinstance(tensor, Tensor):
            tensor.fill_(_as_dtype(value, tensor))
    return schemas.written_result(op, given)


def marked_like(model: Any, value: int) -> Any:
    """A new tensor, since filling a view would spoil its base."""
    if isinstance(model, Tensor) and model.layout == torch.strided and not model.is_quantized:
        return torch.empty_like(model).fill_(_as_dtype(value, model))
    return type(model)(value) if isinstance(model, int | float | complex) else model


def _as_dtype(value: int, model: Tensor) -> Any:
    return torch.tensor(value, device="cpu").to(model.dtype).item()
