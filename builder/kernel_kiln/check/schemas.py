"""Compare the schemas that the sources define with the functions that implement them."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence

from kernel_kiln.check.bodies import Registration, Use
from kernel_kiln.check.problems import Problem, located
from kernel_kiln.check.signatures import Function, split_list
from kernel_kiln.util.console import plural

_DEVICES = re.compile(r"(?<!_)(CPU|CUDA|HIP|MPS|XPU|Meta)\b")


def schema_problems(
    registrations: Sequence[Registration],
    backend: str,
    functions_of: Callable[[Use], list[Function]],
    *,
    are_all_seen: bool,
    has_one_library: bool,
    in_python: Collection[str],
) -> Iterator[Problem]:
    """`functions_of` gives all that a use may mean, or none if their parameters are in doubt."""
    implemented: dict[str | None, list[Registration]] = {}
    for each in registrations:
        if each.implements and (backend.upper() in each.key or not _DEVICES.search(each.key)):
            implemented.setdefault(each.op, []).append(each)
    schemas: dict[str | None, list[Registration]] = {}
    for each in registrations:
        if each.schema:
            schemas.setdefault(each.op, []).append(each)
    for each in (each for each in registrations if each.schema and not each.in_doubt):
        assert each.op and each.schema
        details = [f"schema:   {each.schema} ({each.place})"]
        is_implemented = each.op in implemented or None in implemented or each.op in in_python
        if are_all_seen and not is_implemented:
            yield Problem(each.op, f"has no implementation for {backend}", False, details)
        ours = _argument_count(each.schema)
        if ours is None or len(schemas[each.op]) > 1:
            continue
        for other in implemented.get(each.op, ()):
            # Another library, such as aten, may have an op of the same name.
            if other.library and each.library:
                is_same_op = other.library == each.library
            else:
                is_same_op = other is each or has_one_library
            if not is_same_op or not other.function or other.in_doubt or other.is_wrapped:
                continue
            functions = functions_of(other.function)
            if functions and all(len(function.parameters) != ours for function in functions):
                theirs = len(functions[0].parameters)
                text = f"its schema has {plural(ours, 'argument')}, and its function {theirs}"
                yield Problem(each.op, text, True, [*details, f"function: {located(functions[0])}"])


def _argument_count(schema: str) -> int | None:
    """None if it takes any number, or cannot be read."""
    # A default may hold any sign in its quotes.
    schema = re.sub(r"""\\".*?\\"|'.*?'""", "text", schema)
    # Alias annotations, such as `Tensor(a -> *)`, nest one level deep.
    listed = re.match(r"[^(]*\(((?:[^()]|\([^()]*\))*)\)", schema)
    if not listed or "..." in listed[1]:
        return None
    arguments = split_list(re.sub(r"\\[nt]", " ", listed[1]))
    return sum(argument != "*" for argument in arguments)
