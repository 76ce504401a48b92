"""Compare a kernel's backward pass with the gradients that autograd takes of its reference."""

import re
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from kernel_kiln.verify.report.rows import VerificationError
from kernel_kiln.verify.user_process.outputs import name_outputs

# What PyTorch or an author says of a kernel that was not written to have a backward pass.
_NO_BACKWARD = re.compile(
    r"no autograd formula|not implemented|(un|not )support|no backward|(forward|inference).only"
    r"|modified by an inplace operation"
)


class NoBackwardError(Exception):
    pass


def differentiated(
    function: Callable[..., Any],
    names: Collection[str],
    required: Collection[str],
    layout: Callable[[Tensor], Tensor],
    outputs: Collection[str] | None = None,
) -> Callable[..., Mapping[str, Tensor]]:
    """A function of the same arguments, whose outputs are the gradients of the `required` ones.

    `layout` is that of the incoming gradients, which only `outputs` get, if those are given.
    """

    def gradients(*arguments: Any) -> Mapping[str, Tensor]:
        given = dict(zip(names, arguments, strict=True))
        leaves = {name: given[name].detach().requires_grad_() for name in required}
        with torch.enable_grad(), warnings.catch_warnings(action="ignore"):
            results = name_outputs(function(*(given | leaves).values()), None, names)
            ends = [
                each
                for name, each in results.items()
                if each.requires_grad and (outputs is None or name in outputs)
            ]
            found = _backward(ends, list(leaves.values()), layout)
        named = zip(leaves, found, strict=True)
        return {f"the gradient of {n}": _or_zeros(each, leaves[n]) for n, each in named}

    return gradients


def differentiable_outputs(
    function: Callable[..., Any], inputs: Mapping[str, Any], required: Collection[str]
) -> list[str]:
    """The outputs that the kernel has a backward pass for."""
    leaves = {name: inputs[name].clone().requires_grad_() for name in required}
    with torch.enable_grad(), warnings.catch_warnings(action="ignore"):
        try:
            results = name_outputs(function(*{**inputs, **leaves}.values()), None, inputs)
        except Exception:
            # Such as an `out=` argument, which autograd refuses.
            return []
        ends = {name: each for name, each in results.items() if each.requires_grad}
        try:
            _backward(list(ends.values()), list(leaves.values()), lambda tensor: tensor)
        except NoBackwardError:
            return []
    return list(ends)


def _backward(
    ends: list[Tensor], leaves: list[Tensor], layout: Callable[[Tensor], Tensor]
) -> tuple[Tensor | None, ...]:
    if not ends:
        raise NoBackwardError
    incoming = [layout(_incoming(end, seed)) for seed, end in enumerate(ends)]
    try:
        found = torch.autograd.grad(ends, leaves, incoming, allow_unused=True)
    except RuntimeError as error:
        if isinstance(error, NotImplementedError) or _NO_BACKWARD.search(str(error).lower()):
            raise NoBackwardError from None
        if "returned an in" in str(error):
            raise VerificationError("INCORRECT_SHAPE", str(error).partition("\n")[0]) from None
        raise
    if all(each is None for each in found):
        raise NoBackwardError
    return found


def _incoming(output: Tensor, seed: int) -> Tensor:
    """The same values in every precision."""
    with _disable_current_modes():
        values = torch.randn(output.shape, generator=torch.Generator().manual_seed(seed))
        return ((values * 16).round() / 16).to(output.device, output.dtype)


def _or_zeros(gradient: Tensor | None, leaf: Tensor) -> Tensor:
    return torch.zeros_like(leaf) if gradient is None else gradient
