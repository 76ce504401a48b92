"""Decide from a linked library's symbols what is missing. The sources only add to the message."""

import importlib.util
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from kernel_kiln.binary.symbols import SharedLibrary, demangled
from kernel_kiln.check.signatures import Function, SimilarNames, by_name, differences, split_list
from kernel_kiln.check.wording import definitions_found, listing, unlisted_definitions
from kernel_kiln.project.model import Project
from kernel_kiln.util import Diagnostic, KilnError, plural

if TYPE_CHECKING:
    from kernel_kiln.check.missing import SourceCheck

# A demangled function that is no template or operator.
_SIGNATURE = re.compile(
    r"(?x) (?P<scope>(\w+::)*) (?P<name>\w+) (\[abi:\w+\])* \( (?P<parameters>.*) \) (\ const)?"
)
# Why a library's symbol is undefined, by the start of its demangled name.
_KNOWN_CAUSES = {
    r".*(THP[A-Z]|pybind11)": "it belongs to Torch's Python bindings, which kernels do not link; "
    "register ops with TORCH_LIBRARY",
    r"(.* )?(at|c10|torch)::": "this Torch does not export it; use a public function",
}


def has_parser() -> bool:
    return all(map(importlib.util.find_spec, ("tree_sitter", "tree_sitter_cpp")))


def undefined_error(
    project: Project,
    backend: str,
    library: SharedLibrary,
    symbols: list[str],
    unlinked: list[Diagnostic],
) -> KilnError:
    """`unlinked` names the libraries that have its other undefined symbols."""
    if not symbols:
        title = f"the library for {backend} uses libraries that build.toml does not link:"
        return KilnError(listing(title, unlinked), "undefined-symbol")
    check = _source_check(project, backend)
    missing, defined = by_name(map(_function, demangled(symbols))), _defined(library)
    declared, written = (check.declared, check.definitions) if check else ({}, {})
    candidates = [f for f in defined if f.name in missing or f.name not in declared]
    # The compiler drops what is static or inline and unused, so only the sources have those.
    for name in missing.keys() - by_name(defined).keys():
        candidates += written.get(name, [])
    similar, unlisted = SimilarNames(candidates), unlisted_definitions(project, missing)
    problems = []
    for name, absent in missing.items():
        declarations, details = declared.get(name, []), list[str]()
        for wanted in absent:
            details += _details(wanted, declarations, similar, unlisted.get(name))
        details += check.schema_details(name) if check else []
        expected = max(len(absent), len(declarations))
        text = definitions_found(expected - len(absent), expected)
        problems.append(Diagnostic("missing-definition", text, subject=name, details=details))
    if check:
        problems += [each for each in _warnings(check, defined) if each.subject not in missing]
    fix = f"define each, or add its source to a {backend} section of build.toml"
    title = f"the library for {backend} uses {plural(len(symbols), 'undefined symbol')}; {fix}:"
    text = listing(title, problems)
    if unlinked:
        text += "\n" + listing("It also uses libraries that build.toml does not link:", unlinked)
    return KilnError(text, "undefined-symbol")


def warnings(project: Project, backend: str, library: SharedLibrary) -> list[Diagnostic]:
    check = _source_check(project, backend)
    if not check or not check.problems:
        return []
    # What is still imported was found in some other library.
    imported = map(_function, demangled(library.unversioned_imports()))
    return list(_warnings(check, [*_defined(library), *imported]))


def _source_check(project: Project, backend: str) -> "SourceCheck | None":
    if not has_parser():
        return None
    from kernel_kiln.check.missing import SourceCheck

    return SourceCheck(project, backend)


def _warnings(check: "SourceCheck", functions: list[Function]) -> Iterator[Diagnostic]:
    """The problems that the sources suggest, less those that the symbols disprove."""
    defined = by_name(functions)
    for problem in check.problems:
        if problem.code in ("missing-definition", "undeclared-function"):
            found, absent = defined.get(problem.subject, []), check.absent.get(problem.subject, [])
            are_defined = all(any(check.may_define(w, f) for f in found) for w in absent)
            # A library that is linked may define it, and leaves no symbol here unless it is used.
            if are_defined or check.sources.links_libraries:
                continue
        yield problem.as_warning()


def _details(
    wanted: Function, declared: list[Function], similar: SimilarNames, unlisted: str | None
) -> Iterator[str]:
    place = next((each.place for each in declared if not differences(each, wanted)), "")
    yield f"expected: {wanted._replace(place=place)}"
    causes = [cause for start, cause in _KNOWN_CAUSES.items() if re.match(start, wanted.signature)]
    if causes:
        yield f"cause:    {causes[0]}"
    elif unlisted:
        yield unlisted
    elif wanted.is_template:
        yield "cause:    it is not instantiated for these arguments; put its body in the header,"
        yield f"          or add `template {wanted.signature};` after it"
    elif near := similar.nearest(wanted):
        reasons = differences(wanted, near) if near.place else _symbol_differences(wanted, near)
        yield f"nearest:  {near}: {'; '.join(reasons or ['it is inline, or not compiled'])}"


def _symbol_differences(wanted: Function, near: Function) -> list[str]:
    """A symbol has no aliases, so any other spelling is another type."""
    if "(" not in wanted.signature or "(" not in near.signature:
        renamed = [f"it is called {near.name}"] if near.name != wanted.name else []
        return renamed or ['only one of them is extern "C"']
    if len(wanted.parameters) != len(near.parameters):
        return differences(wanted, near)
    reasons = differences(wanted._replace(parameters=()), near._replace(parameters=()))
    pairs = zip(wanted.parameters, near.parameters, strict=True)
    for number, (ours, theirs) in enumerate(pairs, 1):
        if ours != theirs:
            reasons.append(f"parameter {number} is {theirs}, not {ours}")
    if wanted.signature.endswith(" const") != near.signature.endswith(" const"):
        reasons.append("only one of them is const")
    return reasons or ["it returns another type"]


def _defined(library: SharedLibrary) -> list[Function]:
    # A dot marks a part or a copy that the optimiser made.
    symbols = sorted({symbol.partition(".")[0] for symbol in library.functions()})
    functions = []
    for symbol, text in zip(symbols, demangled(symbols), strict=True):
        # These are the mangled forms of `static` and of an unnamed namespace.
        is_internal = bool(re.match(r"_ZL|_ZN.*_GLOBAL__N", symbol))
        text = text.replace("(anonymous namespace)::", "") if is_internal else text
        functions.append(_function(text)._replace(is_internal=is_internal))
    return functions


def _function(text: str) -> Function:
    if parts := _SIGNATURE.fullmatch(text):
        scope = tuple(parts["scope"].split("::")[:-1])
        return Function(parts["name"], scope, tuple(split_list(parts["parameters"])), text)
    named = re.search(r"(\w+)(?:<[^(]*>)?\(", text)
    is_template = bool(re.search(r">(?:::~?\w+)?\(", text))
    return Function(named[1] if named else text, signature=text, is_template=is_template)
