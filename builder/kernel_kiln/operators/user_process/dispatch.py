"""Put Python functions in the place of PyTorch's kernels, and take them out again."""

import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch

from kernel_kiln.operators.user_process import gradients, schemas
from kernel_kiln.operators.user_process.aten_names import AtenName
from kernel_kiln.util import KilnError

Handler = Callable[..., Any]


class _Thread(threading.local):
    is_serving = False


_thread = _Thread()
# Each is a dispatch key with its handlers. The last one wins.
_layers: list[tuple[str, Mapping[AtenName, Handler]]] = []
_libraries: list[torch.library.Library] = []


@contextmanager
def serving(device: str, overloads: Iterable[AtenName], handle: Handler) -> Iterator[None]:
    """`handle` is given the overload, PyTorch's own kernel, and then the call's arguments."""
    if not hasattr(torch.library, "get_kernel"):
        raise KilnError(f"routing needs Torch 2.9, not {torch.__version__}", "missing-package")
    layer = (device.upper(), {overload: partial(handle, overload) for overload in overloads})
    _layers.append(layer)
    try:
        _register()
        yield
    finally:
        _layers[:] = [each for each in _layers if each is not layer]
        _register()


@contextmanager
def stock_only() -> Iterator[None]:
    """What a handler calls goes to PyTorch, so that none can recurse or depend on another."""
    before, _thread.is_serving = _thread.is_serving, True
    try:
        yield
    finally:
        _thread.is_serving = before


def _register() -> None:
    """Everything is registered anew, so that layers may end in any order."""
    while _libraries:
        _libraries.pop()._destroy()
    _libraries.append(library := torch.library.Library("aten", "IMPL"))
    winners = {(key, name): each for key, handlers in _layers for name, each in handlers.items()}
    put = partial(library.impl, with_keyset=True, allow_override=True)
    with warnings.catch_warnings(action="ignore"):
        for (key, name), handler in winners.items():
            op, stock = name.op, _stock(name.op, key)
            if gradients.lacks_formula(op, key):
                above = _stock(op, f"Autograd{key}")
                put(op, partial(_serve_autograd, op, above), f"Autograd{key}")
            put(op, partial(_serve, handler, stock), key)


def _serve(handler: Handler, stock: Handler, keys: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if _thread.is_serving:
        return stock(keys, *arguments, **keywords)
    with stock_only():
        return handler(partial(stock, keys), *arguments, **keywords)


def _serve_autograd(op: Any, stock: Handler, keys: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if _thread.is_serving:
        return stock(keys, *arguments, **keywords)

    def served() -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            below = keys & torch._C._after_autograd_keyset
            return _call(op, op.redispatch, below, *arguments, **keywords)

    def composed() -> Any:
        with stock_only():
            return stock(keys, *gradients.with_spare_statistics(op, arguments), **keywords)

    if gradients.is_needed((arguments, keywords)):
        return gradients.with_stock_gradient(op, served, composed)
    return served()


def _stock(op: Any, key: str) -> Handler:
    kernel = None
    with suppress(RuntimeError):
        kernel = torch.library.get_kernel(op, key)

    def call(keys: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if kernel is None:
            raise NotImplementedError(f"PyTorch has no kernel for {op} on {key}")
        return _call(op, kernel.call_boxed, keys, *arguments, **keywords)

    return call


class _InsideAdd:
    """Runs a function inside a call of `add`. In `x + 1`, a handler gets 1 in place of a tensor,
    and only during such a call does Torch turn it into a tensor with the same weak dtype again."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        return args[0].function()


def _call(op: Any, boxed: Handler, keys: Any, /, *arguments: Any, **keywords: Any) -> Any:
    function = partial(boxed, keys, *arguments, **keywords)
    if not any(map(schemas.is_number_for_tensor, op._schema.arguments, arguments)):
        return function()
    with torch._C._EnableTorchFunction():
        return torch.ops.aten.add.Tensor(_InsideAdd(function), 0)
