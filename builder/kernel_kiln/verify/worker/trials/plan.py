"""Which trials to make of one call."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, NamedTuple

from torch import Tensor

from kernel_kiln.verify.worker.inputs import Inputs, has_full_floats, tensors_of
from kernel_kiln.verify.worker.trials import values
from kernel_kiln.verify.worker.trials.layouts import LAYOUTS, expanded
from kernel_kiln.verify.worker.trials.sizes import Sizes

# Takes the tensors that the kernel is about to get.
Around = Callable[[Iterable[Tensor]], AbstractContextManager[Any]]
# Layouts and special values go to one tensor at a time, and to no more than so many.
_MOST_TENSORS = 6


def plainly(_: Iterable[Tensor]) -> AbstractContextManager[Any]:
    return nullcontext()


class Trial(NamedTuple):
    # One of TRIAL_KINDS.
    kind: str
    name: str
    sizes: Sizes
    # What is done to the tensors that `targets` names.
    change: Callable[[Tensor], Tensor] = lambda tensor: tensor
    targets: Collection[str] = ()
    # The infinity or NaN that `change` puts in.
    special: float | None = None
    # Whether its point is in exact values, so that no input may be taken as slightly off.
    is_exact: bool = False
    around: Around = plainly


def layout_trials(inputs: Inputs, sizes: Sizes, written: Collection[str]) -> Iterator[Trial]:
    for name, tensor in list(tensors_of(inputs).items())[:_MOST_TENSORS]:
        for layout in LAYOUTS if tensor.numel() > 1 else ():
            if not (layout is expanded and name in written) and layout(tensor) is not tensor:
                yield Trial("layouts", f"{layout.__name__} {name}", sizes, layout, [name])


def oblong_trials(inputs: Inputs, sizes: Sizes) -> Iterator[Trial]:
    """A square matrix hides a kernel that mixes up its rows and columns."""
    squares = [
        name
        for name, tensor in tensors_of(inputs).items()
        if tensor.dim() > 1 and tensor.shape[-1] == tensor.shape[-2] and tensor.shape[-1] > 2
        if has_full_floats(tensor) and tensor.shape[-1] in sizes.values()
    ]
    if not squares or not all(map(has_full_floats, tensors_of(inputs).values())):
        return
    for targets in dict.fromkeys([tuple(squares), *((name,) for name in squares[:2])]):
        for dim, lines in ((-2, "rows"), (-1, "columns")):
            change = partial(_shortened, dim=dim)
            yield Trial(
                "sizes", f"fewer {lines} in {' and '.join(targets)}", sizes, change, targets
            )


def _shortened(tensor: Tensor, dim: int) -> Tensor:
    return tensor.narrow(dim, 0, (tensor.shape[dim] + 1) // 2).contiguous()


def value_trials(
    inputs: Inputs, sizes: Sizes, free: Collection[str], *, with_specials: bool
) -> Iterator[Trial]:
    """A tensor that is not `free` keeps to its range, apart from NaN."""
    floats = [name for name, tensor in tensors_of(inputs).items() if has_full_floats(tensor)]
    unbounded = [name for name in floats if name in free]
    for change in values.MAGNITUDES if unbounded else ():
        yield Trial("values", f"{change.__name__} values", sizes, change, unbounded)
    if unbounded:
        yield Trial("values", "zeros", sizes, values.zero, unbounded[:1], is_exact=True)
    if floats:
        yield Trial("values", "ties and halves", sizes, values.tied, floats, is_exact=True)
    for name in floats[:_MOST_TENSORS] if with_specials else ():
        for label, value in values.SPECIALS.items():
            if name in free or math.isnan(value):
                change = partial(values.with_special, value=value)
                yield Trial("values", f"{label} in {name}", sizes, change, [name], value)
