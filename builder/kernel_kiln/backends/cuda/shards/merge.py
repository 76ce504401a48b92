"""Join the shards' PTX into the one module that cicc makes of the whole file.

Each kernel's text comes from its shard. Whatever it uses must be the same in every shard that has
it, so the kernel meets just the variables and functions that it was compiled against.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise, product

from kernel_kiln.backends.cuda.shards import UnshardableError
from kernel_kiln.backends.cuda.shards.lowered import Lowered
from kernel_kiln.backends.cuda.shards.ptx import Module, is_kernel
from kernel_kiln.backends.cuda.shards.source import LEFT_OUT
from kernel_kiln.binary.symbols import show_symbols

_UNNAMED = re.compile(r"__unnamed_\d+\b")
_STRING = re.compile(r"\$str(?:\$(?P<number>\d+))?")
_DEMOTED = re.compile(r"\t// demoted variable\n\t(?P<line>.* (?P<name>[\w$]+)(?:\[\d*\])?;\n)")
# These hold the function's place in the module, and the number of calls before it.
_FUNCTION_NUMBER = re.compile(r"(\$L__BB|__local_depot)(\d+)")
_CALL_NUMBER = re.compile(r"(?<=// callseq )\d+")
# Pairs of names, of which the first must come before the second.
_Rules = list[tuple[str, str]]


def merge(shards: Sequence[Module], lowered: Lowered) -> str:
    for shard in shards:
        _refuse_function_pointers(shard)
        _name_unnamed(shard, lowered)
    _restore_shared(shards)
    whole = Module(
        header=shards[0].header,
        prototypes=_united([shard.prototypes for shard in shards], []),
        variables=_united([shard.variables for shard in shards], _variable_rules(shards, lowered)),
        functions=_united(_functions(shards), _function_rules(shards, lowered)),
        ending=shards[0].ending,
    )
    _number(whole)
    return whole.text()


def _refuse_function_pointers(shard: Module) -> None:
    """A shard's optimiser does not see the targets that another shard's kernels store."""
    helpers = [name for name, text in shard.functions.items() if not is_kernel(text)]
    texts = [*shard.variables.values(), *shard.functions.values()]
    if any(".callprototype" in text or ".calltargets" in text for text in texts):
        raise UnshardableError("it calls a function through a pointer")
    for name in helpers:
        address = re.compile(rf"(?:, |[{{(]|= ){re.escape(name)}[;,)}}]")
        if any(name in text and address.search(text) for text in texts):
            raise UnshardableError(f"it takes the address of {show_symbols([name])}")


def _name_unnamed(shard: Module, lowered: Lowered) -> None:
    """Each shard counts these from 1. Give them the front end's names, which all shards share."""
    users = defaultdict(set)
    for function, text in shard.functions.items():
        for name in _UNNAMED.findall(text):
            users[name].add(function)
    names: dict[str, str] = {}
    for name in filter(_UNNAMED.fullmatch, shard.variables):
        numbers = re.findall(r"\d+", shard.variables[name].partition("=")[2])
        content = bytes(int(number) % 256 for number in numbers).rstrip(b"\0")
        possible = [lowered.strings_for(function, content) for function in users[name]]
        origins = set.intersection(*possible) if possible else set()
        if len(origins) != 1 or origins <= set(names.values()):
            raise UnshardableError("it has a constant that the shards cannot tell from another")
        (names[name],) = origins
    _rename(shard, names)


def _rename(module: Module, names: dict[str, str]) -> None:
    if not names:
        return
    old = re.compile(rf"(?<![\w$])(?:{'|'.join(names)})\b")

    def renamed(text: str) -> str:
        return old.sub(lambda found: names[found[0]], text)

    module.variables = {renamed(name): renamed(line) for name, line in module.variables.items()}
    module.functions = {name: renamed(text) for name, text in module.functions.items()}


def _restore_shared(shards: Sequence[Module]) -> None:
    """Undo the demotion of a variable that functions of other shards use too."""
    owners = defaultdict(set)
    for shard in shards:
        for function, text in shard.functions.items():
            for found in _DEMOTED.finditer(text):
                owners[found["name"]].add(function)
    common = {name for name, functions in owners.items() if len(functions) > 1}
    common |= {name for shard in shards for name, line in shard.variables.items() if line}
    for shard in shards:
        for function, text in shard.functions.items():
            for found in _DEMOTED.finditer(text):
                if found["name"] in common:
                    shard.variables[found["name"]] = found["line"]
                    shard.functions[function] = shard.functions[function].replace(found[0], "")


def _functions(shards: Sequence[Module]) -> list[dict[str, str]]:
    """Each shard's functions, with the compiled text for each kernel that it left out."""
    kernels = [[name for name, text in s.functions.items() if is_kernel(text)] for s in shards]
    compiled: dict[str, str] = {}
    for shard in shards:
        compiled |= {name: text for name, text in shard.functions.items() if LEFT_OUT not in text}
    is_complete = all(compiled.keys() >= shard.functions.keys() for shard in shards)
    if not is_complete or any(names != kernels[0] for names in kernels):
        raise UnshardableError("its shards do not add up to all its kernels")
    return [
        {name: compiled[name] if LEFT_OUT in text else text for name, text in s.functions.items()}
        for s in shards
    ]


def _variable_rules(shards: Sequence[Module], lowered: Lowered) -> _Rules:
    """The source's variables come first, and those of CUDA's math library last.

    Between them, strings and `extern __shared__` arrays stand in the order of their first uses.
    """
    lines = {name: line for shard in shards for name, line in shard.variables.items()}
    defined = [name for name, line in lines.items() if not line.startswith(".extern")]
    numbers = {name: int(s["number"] or 0) for name in lines if (s := _STRING.fullmatch(name))}
    library = [name for name in lines if name.startswith("__cudart_")]
    rules = _source_first(lines, [name for name in defined if name in lowered.order], lowered)
    rules += pairwise(sorted(numbers, key=numbers.__getitem__))
    return rules + list(product(lines.keys() - library, library))


def _function_rules(shards: Sequence[Module], lowered: Lowered) -> _Rules:
    names = {name for shard in shards for name in shard.functions}
    return _source_first(names, names & lowered.order.keys(), lowered)


def _source_first(names: Iterable[str], own: Iterable[str], lowered: Lowered) -> _Rules:
    first = sorted(own, key=lowered.order.__getitem__)
    return [*pairwise(first), *product(first[-1:], set(names) - set(first))]


def _united(tables: list[dict[str, str]], rules: _Rules) -> dict[str, str]:
    """The order decides addresses, so the rules and the shards together must leave no choice."""
    items: dict[str, str] = {}
    for table in tables:
        for name, text in table.items():
            first = items.setdefault(name, text)
            if first != text and _unnumbered(first) != _unnumbered(text):
                raise UnshardableError(f"its shards compile {show_symbols([name])} differently")
    pairs = {*rules, *(pair for table in tables for pair in pairwise(table))}
    earlier: dict[str, list[str]] = {name: [] for name in items}
    for before, after in pairs:
        earlier[after].append(before)
    with suppress(CycleError):
        names = list(TopologicalSorter(earlier).static_order())
        if pairs.issuperset(pairwise(names)):
            return {name: items[name] for name in names}
    raise UnshardableError("its shards do not show the order of its symbols")


def _unnumbered(function: str) -> str:
    return _CALL_NUMBER.sub("", _FUNCTION_NUMBER.sub(r"\1", function))


def _number(module: Module) -> None:
    """Count functions, calls and nameless variables through the whole module, as cicc does."""
    calls = 0
    for index, (name, text) in enumerate(module.functions.items()):
        first = _FUNCTION_NUMBER.search(text)
        if first and int(first[2]) != index:
            text = _FUNCTION_NUMBER.sub(rf"\g<1>{index}", text)
        if "// callseq " in text:
            old = sorted(set(_CALL_NUMBER.findall(text)), key=int)
            new = {number: str(count) for count, number in enumerate(old, calls)}
            text = _CALL_NUMBER.sub(lambda found: new[found[0]], text)  # noqa: B023
            calls += len(old)
        module.functions[name] = text
    nameless = [name for name in module.variables if re.fullmatch(r"__T\d+", name)]
    _rename(module, {name: f"__unnamed_{count}" for count, name in enumerate(nameless, 1)})
