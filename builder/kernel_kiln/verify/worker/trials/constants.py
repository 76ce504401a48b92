"""Find the sizes that are written into a reference, as a head size of 64 is by `/ 8`."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from torch.utils._pytree import tree_leaves

from kernel_kiln.verify.worker.inputs import Inputs, changed
from kernel_kiln.verify.worker.precision import EagerMode
from kernel_kiln.verify.worker.trials.sizes import MOST, USUAL, Resizer

# Smaller sizes give constants, such as 0.5, that have a hundred other meanings.
_SMALLEST = 12


class _Numbers(EagerMode):
    def __init__(self) -> None:
        super().__init__()
        self.seen: set[float] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.seen.update(each for each in tree_leaves((args, kwargs)) if type(each) in (int, float))
        return func(*args, **(kwargs or {}))


def hard_coded_sizes(reference: Callable[..., Any], inputs: Inputs, resizer: Resizer) -> list[int]:
    """A right kernel may take such a size from its tensors, and so differ at any other."""
    found = []
    for size in resizer.original:
        if size < _SMALLEST:
            continue
        # At two other sizes. What is the same in both does not come from a shape.
        one, other = (_numbers(reference, resizer, size, min(size, 98) - less) for less in (2, 6))
        lasting = one & other
        given = [each for each in inputs.values() if type(each) in (int, float)]
        forms = (size, size - 1, size / 2, 1 / size, size**0.5, size**-0.5)
        constants = [each for each in lasting if each not in given]
        if any(math.isclose(each, form, rel_tol=1e-3) for each in constants for form in forms):
            found.append(size)
    return found


def _numbers(reference: Callable[..., Any], resizer: Resizer, size: int, new: int) -> set[float]:
    if not resizer.allows(size, new):
        new += size
    sizes = resizer.reduced({**resizer.original, size: new}, USUAL, keeping=size)
    if resizer.elements(sizes) > 16 * MOST:
        return set()
    inputs = changed(resizer.resize(sizes), lambda _, tensor: tensor.clone())
    numbers = _Numbers()
    with suppress(Exception), numbers:
        reference(*inputs.values())
    return numbers.seen - set(sizes.values())
