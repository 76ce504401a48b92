"""Make samples for an overload out of those of its operator's other overloads."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from kernel_kiln.operators.user_process import schemas
from kernel_kiln.operators.user_process.aten_names import AtenName
from kernel_kiln.operators.worker.samples import Sample, call, describe, snapshot, watching

_NUMBERS = ("number", "Optional[number]")
# The other overloads, each with one of its samples.
_Lenders = Iterable[tuple[AtenName, Sample]]


def borrowed(overload: AtenName, lenders: _Lenders, device: str) -> list[Sample]:
    """Each is recorded from a real call, so it is in the form that the dispatcher gives."""
    found: list[Sample] = []
    guesses = list(_guesses(overload, lenders, device))
    with watching(device, [overload], lambda _, sample: found.append(snapshot(sample))):
        for guess in guesses:
            _attempt(overload, guess)
    return found


def as_number(value: Any) -> Any:
    """A tensor's first element."""
    is_dense = isinstance(value, Tensor) and value.layout == torch.strided
    return value.flatten()[0].item() if is_dense and value.numel() else value


def _guesses(overload: AtenName, lenders: _Lenders, device: str) -> Iterator[Sample]:
    destinations = schemas.destinations(overload.op)
    inputs = [each for each in overload.op._schema.arguments if not each.is_out]
    forms = set()
    for lender, original in lenders:
        arguments, keywords = schemas.unnamed(lender.op, snapshot(original))
        if len(arguments) > sum(not each.kwarg_only for each in inputs):
            continue
        # Keywords that it lacks are dropped: a factory's `out` overload takes no dtype.
        given = keywords | schemas.named(overload.op, arguments, {})
        if not all(each.name in given or each.has_default_value() for each in inputs):
            continue
        sample = {e.name: _converted(e, given[e.name], device) for e in inputs if e.name in given}
        # The lender's result would have the wrong shape, and not every kernel resizes `out`.
        is_changed = any(isinstance(given[n], Tensor) and sample[n] is not given[n] for n in sample)
        if (form := describe(sample)) in forms or (destinations and is_changed):
            continue
        forms.add(form)
        if destinations:
            outputs = tree_map_only(Tensor, torch.empty_like, _attempt(lender, snapshot(original)))
            outputs = outputs if isinstance(outputs, tuple) else (outputs,)
            sample |= zip(destinations, outputs, strict=False)
        yield sample


def _converted(argument: Any, value: Any, device: str) -> Any:
    if schemas.is_number_for_tensor(argument, value):
        return torch.tensor(value, device=device)
    return as_number(value) if str(argument.type) in _NUMBERS else value


def _attempt(overload: AtenName, sample: Sample) -> Any:
    """None if PyTorch refuses the call, as it does many of these guesses."""
    try:
        return call(overload.op, sample)
    except Exception:
        return None
