"""Decide from a linked library's symbols what is missing. The sources only add to the message."""

import importlib.util
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from kernel_kiln.binary.symbols import SharedLibrary, demangled
from kernel_kiln.check.problems import Problem, counted, located, report
from kernel_kiln.check.signatures import Function, Neighbours, differences, split_list
from kernel_kiln.check.unlisted import unlisted_definitions
from kernel_kiln.project.model import Project
from kernel_kiln.util.diagnostics import KilnError

if TYPE_CHECKING:
    from kernel_kiln.check.missing import Ops

_SIGNATURE = re.compile(r"((?:\w+::)*)(\w+)(?:\[abi:\w+\])*\((.*)\)(?: const)?")
_FOREIGN = {
    r"cu[A-Z]": "it belongs to the CUDA driver, which Torch does not share; "
    "get it with cudaGetDriverEntryPoint",
    r".*(THP[A-Z]|pybind11)": "it belongs to Torch's Python bindings, which kernels do not link; "
    "register ops with TORCH_LIBRARY",
    r"(.* )?(at|c10|torch)::": "this Torch does not export it; use a public function",
}


def has_parser() -> bool:
    return all(map(importlib.util.find_spec, ("tree_sitter", "tree_sitter_cpp")))


def undefined_error(
    project: Project, backend: str, library: SharedLibrary, symbols: list[str]
) -> KilnError:
    ops = _read_ops(project, backend)
    missing: dict[str, list[Function]] = {}
    for function in map(_function, demangled(symbols)):
        missing.setdefault(function.name, []).append(function)
    defined = _defined(library)
    declared = ops.declared if ops else {}
    # The compiler drops what is static or inline and unused, so only the sources have those.
    dropped = missing.keys() - {function.name for function in defined}
    written = [f for name in dropped for f in (ops.definitions.get(name, ()) if ops else ())]
    spare = [f for f in defined if f.name in missing or f.name not in declared]
    neighbours = Neighbours([*spare, *written])
    unlisted = unlisted_definitions(project, missing)
    problems = []
    for name, absent in missing.items():
        expected = max(len(absent), len(declared.get(name, ())))
        details = [
            line
            for wanted in absent
            for line in _details(wanted, declared.get(name, []), neighbours, unlisted.get(name))
        ]
        details += ops.schemas(name) if ops else []
        problems.append(Problem(name, counted(expected - len(absent), expected), True, details))
    problems += [p for p in _warnings(ops, defined) if p.name not in missing]
    count = f"{len(symbols)} symbol{'s are' if len(symbols) > 1 else ' is'}"
    mend = f"define each, or add its source to a {backend} section of build.toml"
    return KilnError(report(f"{count} used and not defined for {backend}; {mend}:", problems))


def warnings(project: Project, backend: str, library: SharedLibrary) -> list[Problem]:
    ops = _read_ops(project, backend)
    if not ops or not ops.problems:
        return []
    # What is still imported was found in some other library.
    imported = map(_function, demangled(library.unversioned_imports()))
    return _warnings(ops, [*_defined(library), *imported])


def _read_ops(project: Project, backend: str) -> "Ops | None":
    if not has_parser():
        return None
    from kernel_kiln.check.missing import Ops

    return Ops(project, backend)


def _warnings(ops: "Ops | None", defined: list[Function]) -> list[Problem]:
    """What the sources suggest, less what the symbols disprove."""
    by_name: dict[str, list[Function]] = {}
    for function in defined:
        by_name.setdefault(function.name, []).append(function)

    def is_disproved(problem: Problem) -> bool:
        assert ops
        if not problem.expected:
            return False
        # A library that is linked may define it, and leaves no symbol here unless it is used.
        return ops.links_more or all(
            any(ops.may_define(wanted, found) for found in by_name.get(problem.name, ()))
            for wanted in ops.absent.get(problem.name, ())
        )

    problems = ops.problems if ops else []
    return [problem._replace(is_error=False) for problem in problems if not is_disproved(problem)]


def _details(
    wanted: Function, declared: list[Function], neighbours: Neighbours, unlisted: str | None
) -> Iterator[str]:
    places = [f.place for f in declared if not differences(f, wanted)]
    yield f"expected: {located(replace(wanted, place=''.join(places[:1])))}"
    causes = [cause for pattern, cause in _FOREIGN.items() if re.match(pattern, wanted.signature)]
    if causes:
        yield f"cause:    {causes[0]}"
    elif unlisted:
        yield unlisted
    elif wanted.is_template:
        yield "cause:    it is not instantiated for these arguments; put its body in the header,"
        yield f"          or add `template {wanted.signature};` after it"
    elif near := neighbours.nearest(wanted):
        said = differences(wanted, near) if near.place else _exact_differences(wanted, near)
        yield f"nearest:  {located(near)}: {'; '.join(said or ['it is inline, or not compiled'])}"


def _exact_differences(wanted: Function, near: Function) -> list[str]:
    """A symbol has no aliases, so any other spelling is another type."""
    if "(" not in wanted.signature or "(" not in near.signature:
        renamed = [f"it is called {near.name}"] if near.name != wanted.name else []
        return renamed or ['only one of them is extern "C"']
    said = differences(replace(wanted, parameters=()), replace(near, parameters=()))
    if len(wanted.parameters) != len(near.parameters):
        return differences(wanted, near)
    pairs = enumerate(zip(wanted.parameters, near.parameters, strict=True), 1)
    said += [
        f"parameter {n} is {theirs}, not {ours}" for n, (ours, theirs) in pairs if ours != theirs
    ]
    if wanted.signature.endswith(" const") != near.signature.endswith(" const"):
        said.append("only one of them is const")
    return said or ["it returns another type"]


def _defined(library: SharedLibrary) -> list[Function]:
    # A dot marks a part or a copy that the optimiser made.
    symbols = sorted({symbol.partition(".")[0] for symbol in library.functions()})
    texts = demangled(symbols)
    return [
        replace(_function(text.replace("(anonymous namespace)::", "")), is_internal=True)
        if re.match(r"_ZL|_ZN.*_GLOBAL__N", symbol)
        else _function(text)
        for symbol, text in zip(symbols, texts, strict=True)
    ]


def _function(text: str) -> Function:
    if parts := _SIGNATURE.fullmatch(text):
        scope = tuple(filter(None, parts[1].split("::")))
        return Function(parts[2], scope, tuple(split_list(parts[3])), text)
    named = re.search(r"(\w+)(?:<[^(]*>)?\(", text)
    is_template = bool(re.search(r">(?:::~?\w+)?\(", text))
    return Function(named[1] if named else text, (), (), text, is_template=is_template)
