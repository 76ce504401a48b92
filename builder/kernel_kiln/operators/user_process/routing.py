"""Route PyTorch's calls to a folder of kernels."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

from kernel_kiln.operators.user_process.dispatch import Server, serving, stock_only
from kernel_kiln.operators.user_process.implementations import offer_of
from kernel_kiln.operators.messages import nothing_implemented
from kernel_kiln.operators.user_process.layout import Folder, Layout, read_layout
from kernel_kiln.operators.user_process.aten_names import Name
from kernel_kiln.operators.user_process.watermarks import marking, watermarks_of
from kernel_kiln.util.diagnostics import KilnError

_enabled = ExitStack()


@dataclass(frozen=True)
class Routing:
    device: str
    # The folder of each overload: {"add.Tensor": "add"}.
    served: Mapping[str, str]
    # The value of each folder, under `watermark=True`.
    watermarks: Mapping[str, int]
    # How often each folder has been called.
    calls: Counter[str] = field(default_factory=Counter)


@contextmanager
def routed(
    folder: str | os.PathLike[str],
    *,
    device: str | None = None,
    operators: Iterable[str] = (),
    watermark: bool = False,
) -> Iterator[Routing]:
    """Inside the block, PyTorch's calls on `device` go to the implementations in `folder`.

    `device` is "cpu" or "cuda", and by default "cuda" where there is a GPU. With `operators`,
    only those are routed, and each must have an implementation. With `watermark`, each folder's
    results are filled with a value of its own.
    """
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    if (device := str(device)) not in ("cpu", "cuda"):
        raise KilnError(f"device is {device!r}; pass 'cpu' or 'cuda', which stands for every GPU")
    layout = read_layout(Path(folder), [operators] if isinstance(operators, str) else [*operators])
    with stock_only():
        claims = _claims(layout, device, watermark=watermark)
    marks = watermarks_of(layout.folders) if watermark else None
    with route(device, claims, marks) as routing:
        yield routing
    if not routing.calls:
        warnings.warn(f"no call on {device} reached {folder}", stacklevel=3)


def enable(
    folder: str | os.PathLike[str],
    *,
    device: str | None = None,
    operators: Iterable[str] = (),
    watermark: bool = False,
) -> Routing:
    """Route as `routed` does, until `disable` is called."""
    routing = routed(folder, device=device, operators=operators, watermark=watermark)
    return _enabled.enter_context(routing)


def disable() -> None:
    """Undo every `enable`."""
    _enabled.close()


@contextmanager
def route(
    device: str, claims: Mapping[Name, tuple[Folder, Any]], marks: Mapping[str, int] | None = None
) -> Iterator[Routing]:
    """`claims` has the folder and the function of each overload."""
    served = {str(overload): folder.path.name for overload, (folder, _) in claims.items()}
    shown = {folder: marks[folder] for folder in served.values()} if marks else {}
    routing = Routing(device, served, shown)
    servers: dict[Name, Server] = {}
    for overload, (folder, function) in claims.items():
        name = folder.path.name
        server = marking(overload.op, marks[name]) if marks else partial(_without_stock, function)
        servers[overload] = partial(_counted, routing.calls, name, server)
    with serving(device, servers):
        yield routing


def _claims(layout: Layout, device: str, *, watermark: bool) -> dict[Name, tuple[Folder, Any]]:
    claims: dict[Name, tuple[Folder, Any]] = {}
    faults, faulty = [], []
    for folder in layout.in_use(watermark=watermark):
        overloads = layout.overloads_of(folder)
        try:
            offered = offer_of(folder, overloads, device).served
        except KilnError as error:
            faults.append(str(error))
            faulty += overloads
        else:
            claims = {name: (folder, function) for name, function in offered.items()} | claims
    layout.refuse(*faults, *layout.unserved([*claims, *faulty]))
    if not claims:
        raise nothing_implemented(layout.root)
    return claims


def _without_stock(function: Server, stock: Server, /, *arguments: Any, **keywords: Any) -> Any:
    return function(*arguments, **keywords)


def _counted(
    calls: Counter[str], folder: str, server: Server, /, *arguments: Any, **keywords: Any
) -> Any:
    calls[folder] += 1
    return server(*arguments, **keywords)
