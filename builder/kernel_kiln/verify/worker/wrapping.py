"""Put a function around some of PyTorch's own kernels, for callers in Python and C++ alike."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch


@contextmanager
def wrapping(overloads: Iterable[str], device: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """`wrapper` gets a function that calls the stock kernel, and then the arguments."""

    def call(stock: Any, keys: Any, *arguments: Any, **options: Any) -> Any:
        return wrapper(partial(stock.call_boxed, keys), *arguments, **options)

    key, library = device.upper(), torch.library.Library("aten", "IMPL")
    try:
        with warnings.catch_warnings(action="ignore"):
            for name in overloads:
                stock = torch.library.get_kernel(f"aten::{name}", key)
                library.impl(name, partial(call, stock), key, with_keyset=True)
        yield
    finally:
        library._destroy()
