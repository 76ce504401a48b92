"""Put Python functions in the place of PyTorch's kernels, and take them out again."""

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch

from kernel_kiln.operators.user_process import gradients
from kernel_kiln.operators.user_process import schemas
from kernel_kiln.operators.user_process.aten_names import Name
from kernel_kiln.util.diagnostics import KilnError

# It is given PyTorch's own kernel, and then the call's arguments.
Server = Callable[..., Any]


class _Thread(threading.local):
    is_serving = False


_thread = _Thread()
# Each is a dispatch key with its servers. The last one wins.
_layers: list[tuple[str, Mapping[Name, Server]]] = []
_libraries: list[torch.library.Library] = []


@contextmanager
def serving(device: str, servers: Mapping[Name, Server]) -> Iterator[None]:
    if not hasattr(torch.library, "get_kernel"):
        raise KilnError(f"routing operators needs Torch 2.9, and this is {torch.__version__}")
    layer = (device.upper(), servers)
    _layers.append(layer)
    try:
        _register()
        yield
    finally:
        _layers[:] = [each for each in _layers if each is not layer]
        _register()


@contextmanager
def stock_only() -> Iterator[None]:
    """What a server calls goes to PyTorch, so that none can recurse or lean on another."""
    before, _thread.is_serving = _thread.is_serving, True
    try:
        yield
    finally:
        _thread.is_serving = before


def _register() -> None:
    """All is registered afresh, so that layers may end in any order."""
    while _libraries:
        _libraries.pop()._destroy()
    _libraries.append(library := torch.library.Library("aten", "IMPL"))
    winners = {(key, name): each for key, servers in _layers for name, each in servers.items()}
    put = partial(library.impl, with_keyset=True, allow_override=True)
    with warnings.catch_warnings(action="ignore"):
        for (key, name), server in winners.items():
            op, stock = name.op, _stock(name.op, key)
            if gradients.lacks_formula(op, key):
                above = _stock(op, f"Autograd{key}")
                put(op, partial(_serve_autograd, op, above), f"Autograd{key}")
            put(op, partial(_serve, server, stock), key)


def _serve(server: Server, stock: Server, keys: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if _thread.is_serving:
        return stock(keys, *arguments, **keywords)
    with stock_only():
        return server(partial(stock, keys), *arguments, **keywords)


def _serve_autograd(op: Any, stock: Server, keys: Any, /, *arguments: Any, **keywords: Any) -> Any:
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


def _stock(op: Any, key: str) -> Server:
    kernel = None
    with suppress(RuntimeError):
        kernel = torch.library.get_kernel(op, key)

    def call(keys: Any, /, *arguments: Any, **keywords: Any) -> Any:
        if kernel is None:
            raise NotImplementedError(f"PyTorch has no kernel for {op} on {key}")
        return _call(op, kernel.call_boxed, keys, *arguments, **keywords)

    return call


class _Carrier:
    """In `x + 1`, Python is given 1 for a tensor. Torch takes that back as one, with its weak
    dtype, only during a call of an operator such as `add`, so this runs a function inside one."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        return args[0].function()


def _call(op: Any, boxed: Server, keys: Any, /, *arguments: Any, **keywords: Any) -> Any:
    function = partial(boxed, keys, *arguments, **keywords)
    if not any(map(schemas.is_number_for_tensor, op._schema.arguments, arguments)):
        return function()
    with torch._C._EnableTorchFunction():
        return torch.ops.aten.add.Tensor(_Carrier(function), 0)
