"""Load a folder's function, and find the overloads that it can serve."""

import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from kernel_kiln.operators.user_process.adapter import Fitted, MisfitError
from kernel_kiln.operators.user_process.layout import Folder
from kernel_kiln.operators.user_process.aten_names import Name
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.verify.user_process.user_code import run_source
from kernel_kiln.verify.stages import headline

# PyTorch's kernels for `2 ** x` and `isin(2, x)` call these with the number as a tensor on the
# GPU, and an assertion stops such a tensor on its way to Python.
_NOT_ON_CUDA = (Name("pow", "Tensor_Tensor_out"), Name("isin", "Tensor_Tensor_out"))


@dataclass(frozen=True)
class Offer:
    # None in a folder with no implementation, which can only show a watermark.
    served: dict[Name, Fitted | None] = field(default_factory=dict)
    # Those that stay with PyTorch, and why.
    left: dict[Name, str] = field(default_factory=dict)


def offer_of(folder: Folder, overloads: Iterable[Name], device: str) -> Offer:
    function, offer = _load(folder) if folder.files else None, Offer()
    for overload in overloads:
        try:
            offer.served[overload] = Fitted(function, overload, folder) if function else None
        except MisfitError as error:
            offer.left[overload] = str(error)
    if offer.left and not offer.served:
        overload, cause = next(iter(offer.left.items()))
        raise KilnError(
            f"{_place(folder)}: {folder.function} cannot serve {overload.op._schema}, "
            f"as {cause}; give it those arguments"
        )
    for overload in _NOT_ON_CUDA:
        if device == "cuda" and overload in offer.served:
            del offer.served[overload]
            offer.left[overload] = "PyTorch cannot pass all its calls to Python on CUDA"
    return offer


def _load(folder: Folder) -> Callable[..., Any]:
    file = folder.files[0]
    try:
        module = run_source(file.read_bytes(), str(file))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(file)]
        line = lines[-1] if lines else getattr(error, "lineno", None) or 1
        raise KilnError(f"{_place(folder)}:{line}: {headline(error)}; mend that line") from error
    function: Callable[..., Any] | None = getattr(module, folder.function, None)
    if not callable(function):
        others = [name for name in vars(module) if name.endswith("_kernel_impl")]
        others = [name for name in others if name != folder.function]
        mend = f"it has {others[0]}, so move the file, or rename that" if others else "add it"
        raise KilnError(f"{_place(folder)} has no function {folder.function}; {mend}")
    return function


def _place(folder: Folder) -> str:
    return f"{folder.path.name}/{folder.files[0].name}"
