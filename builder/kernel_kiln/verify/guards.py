"""Memory that shows what a kernel did not write, and what it should not have."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor

# The first is NaN in every float type. An element cannot be right under both by luck.
POISONS = (0xFF, 0x5A)
_MARGIN = 4096
_ALLOCATORS = ("empty.memory_format", "empty_strided")
# An attribute of each guarded storage: where its contents begin and end.
_BOUNDS = "_kiln_bounds"


class Guards:
    def __init__(self, device: str, poison: int, *, margins: bool = True) -> None:
        self._device = device
        self._poison = poison
        self._margin = _MARGIN if margins else 0

    def new(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return self._like(torch.empty(shape, dtype=dtype, device="meta"))

    def copy(self, value: Any) -> Any:
        """Keep the strides, as a kernel may depend on them."""
        if not isinstance(value, Tensor):
            return value
        copy = self._like(value)
        raw(copy).copy_(raw(value))
        return copy

    @contextmanager
    def allocating(self) -> Iterator[None]:
        """Guard what the kernel allocates too, from Python or C++."""
        key, library = self._device.upper(), torch.library.Library("aten", "IMPL")
        try:
            with warnings.catch_warnings(action="ignore"):
                for name in _ALLOCATORS:
                    stock = torch.library.get_kernel(f"aten::{name}", key)
                    library.impl(name, partial(self._allocate, stock), key, with_keyset=True)
            yield
        finally:
            library._destroy()

    def breach(self, tensor: Tensor) -> str | None:
        """Say where the memory around `tensor` was written to."""
        storage = tensor.untyped_storage()
        begin, end, poison = getattr(storage, _BOUNDS, (0, 0, None))
        reach = (tensor.storage_offset() + _extent(tensor)) * tensor.element_size()
        # A tensor that was resized has grown into its margin.
        if poison != self._poison or reach > end or storage.nbytes() != end + self._margin:
            return None
        memory = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
        for side, margin in (("before the start", memory[:begin]), ("past the end", memory[end:])):
            if count := int((margin != poison).sum()):
                return f"{count} bytes {side}"
        return None

    def _like(self, model: Tensor) -> Tensor:
        size = _extent(model) * model.element_size()
        options: dict[str, Any] = {"dtype": torch.uint8, "device": self._device}
        storage = torch.full((size + 2 * self._margin,), self._poison, **options).untyped_storage()
        setattr(storage, _BOUNDS, (self._margin, self._margin + size, self._poison))
        tensor = torch.empty(0, dtype=model.dtype, device=self._device)
        return tensor.set_(
            storage, self._margin // model.element_size(), model.shape, model.stride()
        )

    def _allocate(self, stock: Any, keys: Any, *arguments: Any, **options: Any) -> Tensor:
        tensor: Tensor = stock.call_boxed(keys, *arguments, **options)
        storage: Any = tensor.untyped_storage()
        # Torch's own code counts on an offset of zero, so there is a margin at the end only.
        if size := storage.nbytes():
            storage.resize_(size + self._margin)
            storage.fill_(self._poison)
            setattr(storage, _BOUNDS, (0, size, self._poison))
        return tensor


def raw(tensor: Tensor) -> Tensor:
    """The bytes from the first element to the last."""
    return tensor.detach().as_strided((_extent(tensor),), (1,)).view(torch.uint8)


def is_altered(tensor: Tensor, original: Tensor) -> bool:
    is_alike = (tensor.shape, tensor.stride()) == (original.shape, original.stride())
    return not (is_alike and torch.equal(raw(tensor), raw(original)))


def _extent(tensor: Tensor) -> int:
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return tensor.numel() and 1 + sum((size - 1) * stride for size, stride in steps)
