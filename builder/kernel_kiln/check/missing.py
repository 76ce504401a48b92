"""Find, from the sources alone, what a backend declares or registers and does not define."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

from kernel_kiln.check.backend_sources import BackendSources
from kernel_kiln.check.bodies import Use
from kernel_kiln.check.duplicates import duplicate_registrations
from kernel_kiln.check.lookup import LIBRARY_SCOPES, Lookup, accepts
from kernel_kiln.check.op_schemas import schema_problems
from kernel_kiln.check.signatures import UNKNOWN_SCOPE, Function, SimilarNames, by_name, differences
from kernel_kiln.check.wording import definitions_found, unlisted_definitions
from kernel_kiln.cxx.lexer import words_in
from kernel_kiln.project.model import Project
from kernel_kiln.toolchain.torch import optional_torch
from kernel_kiln.util import Diagnostic

_EXTERNAL_SCOPES = {*LIBRARY_SCOPES, UNKNOWN_SCOPE}
# The macros whose blocks run when the library loads.
_ENTRY_POINT = re.compile(r"TORCH_LIBRARY|PYBIND11_MODULE|BIND_(PREFIXED_)?OPS|TVM_FFI_")
# A call with an argument from std, such as an iterator, finds these too.
_IN_STD = {"copy", "copy_n", "fill", "fill_n", "find", "max", "min", "reduce", "reverse", "rotate"}
_IN_STD |= {"accumulate", "count", "equal", "merge", "sort", "swap", "to_string", "transform"}


class SourceCheck:
    """One backend's problems. Only what is certain is an error: a build decides the rest."""

    def __init__(self, project: Project, backend: str) -> None:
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
        of_schemas = schema_problems(self.sources, self._lookup)
        twice = duplicate_registrations(self.sources)
        return [*self._undefined(), *self._undeclared(), *of_schemas, *twice]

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
        if self.sources.has_other_code:
            # One that C++ defines with other parameters is still worth a word.
            possibly_defined |= {name for name in self.absent if not self.definitions.get(name)}
        self.undecided |= possibly_defined
        similar = self._similar_definitions()
        unlisted = unlisted_definitions(self.sources.project, self.absent.keys() & self._uses)
        calls = _CallGraph(self.sources, self._lookup, self._uses, self.declared)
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
            is_needed = calls.needs_one_of(absent) and not self.sources.is_partial
            yield problem if is_needed else problem.as_warning()

    def _similar_definitions(self) -> SimilarNames:
        """Those that may be misspelt. A definition of some other declaration is not."""
        absent = SimilarNames(functions[0] for functions in self.absent.values())
        words = [word for word in self.sources.all_words() if absent.nearest(Function(word))]
        found = self._definitions_beside(words)
        others = self.declared.keys() - self.absent.keys()
        return SimilarNames(function for function in found if function.name not in others)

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
            cause = f"{places[name]} registers it, and nothing declares it"
            text = f"{definitions_found(0, 1)}: {cause}"
            details = self.schema_details(name)
            yield Diagnostic("undeclared-function", text, subject=name, details=details)


@dataclass
class _CallGraph:
    """Whether code that the compiler emits is certain to call a function of the binding."""

    sources: BackendSources
    lookup: Lookup
    # The binding's uses and declarations, by the function's name.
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
