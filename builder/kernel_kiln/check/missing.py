"""Find, from the sources alone, what a backend declares or registers and does not define."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain

from kernel_kiln.check.backend_sources import BackendSources
from kernel_kiln.check.lookup import LIBRARY_SCOPES, Lookup
from kernel_kiln.check.op_schemas import schema_problems
from kernel_kiln.check.reachability import Reachability
from kernel_kiln.check.signatures import UNKNOWN_SCOPE, Function, SimilarNames, by_name, differences
from kernel_kiln.check.unlisted import unlisted_definitions
from kernel_kiln.check.wording import definitions_found
from kernel_kiln.project.model import Project
from kernel_kiln.util import Diagnostic

_EXTERNAL_SCOPES = {*LIBRARY_SCOPES, UNKNOWN_SCOPE}


class SourceCheck:
    """One backend's problems. Only what is certain is an error: a build decides the rest."""

    def __init__(self, project: Project, backend: str) -> None:
        self._project, self._backend = project, backend
        self.sources = sources = BackendSources(project, backend)
        self._lookup = Lookup(sources)
        declared: dict[tuple[object, ...], Function] = {}
        variables = {name for path in sources.binding for name in sources.parsed(path).variables}
        variables.discard("")
        for path, in_doubt in sources.binding.items():
            for function in sources.parsed(path).declarations:
                # `Table table(rows * columns);` is a variable.
                if not any(re.split(r"\W", each)[0] in variables for each in function.parameters):
                    function = function._replace(in_doubt=function.in_doubt or in_doubt)
                    declared.setdefault(function.identity, function)
        self.declared = by_name(declared.values())
        certain = [path for path, in_doubt in sources.binding.items() if not in_doubt]
        self._uses = by_name(use for path in certain for use in sources.parsed(path).uses)
        # Reading `problems` fills these: the names that only a build can decide on, and the
        # declarations that have no definition in the sources.
        self.undecided: set[str] = set()
        self.absent: dict[str, list[Function]] = {}

    def may_define(self, wanted: Function, found: Function) -> bool:
        if self.sources.hides_scopes:
            found = found._replace(scope=(UNKNOWN_SCOPE,))
        return not differences(wanted, found, self.sources.opaque_words)

    @cached_property
    def problems(self) -> list[Diagnostic]:
        of_schemas = schema_problems(self._project, self._backend, self.sources, self._lookup)
        return [*self._undefined(), *self._undeclared(), *of_schemas]

    def schema_details(self, function: str) -> list[str]:
        return [f"schema:   {schema}" for schema in self._schemas_by_function.get(function, ())]

    @cached_property
    def _schemas_by_function(self) -> dict[str, dict[str, None]]:
        schemas = {each.op: each.schema for each in self.sources.registrations if each.schema}
        found: dict[str, dict[str, None]] = defaultdict(dict)
        for each in self.sources.registrations:
            if each.function and each.op in schemas:
                found[each.function.name][schemas[each.op]] = None
        # A function that only a wrapper calls gets the schema of the wrapper's op.
        for name, uses in self._uses.items():
            if name not in found:
                for use in uses:
                    found[name].update(found.get(use.caller.name, {}))
        return found

    @cached_property
    def definitions(self) -> dict[str, list[Function]]:
        registered = [each.function.name for each in self.sources.registrations if each.function]
        return by_name(self._definitions_beside([*self.declared, *registered]))

    def _definitions_beside(self, names: Iterable[str]) -> Iterator[Function]:
        """All the definitions in the files that mention one of these names."""
        for path in self.sources.mentioning(names):
            # The binding sees what is static in its own files, and a macro may undo `static`.
            is_visible = path in self.sources.binding or "static" in self.sources.macros
            for function in self.sources.parsed(path).definitions:
                # The compiler may emit an inline function.
                if is_visible or "inline" in function.signature:
                    function = function._replace(is_internal=False)
                if self.sources.hides_scopes:
                    function = function._replace(scope=(UNKNOWN_SCOPE,))
                yield function

    def _find_absent(self) -> None:
        for name, declarations in self.declared.items():
            definitions, by_scope = self.definitions.get(name, []), defaultdict(list)
            for function in definitions:
                by_scope[function.scope].append(function)
            for wanted in declarations:
                # Its own namespace first, so that many namespaces with one name cost no more.
                candidates = chain(by_scope[wanted.scope], definitions)
                if any(f.in_doubt or self.may_define(wanted, f) for f in candidates):
                    continue
                if wanted.is_template or wanted.in_doubt or {*wanted.scope} & _EXTERNAL_SCOPES:
                    self.undecided.update({name} & self._uses.keys())
                else:
                    self.absent.setdefault(name, []).append(wanted)

    def _undefined(self) -> Iterator[Diagnostic]:
        self._find_absent()
        if not self.absent:
            return
        possibly_defined = self.sources.possibly_defined(self.absent)
        self.undecided |= possibly_defined
        similar = self._similar_definitions()
        unlisted = unlisted_definitions(self._project, self.absent.keys() & self._uses.keys())
        reachability = Reachability(self.sources, self._lookup, self._uses, self.declared)
        for name, absent in self.absent.items():
            if name in possibly_defined:
                continue
            details = []
            for wanted in absent:
                details.append(f"expected: {wanted}")
                if name in unlisted:
                    details.append(unlisted[name])
                elif near := similar.nearest(wanted):
                    reasons = differences(wanted, near, self.sources.opaque_words)
                    details.append(f"nearest:  {near}: {'; '.join(reasons)}")
            details += self.schema_details(name)
            expected = len(self.declared[name])
            text = definitions_found(expected - len(absent), expected)
            text += "" if name in self._uses else ", and the binding does not use it"
            problem = Diagnostic("missing-definition", text, subject=name, details=details)
            is_needed = reachability.needs_one_of(absent) and not self.sources.is_partial
            yield problem if is_needed else problem.as_warning()

    def _similar_definitions(self) -> SimilarNames:
        """Those that may be misspelt. A definition of some other declaration is not."""
        absent = SimilarNames(functions[0] for functions in self.absent.values())
        words = [word for word in self.sources.all_words() if absent.nearest(Function(word))]
        found = self._definitions_beside(words)
        return SimilarNames(
            f for f in found if f.name in self.absent or f.name not in self.declared
        )

    def _undeclared(self) -> Iterator[Diagnostic]:
        places = {}
        for each in self.sources.registrations:
            use = each.function
            if not use or any(use.qualifier) or each.in_doubt or not each.by_address:
                continue
            if use.name in self.declared or use.name in self.definitions:
                continue
            if self._lookup.is_imported(use) or self._lookup.may_be_external(use):
                continue
            # Outside the binding, a declaration may be of some library's function.
            if not any({*f.scope} & _EXTERNAL_SCOPES for f in self._lookup.same_named(use)):
                places[use.name] = each.place
        for name in sorted(places.keys() - self.sources.possibly_defined(places)):
            text = (
                f"{definitions_found(0, 1)}: {places[name]} registers it, and nothing declares it"
            )
            details = self.schema_details(name)
            yield Diagnostic("undeclared-function", text, subject=name, details=details)
