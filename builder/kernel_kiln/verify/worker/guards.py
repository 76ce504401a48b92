"""Detect elements that a kernel leaves unwritten, and writes outside its tensors."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from kernel_kiln.verify.report.rows import VerificationError
from kernel_kiln.verify.worker.wrapping import Stock, wrapping

# The first is NaN in every float type. An element cannot be right under both by luck.
POISONS = (0xFF, 0x5A)
_MARGIN = 4096
# A copy is as far past a multiple of so many bytes as its original.
_ALIGNMENT = 16
# Each margin has its own byte, or a kernel that runs too far could copy one onto another unseen.
# With the first poison, inputs have margins of NaN, which shows a stray read. The other bytes
# make small negative floats.
_OUTPUT_FILL, _INPUT_FILLS = 0xA5, range(0xB8, 0xC8)
_ALLOCATORS = ("empty.memory_format", "empty_strided")
# An attribute of each guarded storage: where its contents begin and end, its poison and its fill.
_BOUNDS = "_kiln_bounds"


class Guards:
    """Makes tensors that are filled with a poison byte and have a margin of known bytes."""

    def __init__(self, device: str, poison: int, *, margins: bool = True) -> None:
        self._device = device
        self._poison = poison
        self._margin = _MARGIN if margins else 0
        self._input_fills = itertools.cycle([poison] if poison == POISONS[0] else _INPUT_FILLS)

    def new(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        return self._like(torch.empty(shape, dtype=dtype, device="meta"), _OUTPUT_FILL)

    def copy(self, value: Any) -> Any:
        """Keep the strides, as a kernel may depend on them."""
        if not isinstance(value, Tensor):
            return value
        copy = self._like(value, next(self._input_fills))
        raw(copy).copy_(raw(value))
        return copy

    def allocating(self) -> AbstractContextManager[None]:
        """Guard what the kernel allocates too."""
        return wrapping(_ALLOCATORS, self._device, self._allocate)

    def overrun(self, tensor: Tensor) -> str | None:
        """Say where the memory around `tensor` was written to."""
        storage = tensor.untyped_storage()
        begin, end, poison, fill = getattr(storage, _BOUNDS, (0, 0, None, 0))
        reach = (tensor.storage_offset() + _extent(tensor)) * tensor.element_size()
        # A tensor that was resized has grown into its margin.
        if poison != self._poison or reach > end or storage.nbytes() != end + self._margin:
            return None
        memory = _memory(storage)
        for side, margin in (("before the start", memory[:begin]), ("past the end", memory[end:])):
            if count := int(margin.ne(fill).sum()):
                return f"{count} bytes {side}"
        return None

    def _like(self, model: Tensor, fill: int) -> Tensor:
        size = _extent(model) * model.element_size()
        begin = self._margin + int(model.storage_offset()) * model.element_size() % _ALIGNMENT
        options: dict[str, Any] = {"dtype": torch.uint8, "device": self._device}
        storage = torch.full((begin + size + self._margin,), fill, **options).untyped_storage()
        self._mark(storage, begin, begin + size, fill)
        tensor = torch.empty(0, dtype=model.dtype, device=self._device)
        return tensor.set_(storage, begin // model.element_size(), model.shape, model.stride())

    def _allocate(self, stock: Stock, *arguments: Any, **options: Any) -> Tensor:
        tensor: Tensor = stock.call(*arguments, **options)
        storage: Any = tensor.untyped_storage()
        # Torch's own code counts on an offset of zero, so there is a margin at the end only.
        if size := storage.nbytes():
            storage.resize_(size + self._margin)
            storage.fill_(_OUTPUT_FILL)
            self._mark(storage, 0, size, _OUTPUT_FILL)
        return tensor

    def _mark(self, storage: Any, begin: int, end: int, fill: int) -> None:
        _memory(storage)[begin:end].fill_(self._poison)
        setattr(storage, _BOUNDS, (begin, end, self._poison, fill))


def raw(tensor: Tensor) -> Tensor:
    """The bytes from the first element to the last."""
    return tensor.detach().as_strided((_extent(tensor),), (1,)).view(torch.uint8)


def is_altered(tensor: Tensor, original: Tensor) -> bool:
    is_alike = (tensor.shape, tensor.stride()) == (original.shape, original.stride())
    return not (is_alike and torch.equal(raw(tensor), raw(original)))


def require_fresh(outputs: Mapping[str, Tensor], earlier: Mapping[str, Tensor]) -> None:
    """`earlier` are the outputs of another call, with other copies of the inputs."""
    addresses = {tensor.data_ptr() for tensor in earlier.values()}
    for name, tensor in outputs.items():
        if tensor.numel() and tensor.data_ptr() in addresses:
            problem = (
                f"{name} has the memory of an earlier call's, so each call overwrites the last"
            )
            raise VerificationError("INCORRECT_ALIASING", problem)


def _memory(storage: Any) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _extent(tensor: Tensor) -> int:
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return 1 + sum((size - 1) * stride for size, stride in steps) if tensor.numel() else 0
