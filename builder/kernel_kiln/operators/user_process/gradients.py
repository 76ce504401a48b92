"""Gradients for the operators that PyTorch composes of others, such as `linear`.

Autograd knows only their parts, so it would lose the gradient once a kernel serves the whole.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from kernel_kiln.util import KilnError


class _Graft(torch.autograd.Function):
    """The served values, with the autograd history of PyTorch's own result."""

    @staticmethod
    def forward(ctx: Any, composed: Tensor, served: list[Tensor]) -> Tensor:
        return served[0].detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0], None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return tangents[0]


def lacks_formula(op: Any, key: str) -> bool:
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    return has(op.name(), "CompositeImplicitAutograd") and not has(op.name(), key)


def is_needed(given: Any) -> bool:
    if _is_forward_mode():
        return True
    tensors = (each for each in tree_leaves(given) if isinstance(each, Tensor))
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def with_stock_gradient(op: Any, served: Callable[[], Any], composed: Callable[[], Any]) -> Any:
    if any(argument.alias_info for argument in op._schema.arguments):
        raise _no_gradient(op, "writes to an input or returns a view")
    before = random_state()
    theirs = tree_leaves(composed())
    if random_state() != before:
        raise _no_gradient(op, "draws random numbers")
    ours, shape = tree_flatten(served())
    return tree_unflatten([_graft(*pair) for pair in zip(theirs, ours, strict=True)], shape)


def with_spare_statistics(op: Any, arguments: Sequence[Any]) -> list[Any]:
    """`batch_norm` updates these though its schema does not say so, and here it runs twice."""
    spared = list(arguments)
    for index, (argument, value) in enumerate(zip(op._schema.arguments, arguments, strict=False)):
        if argument.name.startswith("running_") and value is not None:
            spared[index] = value.clone()
    return spared


def random_state() -> list[list[int]]:
    states = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return [state.tolist() for state in (torch.get_rng_state(), *states)]


def _graft(composed: Any, served: Any) -> Any:
    if isinstance(composed, Tensor) and (composed.requires_grad or _is_forward_mode()):
        return _Graft.apply(composed, [served])  # type: ignore[no-untyped-call]
    return served


def _is_forward_mode() -> bool:
    return torch.autograd.forward_ad._current_level >= 0


def _no_gradient(op: Any, cause: str) -> KilnError:
    problem = f"a served {op} has no gradient: it is composed of other operators, and {cause}"
    hint = "call it under torch.no_grad(), or serve those operators instead"
    return KilnError(f"{problem}; {hint}", "no-gradient")
