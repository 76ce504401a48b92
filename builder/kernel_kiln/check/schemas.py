"""Compare the schemas that the sources define with the functions that implement them."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from kernel_kiln.check.parsing import Registration, Use
from kernel_kiln.check.problems import Problem, located
from kernel_kiln.check.signatures import Function, split_list
from kernel_kiln.console import plural

_DEVICES = re.compile(r"CPU|CUDA|HIP|MPS|XPU|Meta")
_BOXED = re.compile(r"StableIValue|OperatorHandle|DispatchKeySet|\.\.\.")


def schema_problems(
    registrations: Sequence[Registration],
    backend: str,
    function_of: Callable[[Use], Function | None],
    *,
    are_all_seen: bool,
) -> Iterator[Problem]:
    """`function_of` gives the one function that a use certainly means, if there is one."""
    implemented: dict[str | None, list[Registration]] = {}
    for each in registrations:
        if each.implements and (backend.upper() in each.key or not _DEVICES.search(each.key)):
            implemented.setdefault(each.op, []).append(each)
    # Two libraries may each have an op of one name.
    schemas = Counter(each.op for each in registrations if each.schema)
    for each in (each for each in registrations if each.schema and not each.in_doubt):
        assert each.op and each.schema
        details = [f"schema:   {each.schema} ({each.place})"]
        if each.op not in implemented and None not in implemented and are_all_seen:
            yield Problem(each.op, f"has no implementation for {backend}", False, details)
        uses = [r.function for r in implemented.get(each.op, ()) if r.function and not r.in_doubt]
        for function in filter(None, map(function_of, uses if schemas[each.op] == 1 else [])):
            ours, theirs = _argument_count(each.schema), len(function.parameters)
            if ours != theirs and not _BOXED.search(function.signature):
                text = f"its schema has {plural(ours, 'argument')}, and its function {theirs}"
                yield Problem(each.op, text, True, [*details, f"function: {located(function)}"])


def _argument_count(schema: str) -> int:
    listed = schema.partition("(")[2].rpartition("->")[0].rstrip().removesuffix(")")
    return sum(argument != "*" for argument in split_list(listed))
