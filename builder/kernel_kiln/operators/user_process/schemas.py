"""What an overload's schema says of a call."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

# A schema holds these defaults as numbers.
_ENUMS = {("ScalarType", 4): torch.int64, ("MemoryFormat", 0): torch.contiguous_format}


def named(op: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
    names = (argument.name for argument in op._schema.arguments)
    return {**dict(zip(names, arguments, strict=False)), **keywords}


def unnamed(op: Any, given: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    present = [argument for argument in op._schema.arguments if argument.name in given]
    keywords = {each.name: given[each.name] for each in present if each.kwarg_only}
    return [given[each.name] for each in present if not each.kwarg_only], keywords


def default_of(argument: Any) -> Any:
    value = argument.default_value
    kind = str(argument.real_type).removeprefix("Optional[").removesuffix("]")
    return _ENUMS.get((kind, value), value) if isinstance(value, int) else value


def written(op: Any) -> list[str]:
    return [a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write]


def destinations(op: Any) -> list[str]:
    """The `out` arguments, whose old contents do not matter."""
    return [argument.name for argument in op._schema.arguments if argument.is_out]


def returns_what_it_writes(op: Any) -> bool:
    returns = op._schema.returns
    return bool(written(op)) and all(r.alias_info and r.alias_info.is_write for r in returns)


def written_result(op: Any, given: Mapping[str, Any]) -> Any:
    """What such an overload returns."""
    values = [given[name] for name in destinations(op) or written(op)]
    values = values[: len(op._schema.returns)]
    if len(values) == 1:
        return values[0]
    return tuple(values) if values else None


def is_number_for_tensor(argument: Any, value: Any) -> bool:
    is_number = isinstance(value, int | float | complex)
    return is_number and str(argument.type) in ("Tensor", "Optional[Tensor]")
