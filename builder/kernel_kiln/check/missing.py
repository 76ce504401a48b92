"""Find, from the sources alone, what a backend declares or registers and does not define.

Only what is certain is an error. A build decides the rest, from the symbols.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TypeVar

from kernel_kiln.check.bodies import Use
from kernel_kiln.check.lookup import LIBRARY_SCOPES, Lookup, accepts
from kernel_kiln.check.problems import Problem, counted, located
from kernel_kiln.check.python_impls import implemented_in_python
from kernel_kiln.check.schemas import schema_problems
from kernel_kiln.check.signatures import Function, Neighbours, differences
from kernel_kiln.check.sources import Sources
from kernel_kiln.check.unlisted import unlisted_definitions
from kernel_kiln.project.model import Project
from kernel_kiln.toolchain.torch import optional_torch

_T = TypeVar("_T", Function, Use)
_LIBRARY_SCOPES = {*LIBRARY_SCOPES, "?"}
# Parameters that Torch passes beside the schema's arguments, or in their place.
_BOXED = re.compile(r"StableIValue|uint64_t\s*\*|OperatorHandle|DispatchKeySet|\.\.\.")
# The macros whose blocks run when the library loads.
_ENTRY_POINT = re.compile(r"TORCH_LIBRARY|PYBIND11_MODULE|TVM_FFI_")
# A call with an argument from std, such as an iterator, finds these too.
_IN_STD = {"copy", "copy_n", "fill", "fill_n", "find", "max", "min", "reduce", "reverse", "rotate"}
_IN_STD |= {"accumulate", "count", "equal", "merge", "sort", "swap", "to_string", "transform"}


class Ops:
    def __init__(self, project: Project, backend: str) -> None:
        self._project, self._backend = project, backend
        self._sources = sources = Sources(project, backend)
        self._lookup = Lookup(sources)
        self._registrations = [
            registration._replace(
                in_doubt=registration.in_doubt or sources.binding.get(path, False)
            )
            for path in sources.registering
            for registration in sources.parsed(path).registrations
        ]
        declared: dict[tuple[object, ...], Function] = {}
        variables = {name for path in sources.binding for name in sources.parsed(path).variables}
        variables.discard("")
        for path, in_doubt in sources.binding.items():
            for function in sources.parsed(path).declarations:
                # `Table table(rows * columns);` is a variable.
                if any(re.split(r"\W", each)[0] in variables for each in function.parameters):
                    continue
                function = replace(function, in_doubt=function.in_doubt or in_doubt)
                declared.setdefault((function.qualified, function.parameters), function)
        self.declared = _by_name(declared.values())
        certain = [path for path, in_doubt in sources.binding.items() if not in_doubt]
        self._uses = _by_name(use for path in certain for use in sources.parsed(path).uses)
        # Once `problems` is read: the names with no definition in sight, and no verdict.
        self.undecided: set[str] = set()
        # And the declarations that have no definition in the sources.
        self.absent: dict[str, list[Function]] = {}

    @property
    def links_more(self) -> bool:
        return self._sources.links_more

    def may_define(self, wanted: Function, found: Function) -> bool:
        if self._sources.hides_scopes:
            found = replace(found, scope=("?",))
        return not differences(wanted, found, self._sources.opaque_words)

    @cached_property
    def problems(self) -> list[Problem]:
        of_schemas = schema_problems(
            self._registrations,
            self._backend,
            self._registered_functions,
            are_all_seen=not self._sources.registers_unseen,
            has_one_library=len(self._sources.libraries) <= 1,
            in_python=implemented_in_python(self._project),
        )
        return [*self._undefined(), *self._undeclared(), *of_schemas]

    def schemas(self, function: str) -> list[str]:
        return [f"schema:   {schema}" for schema in self._schemas_by_function.get(function, ())]

    @cached_property
    def _schemas_by_function(self) -> dict[str, list[str]]:
        schemas = {each.op: each.schema for each in self._registrations if each.schema}
        found: dict[str, dict[str, None]] = {}
        for each in self._registrations:
            if each.function and each.op in schemas:
                found.setdefault(each.function.name, {})[schemas[each.op]] = None
        # A function that only a wrapper calls has the schema of the op that the wrapper serves.
        for name, uses in self._uses.items():
            for use in uses if name not in found else ():
                found[name] = found.get(name, {}) | found.get(use.caller.name, {})
        return {name: list(texts) for name, texts in found.items()}

    @cached_property
    def definitions(self) -> dict[str, list[Function]]:
        registered = [each.function.name for each in self._registrations if each.function]
        paths = self._sources.mentioning([*self.declared, *registered])
        return _by_name(self._definitions_in(paths))

    def _definitions_in(self, paths: Iterable[str]) -> Iterator[Function]:
        for path in paths:
            for function in self._sources.parsed(path).definitions:
                # The binding sees what is static in its own files, and inline may be emitted.
                is_seen = path in self._sources.binding or "inline" in function.signature
                scope = ("?",) if self._sources.hides_scopes else function.scope
                is_internal = function.is_internal and not is_seen
                yield replace(function, scope=scope, is_internal=is_internal)

    def _undefined(self) -> Iterator[Problem]:
        missing = self.absent
        for name, declarations in self.declared.items():
            by_scope: dict[tuple[str, ...], list[Function]] = {}
            for function in (definitions := self.definitions.get(name, [])):
                by_scope.setdefault(function.scope, []).append(function)
            for wanted in declarations:
                # Its own namespace first, so that many namespaces with one name cost no more.
                candidates = chain(by_scope.get(wanted.scope, ()), definitions)
                if any(f.in_doubt or self.may_define(wanted, f) for f in candidates):
                    continue
                if wanted.is_template or wanted.in_doubt or {*wanted.scope} & _LIBRARY_SCOPES:
                    self.undecided.update({name} & self._uses.keys())
                else:
                    missing.setdefault(name, []).append(wanted)
        if not missing:
            return
        unfollowed = self._sources.unfollowed(missing)
        self.undecided |= unfollowed
        neighbours = self._spare_definitions(missing)
        unlisted = unlisted_definitions(self._project, missing.keys() & self._uses.keys())
        for name in (name for name in missing if name not in unfollowed):
            absent, expected = missing[name], len(self.declared[name])
            details = []
            for wanted in absent:
                details.append(f"expected: {located(wanted)}")
                if name in unlisted:
                    details.append(unlisted[name])
                elif near := neighbours.nearest(wanted):
                    how = "; ".join(differences(wanted, near, self._sources.opaque_words))
                    details.append(f"nearest:  {located(near)}: {how}")
            is_used = self._is_used(absent) and not self._sources.is_partial
            text = counted(expected - len(absent), expected)
            text += "" if name in self._uses else ", and the binding does not use it"
            yield Problem(name, text, is_used, [*details, *self.schemas(name)], expected)

    def _spare_definitions(self, missing: dict[str, list[Function]]) -> Neighbours:
        """Those that may be meant: a definition of some other declaration is not."""
        named = Neighbours(each[0] for each in missing.values())
        words = [w for w in self._sources.all_words() if named.nearest(Function(w, (), (), ""))]
        return Neighbours(
            function
            for function in self._definitions_in(self._sources.mentioning(words))
            if function.name in missing or function.name not in self.declared
        )

    def _is_used(self, absent: list[Function]) -> bool:
        """Whether some use that is sure to be compiled can mean only these functions."""
        places = {(function.qualified, function.parameters) for function in absent}
        for use in self._uses.get(absent[0].name, ()):
            meanings = self._meanings(use)
            are_absent = all((f.qualified, f.parameters) in places for f in meanings)
            if meanings and are_absent and self._is_compiled(use):
                return True
        return False

    def _meanings(self, use: Use) -> list[Function]:
        meanings = self._lookup.meanings(use)
        if meanings and use.arguments and not use.qualifier:
            # A call also looks in the namespaces of its arguments' types.
            if use.name in _IN_STD or _is_torch_op(use.name):
                return []
            return [f for f in self._lookup.namesakes(use) if self._may_accept(f, use)]
        return meanings

    def _may_accept(self, function: Function, use: Use) -> bool:
        return accepts(function, use) or self._has_macros(" ".join(function.parameters))

    def _is_compiled(self, use: Use) -> bool:
        """Whether a chain of uses leads to it from a function that the compiler must emit."""
        pending, seen = [use], {use.caller}
        while pending:
            use = pending.pop()
            if not self._sources.macros.keys().isdisjoint(use.macros):
                continue
            if self._is_always_emitted(use.caller):
                return True
            for outer in self._uses.get(use.caller.name, ()):
                if outer.caller in seen or (use.follows_branch and outer.has_constants):
                    continue
                meanings = {(f.qualified, f.parameters) for f in self._meanings(outer)}
                if meanings == {(use.caller.qualified, use.caller.parameters)}:
                    seen.add(outer.caller)
                    pending.append(outer)
        return False

    def _is_always_emitted(self, function: Function) -> bool:
        if _ENTRY_POINT.search(function.name):
            return True
        # A macro before the parameters may say `static`, `inline` or `template`.
        if function.is_internal or self._has_macros(function.signature.partition("(")[0]):
            return False
        if self._lookup.may_be_local_method(function):
            return False
        # An earlier declaration may say it too.
        earlier = self.declared.get(function.name, ())
        return not any(f.is_internal and f.scope == function.scope for f in earlier)

    def _has_macros(self, text: str) -> bool:
        words = re.findall(r"\w+", text)
        return any(w in self._sources.macros or (w.isupper() and len(w) > 2) for w in words)

    def _undeclared(self) -> Iterator[Problem]:
        unknown = {}
        for each in self._registrations:
            use = each.function
            if not use or any(use.qualifier) or each.in_doubt or not each.by_address:
                continue
            if use.name in self.declared or use.name in self.definitions:
                continue
            if self._lookup.is_imported(use) or self._lookup.may_be_foreign(use):
                continue
            # Outside the binding, a declaration may be of some library's function.
            if not any({*f.scope} & _LIBRARY_SCOPES for f in self._lookup.namesakes(use)):
                unknown[use.name] = each
        for name in sorted(unknown.keys() - self._sources.unfollowed(unknown)) if unknown else ():
            text = f"{counted(0, 1)}: {unknown[name].place} registers it, and nothing declares it"
            yield Problem(name, text, True, self.schemas(name), 1)

    def _registered_functions(self, use: Use) -> list[Function]:
        """All that it may mean, if each must have one parameter for each argument of a schema."""
        functions = self._lookup.meanings(use)
        for function in functions:
            words = set(re.findall(r"\w+", function.signature))
            if function.in_doubt or function.is_template or _BOXED.search(function.signature):
                return []
            if words & self._boxed_aliases or not words.isdisjoint(self._sources.macros):
                return []
            if any(parameter.isupper() for parameter in function.parameters):
                return []
        return functions

    @cached_property
    def _boxed_aliases(self) -> set[str]:
        return {name for name, target in self._sources.aliases if _BOXED.search(target)}


def _by_name(items: Iterable[_T]) -> dict[str, list[_T]]:
    found: dict[str, list[_T]] = {}
    for item in items:
        found.setdefault(item.name, []).append(item)
    return found


def _is_torch_op(name: str) -> bool:
    """A call with a tensor finds Torch's function of that name too."""
    torch = optional_torch()
    return torch is not None and (torch.include / f"ATen/ops/{name}.h").is_file()
