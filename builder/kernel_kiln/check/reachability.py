"""Whether a function is certain to be called by code that the compiler emits."""

import re
from dataclasses import dataclass

from kernel_kiln.check.backend_sources import BackendSources
from kernel_kiln.check.bodies import Use
from kernel_kiln.check.lookup import Lookup, accepts
from kernel_kiln.check.signatures import Function
from kernel_kiln.cxx.lexer import words_in
from kernel_kiln.toolchain.torch import optional_torch

# The macros whose blocks run when the library loads.
_ENTRY_POINT = re.compile(r"TORCH_LIBRARY|PYBIND11_MODULE|TVM_FFI_")
# A call with an argument from std, such as an iterator, finds these too.
_IN_STD = {"copy", "copy_n", "fill", "fill_n", "find", "max", "min", "reduce", "reverse", "rotate"}
_IN_STD |= {"accumulate", "count", "equal", "merge", "sort", "swap", "to_string", "transform"}


@dataclass
class Reachability:
    """The binding's call graph: its uses and its declarations, by the function's name."""

    sources: BackendSources
    lookup: Lookup
    uses: dict[str, list[Use]]
    declared: dict[str, list[Function]]

    def needs_one_of(self, overloads: list[Function]) -> bool:
        """Whether some use that is certain to be compiled can mean only these functions."""
        identities = {function.identity for function in overloads}
        for use in self.uses.get(overloads[0].name, ()):
            called = {function.identity for function in self._candidates(use)}
            if called and called <= identities and self._is_compiled(use):
                return True
        return False

    def _candidates(self, use: Use) -> list[Function]:
        candidates = self.lookup.candidates(use)
        if not candidates or not use.arguments or use.qualifier:
            return candidates
        # Argument-dependent lookup also searches the namespaces of the arguments' types.
        torch = optional_torch()
        if use.name in _IN_STD or (torch and (torch.include / f"ATen/ops/{use.name}.h").is_file()):
            return []
        functions = self.lookup.same_named(use)
        return [f for f in functions if accepts(f, use) or self._has_macros(*f.parameters)]

    def _is_compiled(self, use: Use) -> bool:
        """Whether a chain of uses leads to it from a function that the compiler must emit."""
        pending, seen = [use], {use.caller}
        while pending:
            use = pending.pop()
            if not self.sources.macros.keys().isdisjoint(use.enclosing_calls):
                continue
            if self._is_always_emitted(use.caller):
                return True
            for outer in self.uses.get(use.caller.name, ()):
                if outer.caller in seen or (use.follows_branch and outer.has_constants):
                    continue
                if {f.identity for f in self._candidates(outer)} == {use.caller.identity}:
                    seen.add(outer.caller)
                    pending.append(outer)
        return False

    def _is_always_emitted(self, function: Function) -> bool:
        if _ENTRY_POINT.search(function.name):
            return True
        # A macro before the parameters may say `static`, `inline` or `template`.
        if function.is_internal or self._has_macros(function.signature.partition("(")[0]):
            return False
        if self.lookup.may_be_local_method(function):
            return False
        # An earlier declaration may say it too.
        earlier = self.declared.get(function.name, ())
        return not any(f.is_internal and f.scope == function.scope for f in earlier)

    def _has_macros(self, *texts: str) -> bool:
        words = words_in(*texts)
        return any(w in self.sources.macros or (w.isupper() and len(w) > 2) for w in words)
