"""Load a folder's function, and find the overloads that it can serve."""

from collections.abc import Callable
from typing import Any, NamedTuple

from kernel_kiln.operators.user_process.adapter import Adapter, SignatureError
from kernel_kiln.operators.user_process.aten_names import AtenName
from kernel_kiln.operators.user_process.layout import OperatorFolder
from kernel_kiln.util import KilnError
from kernel_kiln.verify.user_process.user_code import error_summary, failing_line, run_source

# PyTorch's kernels for `2 ** x` and `isin(2, x)` call these with the number as a tensor on the
# GPU, and an assertion stops such a tensor on its way to Python.
_NOT_ON_CUDA = (AtenName("pow", "Tensor_Tensor_out"), AtenName("isin", "Tensor_Tensor_out"))


class Implementation(NamedTuple):
    # None in a folder with no implementation, which can only show a watermark.
    served: dict[AtenName, Adapter | None]
    # Those that stay with PyTorch, and why.
    left: dict[AtenName, str]


def load_implementation(
    folder: OperatorFolder, overloads: list[AtenName], device: str
) -> Implementation:
    function = _load(folder) if folder.files else None
    found = Implementation(served={}, left={})
    for overload in overloads:
        try:
            found.served[overload] = Adapter(function, overload, folder) if function else None
        except SignatureError as error:
            found.left[overload] = str(error)
    if found.left and not found.served:
        overload, cause = next(iter(found.left.items()))
        problem = f"{folder.function} cannot serve {overload.op._schema}, as {cause}"
        raise KilnError(f"{_place(folder)}: {problem}; give it those arguments", "bad-operator")
    for overload in _NOT_ON_CUDA:
        if device == "cuda" and overload in found.served:
            del found.served[overload]
            found.left[overload] = "PyTorch cannot pass all its calls to Python on CUDA"
    return found


def _load(folder: OperatorFolder) -> Callable[..., Any]:
    file = folder.files[0]
    try:
        module = run_source(file.read_bytes(), str(file))
    except (Exception, SystemExit) as error:
        problem = f"{_place(folder)}:{failing_line(error, file)}: {error_summary(error)}"
        raise KilnError(problem, "bad-operator") from error
    function: Callable[..., Any] | None = getattr(module, folder.function, None)
    if not callable(function):
        others = [n for n in vars(module) if n.endswith("_kernel_impl") and n != folder.function]
        hint = f"it has {others[0]}, so move the file, or rename that" if others else "add it"
        problem = f"{_place(folder)} has no function {folder.function}; {hint}"
        raise KilnError(problem, "bad-operator")
    return function


def _place(folder: OperatorFolder) -> str:
    return f"{folder.path.name}/{folder.files[0].name}"
