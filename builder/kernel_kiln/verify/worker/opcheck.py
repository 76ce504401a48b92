"""`torch.library.opcheck`, on each op of the kernel that a call reaches."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import UnsupportedOperatorException
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from kernel_kiln.verify import stages
from kernel_kiln.verify.report.rows import VerificationError
from kernel_kiln.verify.user_process.user_code import error_summary

_TESTS = {
    "test_schema": "the schema",
    "test_autograd_registration": "the autograd registration",
    "test_faketensor": "the fake kernel",
    "test_aot_dispatch_dynamic": "tracing, forward and backward",
}
# Checking takes seconds, so it is done once for each op and set of dtypes.
_problems: dict[tuple[Any, ...], str | None] = {}


class _Calls(TorchDispatchMode):
    def __init__(self, namespace: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._namespace = namespace
        self.seen: dict[tuple[Any, ...], Any] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given = (args, kwargs or {})
        if func.namespace == self._namespace:
            key = (func, *(leaf.dtype for leaf in tree_leaves(given) if isinstance(leaf, Tensor)))
            self.seen.setdefault(key, tree_map_only(Tensor, Tensor.clone, given))
        return func(*args, **given[1])


def check_ops(call: Callable[[], Any], namespace: str) -> None:
    stages.enter(stages.OPCHECK)
    with _Calls(namespace) as calls:
        call()
    for key, given in calls.seen.items():
        if key not in _problems:
            with torch.enable_grad():
                _problems[key] = _problem(key[0], given)
        if problem := _problems[key]:
            raise VerificationError("OPCHECK_FAILED", problem)


def _problem(op: Any, given: Any) -> str | None:
    name = op.name().partition("::")[2]
    is_differentiable = torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), "Autograd")
    with_grad = is_differentiable and not op._schema.is_mutable
    for test, aspect in _TESTS.items():
        error = _run(op, _needing_grad(given) if with_grad else given, test)
        # `custom_op` registers a backward that only says this.
        if "no autograd formula" in str(error):
            error = _run(op, given, test)
        if isinstance(error, UnsupportedOperatorException):
            return f"{name} has no fake kernel; add one with torch.library.register_fake"
        if error:
            hint = "fix that, or declare the reference with opcheck=False"
            return f"{name} fails on {aspect}: {error_summary(error)}; {hint}"
    return None


def _run(op: Any, given: Any, test: str) -> BaseException | None:
    result: Any = torch.library.opcheck(op, *given, test_utils=test, raise_exception=False)[test]
    return result if isinstance(result, BaseException) else None


def _needing_grad(given: Any) -> Any:
    return tree_map_only(Tensor, lambda t: t.detach().requires_grad_(t.is_floating_point()), given)
