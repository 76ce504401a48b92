"""Give a call's tensors other sizes. Dimensions of equal size are taken for one, and stay equal."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from kernel_kiln.verify.worker.inputs import Inputs, changed, has_full_floats, tensors_of

# The new size for each size of the original inputs.
Sizes = Mapping[int, int]

# Trials keep their largest tensor to about so many elements, where they can.
USUAL, MOST = 1 << 14, 1 << 18
HUGE = 1 << 31
# Past a block of 1024 with an odd tail; past one of 4096, for kernels that need a multiple of 64.
RAGGED = 1031
_LONG = (RAGGED, 4160)
# For a size that two dimensions share.
_LONG_TWICE = (263, 320)
_MOST_VARIED = 4
_MOST_WORK = 1 << 28
# A kernel may be written for one last size, from so many elements on.
_SPECIALISED = 32


class Resizer:
    def __init__(self, inputs: Inputs, free: Collection[str], *, edits_lists: bool) -> None:
        """`free` tensors may have any values. With `edits_lists`, a list of numbers is a shape."""
        self._inputs, self._free, self._edits_lists = inputs, free, edits_lists
        tensors = tensors_of(inputs)
        self._shapes = [tensor.shape for tensor in tensors.values()]
        # Any other integers may be indices or offsets, which must stay valid.
        indices = [t for name, t in tensors.items() if name not in free and _is_integral(t)]
        self._least = max((int(t.long().abs().max()) + 1 for t in indices if t.numel()), default=0)
        fixed = {0, 1, self._least - 1, *(size for tensor in indices for size in tensor.shape)}
        if not edits_lists:
            fixed.update(each for each in tree_leaves(dict(inputs)) if type(each) is int)
        found = (size for shape in self._shapes for size in shape if size not in fixed)
        self.original = {size: size for size in found}

    def allows(self, size: int, new: int) -> bool:
        return new >= min(size, self._least)

    def elements(self, sizes: Sizes) -> int:
        counts = (math.prod(sizes.get(size, size) for size in shape) for shape in self._shapes)
        return max(counts, default=0)

    def reduced(self, sizes: Sizes, most: int, keeping: int | None = None) -> dict[int, int]:
        """Halve the leading sizes, which a kernel is least likely to be specialised for."""
        sizes = dict(sizes)
        for size in sizes:
            limit = MOST if size == list(sizes)[-1] and size >= _SPECIALISED else most
            while size != keeping and self.elements(sizes) > limit:
                if sizes[size] < 4 or not self.allows(size, sizes[size] // 2):
                    break
                sizes[size] //= 2
        return sizes

    def variations(self, usual: Sizes) -> Iterator[tuple[str, Sizes]]:
        for size in list(usual)[-_MOST_VARIED:]:
            is_shared = any(shape.count(size) > 1 for shape in self._shapes)
            # A batch or a sequence may be empty, but Torch 2.11 crashes on zero attention heads.
            may_be_empty = any(size in (*shape[:1], *shape[-2:]) for shape in self._shapes)
            for new in (1, *(_LONG_TWICE if is_shared else _LONG), *[0] * may_be_empty):
                sizes = self.reduced({**usual, size: new}, 2 * USUAL, keeping=size)
                if self.allows(size, new) and self.elements(sizes) <= 4 * MOST:
                    yield f"size {size} as {new}", sizes
        rank = max((sum(size in usual for size in shape) for shape in self._shapes), default=0)
        side = round((MOST / 2) ** (1 / rank)) if rank else 0
        while side > 2:
            sizes = {size: max((side | 1) + 2 * at, self._least) for at, size in enumerate(usual)}
            if self.elements(sizes) <= 4 * MOST and self._work(sizes) <= _MOST_WORK:
                yield "all sizes long", sizes
                break
            side = side * 3 // 4

    def _work(self, sizes: Sizes) -> int:
        """At worst, as in a convolution, each element of one tensor meets each of another."""
        counts = (math.prod(sizes.get(size, size) for size in shape) for shape in {*self._shapes})
        return math.prod(sorted(counts)[-2:])

    def huge(self, usual: Sizes) -> Sizes | None:
        """Lengthen the first size until the largest tensor has more than 2^31 elements."""
        for size in usual:
            sizes = dict(usual)
            while self.elements(sizes) <= HUGE + HUGE // 64 and sizes[size] <= 2 * HUGE:
                sizes[size] += sizes[size] // 16 + 1
            return sizes
        return None

    def resize(self, sizes: Sizes) -> dict[str, Any]:
        generator = torch.Generator().manual_seed(0)
        inputs = changed(
            self._inputs,
            lambda name, each: _resized(each, sizes, generator, is_free=name in self._free),
        )
        for name, value in inputs.items() if self._edits_lists else ():
            if isinstance(value, list | tuple) and name.endswith(("shape", "size", "sizes")):
                # No statistic of an empty shape is defined.
                inputs[name] = [sizes.get(each, each) or each for each in value]
        return inputs


def _is_integral(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)


def _resized(tensor: Tensor, sizes: Sizes, generator: torch.Generator, *, is_free: bool) -> Tensor:
    """A shorter one is a corner of it. A longer one draws from its values, so keeps their range."""
    shape = [sizes.get(size, size) for size in tensor.shape]
    if shape == list(tensor.shape):
        return tensor
    if all(new <= old for new, old in zip(shape, tensor.shape, strict=True)):
        return tensor[tuple(map(slice, shape))].clone(memory_format=torch.contiguous_format)
    count = math.prod(shape)
    # An odd period, so that no index that wraps around at a power of two finds its own value.
    drawn = torch.randint(tensor.numel(), (min(count, 4 * MOST + 1),), generator=generator)
    values = tensor.reshape(-1)[drawn.to(tensor.device)]
    if is_free and has_full_floats(tensor) and len(values):
        # Or every value would come many times, and ties would be the rule.
        shares = torch.rand(len(values), generator=generator).to(values) / 8
        mixed = values.lerp(values.roll(1), shares)
        values = torch.where(mixed.isfinite(), mixed, values)
    return values.repeat(-(-count // max(len(values), 1)))[:count].view(shape)
