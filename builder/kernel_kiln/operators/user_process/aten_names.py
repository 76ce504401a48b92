"""ATen's operators and overloads, and the folders that are named for them."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import torch

from kernel_kiln.project.validators import closest
from kernel_kiln.util import KilnError

# BackendBench's first layout joined these to the operator with one underscore.
_OLD_SUFFIXES = {"out": "{}.out", "scalar": "{}.Scalar", "inplace": "{}_"}
_PREFIX = re.compile(r"^(aten::|(torch\.ops\.)?aten\.)")


class AtenName(NamedTuple):
    """An operator, such as `add`, or one of its overloads, such as `add.Tensor`."""

    operator: str
    # None stands for all of them.
    overload: str | None = None

    def __str__(self) -> str:
        return f"{self.operator}.{self.overload}" if self.overload else self.operator

    @property
    def folder(self) -> str:
        return f"{self.operator}__{self.overload}" if self.overload else self.operator

    @property
    def op(self) -> Any:
        return getattr(getattr(torch.ops.aten, self.operator), self.overload or "default")

    def overloads(self) -> list["AtenName"]:
        """Those that go through the dispatcher. The others exist in TorchScript only."""
        return [each for each in _dispatched().get(self.operator, []) if self.covers(each)]

    def covers(self, other: "AtenName") -> bool:
        return self.operator == other.operator and self.overload in (None, other.overload)


def name_of(qualified: str) -> AtenName:
    """From the dispatcher's spelling, `aten::add.Tensor` or `aten::relu`."""
    operator, _, overload = qualified.removeprefix("aten::").partition(".")
    return AtenName(operator, overload or "default")


@cache
def by_folder() -> Mapping[str, AtenName]:
    """Operators' names hold underscores too, so a folder's name is looked up, and never split."""
    schemas = (s for s in torch._C._jit_get_all_schemas() if s.name.startswith("aten::"))
    overloads = {name_of(f"{schema.name}.{schema.overload_name}") for schema in schemas}
    return {name.folder: name for each in overloads for name in (each, AtenName(each.operator))}


def read_name(text: str) -> AtenName:
    """Parse the name of an operator, an overload or a folder. Raise if it cannot be served."""
    bare = _PREFIX.sub("", text)
    stem, _, suffix = bare.rpartition("_")
    spellings = (bare, _OLD_SUFFIXES.get(suffix, "").format(stem))
    for spelling in spellings:
        if name := by_folder().get(spelling.replace(".", "__")):
            if not name.overloads():
                raise _unknown(text, f"exists only in TorchScript{_its_overloads(name)}")
            return name
    operator = by_folder().get(bare.replace(".", "__").rpartition("__")[0])
    if operator and not operator.overload and operator.overloads():
        raise _unknown(text, f"names no overload{_its_overloads(operator)}")
    meant = bare.rpartition(".")[2] if bare.startswith("torch.") else bare
    hint = f" (did you mean {close}?)" if (close := closest(meant, _dispatched())) else ""
    raise _unknown(text, f"names no ATen operator{hint}")


def operator_count() -> int:
    return len(_dispatched())


def _unknown(text: str, problem: str) -> KilnError:
    return KilnError(f"{text!r} {problem}", "unknown-operator")


def _its_overloads(name: AtenName) -> str:
    others = ", ".join(str(each.overload) for each in AtenName(name.operator).overloads())
    return f" ({name.operator} has {others})" if others else ""


@cache
def _dispatched() -> Mapping[str, list[AtenName]]:
    overloads = defaultdict(list)
    for qualified in sorted(torch._C._dispatch_get_all_op_names()):
        if qualified.startswith("aten::"):
            name = name_of(qualified)
            overloads[name.operator].append(name)
    return dict(overloads)
