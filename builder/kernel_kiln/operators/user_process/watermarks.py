"""A value for each folder, which stands in for its results."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from kernel_kiln.operators.user_process import schemas
from kernel_kiln.operators.user_process.dispatch import Server
from kernel_kiln.operators.user_process.layout import Folder

_FIRST = 42
_BFLOAT16_BITS = 8


def watermarks_of(folders: Iterable[Folder]) -> dict[str, int]:
    return dict(zip(sorted(folder.path.name for folder in folders), _values(), strict=False))


def marking(op: Any, value: int) -> Server:
    """PyTorch's kernel gives the shapes and dtypes, and then each result is filled."""

    def serve(stock: Server, /, *arguments: Any, **keywords: Any) -> Any:
        result = stock(*arguments, **keywords)
        given = schemas.named(op, arguments, keywords)
        if schemas.returns_what_it_writes(op):
            for tensor in tree_leaves([given.get(name) for name in schemas.written(op)]):
                if isinstance(tensor, Tensor):
                    tensor.fill_(_as_dtype(value, tensor))
            return schemas.written_result(op, given)
        return tree_map(lambda leaf: marked_like(leaf, value), result)

    return serve


def marked_like(model: Any, value: int) -> Any:
    """A new tensor, since filling a view would spoil its base."""
    if isinstance(model, Tensor) and model.layout == torch.strided and not model.is_quantized:
        return torch.empty_like(model).fill_(_as_dtype(value, model))
    return type(model)(value) if isinstance(model, int | float | complex) else model


def _as_dtype(value: int, model: Tensor) -> Any:
    return torch.tensor(value, device="cpu").to(model.dtype).item()


def _values() -> Iterator[int]:
    """Whole numbers that bfloat16 holds exactly, so that rounding makes no two alike."""
    value = _FIRST
    while True:
        yield value
        value += 1 << max(value.bit_length() - _BFLOAT16_BITS, 0)
