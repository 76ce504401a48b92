"""Find, from the sources alone, what a backend declares or registers and does not define.

Only what is certain is an error. A build decides the rest, from the symbols.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import TypeVar

from kernel_kiln.check.parsing import Registration, Use
from kernel_kiln.check.problems import Problem, counted, located
from kernel_kiln.check.signatures import (
    Function,
    Neighbours,
    differences,
    parameter_differences,
    split_list,
)
from kernel_kiln.check.sources import Sources
from kernel_kiln.project.model import Project

_T = TypeVar("_T", Function, Use)
_LIBRARY_SCOPES = ("at", "c10", "std", "torch", "?")
_DEVICES = re.compile(r"CPU|CUDA|HIP|MPS|XPU|Meta")
_BOXED = re.compile(r"StableIValue|OperatorHandle|DispatchKeySet|\.\.\.")


class Ops:
    def __init__(self, project: Project, backend: str) -> None:
        self._backend = backend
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

    @cached_property
    def problems(self) -> list[Problem]:
        return [*self._undefined(), *self._undeclared(), *self._schema_problems()]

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
                found[name] = found.get(name, {}) | found.get(use.caller, {})
        return {name: list(texts) for name, texts in found.items()}

    @cached_property
    def _definitions(self) -> dict[str, list[Function]]:
        registered = [each.function.name for each in self._registrations if each.function]
        paths = self._sources.mentioning([*self.declared, *registered])
        return _by_name(self._definitions_in(paths))

    def _definitions_in(self, paths: Iterable[str]) -> Iterator[Function]:
        for path in paths:
            for function in self._sources.parsed(path).definitions:
                # The binding sees what is static in its own files, and inline may be emitted.
                is_seen = path in self._sources.binding or "inline" in function.signature
                yield replace(function, is_internal=False) if is_seen else function

    def _undefined(self) -> Iterator[Problem]:
        macros = self._sources.macros
        missing = {}
        for name, declarations in self.declared.items():
            definitions = self._definitions.get(name, [])
            if absent := [
                wanted
                for wanted in declarations
                if not (wanted.is_template or wanted.in_doubt)
                and not set(wanted.scope).intersection(_LIBRARY_SCOPES)
                and all(not f.in_doubt and differences(wanted, f, macros) for f in definitions)
            ]:
                missing[name] = absent
        if not missing:
            return
        unfollowed = self._sources.unfollowed(missing)
        neighbours = self._spare_definitions(missing)
        for name in (name for name in missing if name not in unfollowed):
            absent, expected = missing[name], len(self.declared[name])
            details = []
            for wanted in absent:
                details.append(f"expected: {located(wanted)}")
                if near := neighbours.nearest(wanted):
                    how = "; ".join(differences(wanted, near, macros))
                    details.append(f"nearest:  {located(near)}: {how}")
            is_used = any(self._is_used(f, absent) for f in absent) and not self._sources.is_partial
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

    def _is_used(self, wanted: Function, absent: list[Function]) -> bool:
        """Whether some use can mean only functions that are absent."""
        rivals = [*self.declared[wanted.name], *self._definitions.get(wanted.name, ())]
        rivals = [f for f in rivals if f.place.rpartition(":")[0] in self._sources.binding]
        return any(
            _can_mean(use, wanted)
            and (not use.may_vanish or use.caller in self._uses)
            and not any(_can_mean(use, f) for f in rivals if f not in absent)
            for use in self._uses.get(wanted.name, ())
        )

    def _undeclared(self) -> Iterator[Problem]:
        known = {*self.declared, *self._definitions}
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

    def _schema_problems(self) -> Iterator[Problem]:
        device = self._backend.upper()
        implemented: dict[str | None, list[Registration]] = {}
        for each in self._registrations:
            if each.implements and (device in each.key or not _DEVICES.search(each.key)):
                implemented.setdefault(each.op, []).append(each)
        is_followed = None not in implemented and not self._sources.registers_unseen
        for each in (each for each in self._registrations if each.schema and not each.in_doubt):
            assert each.op and each.schema
            details = [f"schema:   {each.schema} ({each.place})"]
            if each.op not in implemented and is_followed:
                yield Problem(each.op, f"has no implementation for {self._backend}", False, details)
            for function in self._sole_functions(implemented.get(each.op, [])):
                arguments = _argument_count(each.schema)
                if arguments != len(function.parameters):
                    text = f"its schema has {arguments} arguments, and its function "
                    text += f"{len(function.parameters)}"
                    yield Problem(each.op, text, True, [*details, f"function: {located(function)}"])

    def _sole_functions(self, registrations: list[Registration]) -> Iterator[Function]:
        for each in registrations:
            name = each.function.name if each.function and not each.in_doubt else ""
            found = self.declared.get(name) or self._definitions.get(name, [])
            if len(found) == 1 and not (found[0].in_doubt or found[0].is_template):
                words = re.findall(r"\w+", found[0].signature)
                has_macros = any(word in self._sources.macros for word in words)
                assert each.function
                if not (has_macros or _BOXED.search(found[0].signature)):
                    yield from (f for f in found if _can_mean(each.function, f))


def _by_name(items: Iterable[_T]) -> dict[str, list[_T]]:
    found: dict[str, list[_T]] = {}
    for item in items:
        found.setdefault(item.name, []).append(item)
    return found


def _can_mean(use: Use, function: Function) -> bool:
    if use.qualifier and function.scope[-len(use.qualifier) :] != use.qualifier:
        return False
    if use.cast is not None:
        return not parameter_differences(use.cast, function.parameters)
    return use.arguments is None or function.required <= use.arguments <= len(function.parameters)


def _argument_count(schema: str) -> int:
    listed = schema.partition("(")[2].rpartition("->")[0].rstrip().removesuffix(")")
    return sum(argument != "*" for argument in split_list(listed))
