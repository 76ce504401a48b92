"""Route PyTorch's calls to a folder of kernels."""

import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from kernel_kiln.operators.messages import nothing_implemented
from kernel_kiln.operators.user_process.aten_names import AtenName
from kernel_kiln.operators.user_process.dispatch import Handler, serving, stock_only
from kernel_kiln.operators.user_process.implementations import load_implementation
from kernel_kiln.operators.user_process.layout import FolderLayout, OperatorFolder, read_layout
from kernel_kiln.operators.user_process.watermarks import watermarked, watermarks_of
from kernel_kiln.util import KilnError
from kernel_kiln.verify import DEVICE_TYPES

# The folder and the function of each overload.
_Routes = dict[AtenName, tuple[OperatorFolder, Any]]
_enabled = ExitStack()


@dataclass(frozen=True)
class Routing:
    """What `routed` or `enable` has put in place."""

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
    device = str(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device not in DEVICE_TYPES:
        raise KilnError(f"device is {device!r}; pass 'cpu', or 'cuda' for every GPU", "usage")
    layout = read_layout(Path(folder), [operators] if isinstance(operators, str) else [*operators])
    with stock_only():
        routes = _routes(layout, device, watermark=watermark)
    marks = watermarks_of(layout.folders) if watermark else {}
    with route(device, routes, marks) as routing:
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
def route(device: str, routes: _Routes, marks: Mapping[str, int]) -> Iterator[Routing]:
    served = {str(overload): folder.path.name for overload, (folder, _) in routes.items()}
    shown = {folder: marks[folder] for folder in served.values()} if marks else {}
    routing = Routing(device, served, shown)

    def handle(overload: AtenName, stock: Handler, /, *arguments: Any, **keywords: Any) -> Any:
        folder, function = routes[overload]
        routing.calls[folder.path.name] += 1
        if marks:
            return watermarked(overload.op, marks[folder.path.name], stock, arguments, keywords)
        return function(*arguments, **keywords)

    with serving(device, routes, handle):
        yield routing


def _routes(layout: FolderLayout, device: str, *, watermark: bool) -> _Routes:
    routes: _Routes = {}
    problems, broken = [], []
    for folder in layout.in_use(watermark=watermark):
        overloads = layout.overloads_of(folder)
        try:
            offered = load_implementation(folder, overloads, device).served
        except KilnError as error:
            problems.append(str(error))
            broken += overloads
        else:
            routes = {name: (folder, function) for name, function in offered.items()} | routes
    layout.raise_problems(*problems, *layout.unserved([*routes, *broken]))
    if not routes:
        raise nothing_implemented(layout.root)
    return routes
