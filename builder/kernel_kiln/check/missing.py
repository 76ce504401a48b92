"""Find, from the sources alone, what a backend declares or registers and does not define.

Only what is certain is an error. A build decides the rest, from the symbols.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TypeVar

from kernel_kiln.check.parsing import Use
from kernel_kiln.check.problems import Problem, counted, located
from kernel_kiln.check.schemas import schema_problems
from kernel_kiln.check.signatures import (
    Function,
    Neighbours,
    differences,
    parameter_differences,
)
from kernel_kiln.check.sources import Sources
from kernel_kiln.check.unlisted import unlisted_definitions
from kernel_kiln.project.model import Project
from kernel_kiln.toolchain.torch import optional_torch

_T = TypeVar("_T", Function, Use)
_LIBRARY_SCOPES = {"at", "c10", "std", "torch", "?"}


class Ops:
    def __init__(self, project: Project, backend: str) -> None:
        self._project, self._backend = project, backend
        self._sources = sources = Sources(project, backend)
        self._registrations = [
            registration._replace(
                in_doubt=registration.in_doubt or sources.binding.get(path, False)
            )
            for path in sources.registering
            for registration in sources.parsed(path).registrations
        ]
        declared: dict[tuple[object, ...], Function] = {}
        for path, in_doubt in sources.binding.items():
            for function in sources.parsed(path).declarations:
                function = replace(function, in_doubt=function.in_doubt or in_doubt)
                declared.setdefault((function.qualified, function.parameters), function)
        self.declared = _by_name(declared.values())
        certain = [path for path, in_doubt in sources.binding.items() if not in_doubt]
        self._uses = _by_name(use for path in certain for use in sources.parsed(path).uses)
        # Once `problems` is read: the names with no definition in sight, and no verdict.
        self.undecided: set[str] = set()

    @cached_property
    def problems(self) -> list[Problem]:
        of_schemas = schema_problems(
            self._registrations,
            self._backend,
            self._sole_function,
            are_all_seen=not self._sources.registers_unseen,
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
        macros = self._sources.macros
        missing: dict[str, list[Function]] = {}
        for name, declarations in self.declared.items():
            by_scope: dict[tuple[str, ...], list[Function]] = {}
            for function in (definitions := self.definitions.get(name, [])):
                by_scope.setdefault(function.scope, []).append(function)
            for wanted in declarations:
                # Its own namespace first, so that many namespaces with one name cost no more.
                candidates = chain(by_scope.get(wanted.scope, ()), definitions)
                if any(f.in_doubt or not differences(wanted, f, macros) for f in candidates):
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
                    how = "; ".join(differences(wanted, near, macros))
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
        name, binding = absent[0].name, self._sources.binding
        rivals = {*self.declared[name], *self.definitions.get(name, ())} - {*absent}
        rivals = {f for f in rivals if f.place.rpartition(":")[0] in binding}
        return any(
            self._sources.macros.keys().isdisjoint(use.macros)
            and (not use.caller.is_internal or use.caller.name in self._uses)
            and any(_can_mean(use, f) and _is_in_sight(use, f) for f in absent)
            and not any(_can_mean(use, f) for f in rivals)
            and not (use.arguments and _is_torch_op(name))
            for use in self._uses.get(name, ())
        )

    def _undeclared(self) -> Iterator[Problem]:
        known = {*self.declared, *self.definitions}
        unknown = {
            each.function.name: each
            for each in self._registrations
            if each.function and not each.function.qualifier and not each.in_doubt
            if each.function.name not in known and each.by_address
        }
        if not unknown or self._sources.is_partial or self._sources.uses_namespaces:
            return
        for name in sorted(unknown.keys() - self._sources.unfollowed(unknown)):
            text = f"{counted(0, 1)}: {unknown[name].place} registers it, and nothing declares it"
            yield Problem(name, text, True, self.schemas(name), 1)

    def _sole_function(self, use: Use) -> Function | None:
        found = self.declared.get(use.name) or self.definitions.get(use.name, [])
        if len(found) != 1 or found[0].in_doubt or found[0].is_template or found[0].is_internal:
            return None
        has_macros = any(w in self._sources.macros for w in re.findall(r"\w+", found[0].signature))
        has_macros |= any(parameter.isupper() for parameter in found[0].parameters)
        return found[0] if _can_mean(use, found[0]) and not has_macros else None


def _by_name(items: Iterable[_T]) -> dict[str, list[_T]]:
    found: dict[str, list[_T]] = {}
    for item in items:
        found.setdefault(item.name, []).append(item)
    return found


def _can_mean(use: Use, function: Function) -> bool:
    if (
        use.qualifier
        and "?" not in function.scope
        and function.scope[-len(use.qualifier) :] != use.qualifier
    ):
        return False
    if use.cast is not None:
        return not parameter_differences(use.cast, function.parameters)
    return use.arguments is None or function.required <= use.arguments <= len(function.parameters)


def _is_in_sight(use: Use, function: Function) -> bool:
    return bool(use.qualifier) or use.caller.scope[: len(function.scope)] == function.scope


def _is_torch_op(name: str) -> bool:
    """A call with a tensor finds Torch's function of that name too."""
    torch = optional_torch()
    return torch is not None and (torch.root / f"include/ATen/ops/{name}.h").is_file()
