"""Put a function around some of PyTorch's own kernels, for callers in Python and C++ alike."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch


class Stock(NamedTuple):
    """Calls the kernel that a wrapper has replaced."""

    overload: str
    call: Callable[..., Any]


@contextmanager
def wrapping(overloads: Iterable[str], device: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """`wrapper` gets a Stock, and then the arguments."""

    def call(name: str, kernel: Any, keys: Any, /, *arguments: Any, **options: Any) -> Any:
        return wrapper(Stock(name, partial(kernel.call_boxed, keys)), *arguments, **options)

    key, library = device.upper(), torch.library.Library("aten", "IMPL")
    try:
        with warnings.catch_warnings(action="ignore"):
            for name in overloads:
                kernel = torch.library.get_kernel(f"aten::{name}", key)
                library.impl(name, partial(call, name, kernel), key, with_keyset=True)
        yield
    finally:
        library._destroy()
