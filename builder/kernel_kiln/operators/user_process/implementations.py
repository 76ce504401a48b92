"""Load a folder's function, and call it with whichever of an overload's arguments it takes."""

import inspect
from collections.abc import Callable, Mapping
from inspect import Parameter
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from kernel_kiln.operators.user_process import schemas
from kernel_kiln.operators.user_process.aten_names import AtenName
from kernel_kiln.operators.user_process.layout import OperatorFolder
from kernel_kiln.util import KilnError
from kernel_kiln.verify.user_process.user_code import error_summary, failing_line, run_source

_POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_STARRED = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
# PyTorch's kernels for `2 ** x` and `isin(2, x)` call these with the number as a tensor on the
# GPU, and an assertion stops such a tensor on its way to Python.
_NOT_ON_CUDA = (AtenName("pow", "Tensor_Tensor_out"), AtenName("isin", "Tensor_Tensor_out"))


class SignatureError(KilnError):
    """The function can take no call of that overload."""


class MissingArgumentError(KilnError):
    """The function lacks a parameter that this call needs, though other calls may not."""


class Adapter:
    """A user's function, fitted to one overload. Making one may raise a SignatureError."""

    def __init__(
        self, function: Callable[..., Any], overload: AtenName, folder: OperatorFolder
    ) -> None:
        self._function, self._overload, self._folder = function, overload, folder
        self._op = op = overload.op
        self._arguments = {argument.name: argument for argument in op._schema.arguments}
        self._returns_written = schemas.returns_what_it_writes(op)
        parameters = _parameters(function)
        kinds = {parameter.kind for parameter in parameters}
        # Each argument of the schema goes by the first of these ways that the function allows.
        positional = [name for name, each in self._arguments.items() if not each.kwarg_only]
        slots = [parameter for parameter in parameters if parameter.kind in _POSITIONAL]
        taken = self._taken_by_position(positional, slots)
        self._by_position, rest = positional[: len(taken)], positional[len(taken) :]
        has_args = Parameter.VAR_POSITIONAL in kinds and len(taken) == len(slots)
        self._by_args = rest if has_args else []
        free = {p.name for p in parameters if p.kind in _NAMED and p not in taken}
        left = [name for name in self._arguments if name not in self._by_position + self._by_args]
        self._by_name = [name for name in left if name in free]
        left = [name for name in left if name not in free]
        # The result is copied to an `out` that the function does not name. A function for a whole
        # operator may well ignore one in its **kwargs, so only an overload's own gets it there.
        has_kwargs = Parameter.VAR_KEYWORD in kinds
        takes_out = has_kwargs and folder.name.overload is not None
        self._copied = [name for name in schemas.destinations(op) if name in left and not takes_out]
        left = [name for name in left if name not in self._copied]
        self._by_kwargs = [name for name in left if has_kwargs and self._arguments[name].kwarg_only]
        self._lacking = [name for name in left if name not in self._by_kwargs]
        self._require_fit([p for p in parameters if p not in taken and p.name not in self._by_name])

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        given = schemas.named(self._op, arguments, keywords)
        for name in self._lacking:
            if name in given and not self._is_default(name, given):
                shown = "<a tensor>" if isinstance(given[name], Tensor) else repr(given[name])
                call = f"{self._overload} was called with {name}={shown}"
                hint = f"{self._folder.function} does not take; add it in {self._folder.files[0]}"
                raise MissingArgumentError(f"{call}, which {hint}", "bad-operator")
        result = self._function(
            *(self._value(name, given) for name in self._by_position),
            *(given[name] for name in self._by_args if name in given),
            **{name: self._value(name, given) for name in self._by_name},
            **{name: given[name] for name in self._by_kwargs if name in given},
        )
        if self._copied:
            self._copy_out(result, [given[name] for name in self._copied])
        if self._returns_written:
            return schemas.written_result(self._op, given)
        return self._checked(result)

    def _taken_by_position(self, positional: list[str], slots: list[Parameter]) -> list[Parameter]:
        """Up to one that is named for another argument: `sum(x, dtype)` must not be given `dim`."""
        taken = []
        for name, slot in zip(positional, slots, strict=False):
            other = self._arguments.get(slot.name)
            if slot.name != name and other and (other.kwarg_only or other.has_default_value()):
                break
            taken.append(slot)
        return taken

    def _require_fit(self, unfilled: list[Parameter]) -> None:
        lacking = [name for name in self._lacking if not self._arguments[name].has_default_value()]
        if self._copied and self._copied != schemas.destinations(self._op):
            lacking += self._copied
        extra = [p.name for p in unfilled if p.default is p.empty and p.kind not in _STARRED]
        if lacking:
            raise SignatureError(f"it lacks {', '.join(lacking)}", "bad-operator")
        if extra:
            raise SignatureError(f"it has no default for {', '.join(extra)}", "bad-operator")

    def _value(self, name: str, given: Mapping[str, Any]) -> Any:
        """The dispatcher leaves out defaults, and the function's own defaults may differ."""
        return given[name] if name in given else schemas.default_of(self._arguments[name])

    def _is_default(self, name: str, given: Mapping[str, Any]) -> bool:
        """PyTorch's functions spell out some that the schema leaves as None."""
        value, defaults = given[name], [schemas.default_of(self._arguments[name])]
        if name == "pin_memory":
            defaults.append(False)
        if name == "device" and not any(isinstance(each, Tensor) for each in given.values()):
            defaults.append(torch.device("cpu"))
        return not isinstance(value, Tensor) and value in defaults

    def _copy_out(self, result: Any, destinations: list[Any]) -> None:
        sources, targets = tree_leaves(result), tree_leaves(destinations)
        if len(sources) != len(targets):
            raise self._wrong_result(f"{len(sources)} values")
        for source, target in zip(sources, targets, strict=True):
            if not isinstance(source, Tensor):
                raise self._wrong_result(f"a {type(source).__name__}")
            if not torch.can_cast(source.dtype, target.dtype):
                raise self._wrong_result(f"{source.dtype} for an output of {target.dtype}")
            target.resize_(source.shape).copy_(source)

    def _checked(self, result: Any) -> Any:
        """The dispatcher would take None for a tensor, and name no folder in its errors."""
        returns = self._op._schema.returns
        if len(returns) == 1:
            kind = str(returns[0].type)
            is_missing = result is None and not kind.startswith("Optional")
            is_right = isinstance(result, Tensor) if kind == "Tensor" else not is_missing
        else:
            is_sequence = isinstance(result, tuple | list)
            is_right = not returns or (is_sequence and len(result) == len(returns))
        if not is_right:
            raise self._wrong_result("None" if result is None else f"a {type(result).__name__}")
        return tuple(result) if len(returns) > 1 else result

    def _wrong_result(self, what: str) -> KilnError:
        hint = f"fix {self._folder.files[0]}"
        if self._folder.name.overload is None:
            hint += f", or give that overload the folder {self._overload.folder}/"
        problem = f"{self._folder.function} returned {what}, but the schema is {self._op._schema}"
        return KilnError(f"{problem}; {hint}", "bad-operator")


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


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:
        # Compiled functions have no signature.
        return [Parameter(kind.name, kind) for kind in _STARRED]
