"""Make an include folder that stands in for Torch's umbrella headers, for one source.

Its text is cut from the installed Torch's own headers, so it declares a subset of what they do.
A part that is wrongly left out is a compile error, and the source then gets the real headers.
What could go wrong without an error is ruled out here, or in `same_meaning`.
"""

import re
from pathlib import Path

from kernel_kiln.compile.launcher.trim import binding, parts
from kernel_kiln.compile.launcher.trim.factories import light_make_variable
from kernel_kiln.cxx.includes import SourceText

_API = "torch/csrc/api/include/torch"
_FACTORIES = "torch/csrc/autograd/generated/variable_factories.h"
_VARIABLE = "torch/csrc/autograd/variable.h"
_INLINE_FUNCTION = re.compile(r"^inline [^\n(]* (\w+)\(.*?^}\n", re.MULTILINE | re.DOTALL)
# After any of these, a name could mean something in `torch::` without saying so.
_HIDES_TORCH_NAMES = re.compile(
    r"""\bnamespace \s+ (\w+\s*=\s*)? (::\s*)? torch\b   # Opened, used or given another name,
        (?! \s*::\s*indexing\s*; )                       # but not only to reach at::indexing.
      | \btorch\b (?!\s*::)                              # Alone, as in a macro's argument.
    """,
    re.VERBOSE,
)
_NAME_BUT_NO_MEMBER = r"(?<![\w.])(?<!->)([A-Za-z_]\w*)"


class UntrimmableError(Exception):
    """The source needs the real headers. The message says why."""


class Shims:
    """The text of each stand-in header, by its name."""

    def __init__(self, text: SourceText, include: Path, *, is_extension: bool = False) -> None:
        self.files: dict[str, str] = {}
        # The installed headers that the text was cut from.
        self.cut_from = [str(include / "ATen/ATen.h"), str(include / _API / "all.h")]
        self._code, self._include = text.code, include
        if _HIDES_TORCH_NAMES.search(self._code):
            raise UntrimmableError("it opens or renames namespace torch")
        if other := next(filter(parts.UNSUPPORTED.fullmatch, text.foreign), None):
            raise UntrimmableError(f"it includes {other}")
        self._functions = self._installed("ATen/Functions.h")
        self._known_ops = set(re.findall(r"#include <ATen/ops/(\w+)\.h>", self._functions))
        self._in_torch = set(re.findall(r"\btorch\s*::\s*(\w*)", self._code))
        self._is_extension = is_extension
        if is_extension and self._in_torch & parts.USUAL_FACTORIES:
            self._in_torch |= parts.USUAL_FACTORIES
        self._cut_aten()
        self._cut_torch()
        self._cut_python(text)
        others = (header for header in text.foreign if header not in parts.UMBRELLAS)
        if all(map(parts.SELF_CONTAINED.fullmatch, others)):
            for header in parts.LEND_CONTEXT:
                self.files[header] = _without(self._installed(header), r"ATen/Context\.h")
            # It takes seconds, and is often included by a source that registers nothing.
            if "torch/library.h" in set(text.foreign) - set(self._mentioned(parts.TORCH_PARTS)):
                self.files["torch/library.h"] = _header()

    def _cut_aten(self) -> None:
        # Any call that is not a method's could be an op's, by argument-dependent lookup.
        called = set(re.findall(rf"{_NAME_BUT_NO_MEMBER}\s*[(<]", self._code))
        called |= self._in_torch | set(re.findall(r"\b(?:at|native)\s*::\s*(\w+)", self._code))
        if self._is_extension:
            called |= parts.USUAL_OPS
        # There, any name can clash with an op's.
        if re.search(r"\bnamespace\s+(::\s*)?at\b", self._code):
            called |= set(re.findall(r"(?<![\w.])[A-Za-z_]\w*", self._code))
        if "torch/utils.h" in self._mentioned(parts.TORCH_PARTS):
            called.add("equal")
        # Functions.h ends with overloads of its own, such as `std(x, 0)`, where 0 is a dimension.
        extras = self._functions[self._functions.rindex("namespace at {") :].partition("\n#else")[0]
        self._extra_names = set(re.findall(r"^inline .* (\w+)\(", extras, re.MULTILINE))
        if called & self._extra_names:
            called |= self._extra_names
        else:
            extras = ""
        ops = sorted({op for name in called for op in self._ops_of(name)} | {"empty_like"})
        aten = [*parts.ALWAYS, *self._mentioned(parts.ATEN_PARTS), *map(self._cut_op, ops)]
        if re.search(r"\bnative\b", self._code):
            natives = (f"ATen/ops/{op}_native.h" for op in ops)
            aten += [header for header in natives if (self._include / header).is_file()]
        self.files["ATen/ATen.h"] = _header(*aten, "ATen/TensorOperators.h") + extras
        operators = self._installed("ATen/TensorOperators.h")
        self.files["ATen/TensorOperators.h"] = operators.replace("<ATen/ops/", "<kiln/ops/")
        self._cut_device_of()

    def _cut_op(self, op: str) -> str:
        real = self._installed(f"ATen/ops/{op}.h")
        # Lists of tensors convert through classes that only the heavy headers complete.
        has_lists = re.search(r"ListRef|List<", real)
        self.files[f"kiln/ops/{op}.h"] = real if has_lists else _without(real, parts.HEAVY_IN_OPS)
        # Whoever includes the op's header by name still gets all that it brings.
        heavy = re.findall(rf"#include <({parts.HEAVY_IN_OPS})>", real)
        self.files[f"ATen/ops/{op}.h"] = _header(*heavy, f"kiln/ops/{op}.h")
        return f"kiln/ops/{op}.h"

    def _cut_device_of(self) -> None:
        """The overload for lists brings IValue with it, which takes seconds to parse."""
        real = self._installed("ATen/DeviceGuard.h")
        found = (function[0] for function in _INLINE_FUNCTION.finditer(real))
        for_lists = next((function for function in found if "ListRef" in function), "")
        light = _without(real.replace(for_lists, ""), r"ATen/core/IListRef\.h")
        self.files["kiln/device_of.h"] = light
        rest = _header("kiln/device_of.h", "ATen/core/IListRef.h")
        self.files["ATen/DeviceGuard.h"] = f"{rest}namespace at {{\n{for_lists}}}\n"

    def _cut_torch(self) -> None:
        real = self._installed(_FACTORIES)
        factories = self._in_torch & set(re.findall(r"^inline .* (\w+)\(", real, re.MULTILINE))
        for name in sorted(self._in_torch - factories - self._extra_names):
            if not parts.TORCH_NAMES.fullmatch(name) and not self._ops_of(name):
                raise UntrimmableError(f"it uses torch::{name}")
        in_all = self._mentioned(parts.TORCH_PARTS)
        # Each umbrella offers no more than its real one does.
        in_types = [header for header in in_all if header == "torch/library.h"]
        # torch::zeros is not at::zeros: it honours requires_grad.
        if factories & {"tensor", "from_blob"}:
            in_types.append(_FACTORIES)
        elif factories:
            kept = _INLINE_FUNCTION.sub(lambda f: f[0] if f[1] in factories else "", real)
            self._cut_factories(_without(kept, r"ATen/ops/.*|.*TensorDataContainer\.h"))
            in_types += ["ATen/core/LegacyTypeDispatch.h", "kiln/factories.h"]
        enums = re.findall(r"TORCH_ENUM_DECLARE\((\w+)\)", self._installed(f"{_API}/enum.h"))
        if self._in_torch & {f"k{name}" for name in enums}:
            in_all.append("torch/enum.h")
        types = _without(self._installed(f"{_API}/types.h"), r"torch/.*")
        self.files["torch/types.h"] = types + _header(*in_types)
        self.files[f"{_API}/types.h"] = _header("torch/types.h")
        self.files["torch/all.h"] = _header("torch/types.h", "torch/version.h", *in_all)
        in_script = [header for header in in_all if header == "c10/util/Logging.h"]
        self.files["torch/script.h"] = _header("torch/types.h", *in_script)

    def _cut_factories(self, factories: str) -> None:
        variable = self._installed(_VARIABLE)
        if self._is_extension and (light := light_make_variable(variable)):
            self.files["kiln/make_variable.h"] = light
            factories = factories.replace(_VARIABLE, "kiln/make_variable.h")
            factories = factories.replace(" autograd::make_var", " kiln_autograd::make_var")
        else:
            self.files[_VARIABLE] = _without(variable, r"ATen/NamedTensorUtils\.h")
        self.files["kiln/factories.h"] = factories

    def _cut_python(self, text: SourceText) -> None:
        # With this macro, torch/torch.h includes torch/extension.h.
        in_torch_h = "torch/torch.h" in text.foreign and "_INCLUDE_EXTENSION_H" in self._code
        if not (in_torch_h or any(header in text.foreign for header in parts.PYTHON_UMBRELLAS)):
            return
        self._python = python = binding.python_headers(text)
        for header in python:
            self._installed(header)
        if binding.CASTERS in python and (
            lost := binding.lost_conversion(self._include, self._include / _API / "..")
        ):
            raise UntrimmableError(f"its binding may need {lost}")
        self.files["torch/python.h"] = _header(*python, "torch/types.h")
        self.files["torch/extension.h"] = _header(*python, "torch/all.h")

    def first_headers(self, umbrella: str) -> list[str]:
        """The installed headers that it starts with, whichever ops the source uses."""
        python = self._python if umbrella in parts.PYTHON_UMBRELLAS else []
        return [*python, *parts.ALWAYS]

    def _ops_of(self, function: str) -> set[str]:
        """The ops whose headers could declare it."""
        base = re.sub(r"(_symint)?(_outf?)?$", "", function, count=1)
        return {function, base, base.removesuffix("_"), base.strip("_")} & self._known_ops

    def _mentioned(self, table: dict[str, str]) -> list[str]:
        return [header for header, mention in table.items() if re.search(mention, self._code)]

    def _installed(self, header: str) -> str:
        self.cut_from.append(str(self._include / header))
        try:
            return (self._include / header).read_text()
        except OSError:
            raise UntrimmableError(f"this Torch has no {header}") from None


def _without(text: str, pattern: str) -> str:
    return re.sub(rf"(?m)^#include <(?:{pattern})>.*$", "", text)


def _header(*includes: str) -> str:
    return "#pragma once\n" + "".join(f"#include <{header}>\n" for header in includes)
