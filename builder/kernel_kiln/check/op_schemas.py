"""Compare the schemas that the sources define with the functions that implement them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

from kernel_kiln.check.backend_sources import BackendSources
from kernel_kiln.check.lookup import Lookup
from kernel_kiln.check.signatures import Function, split_list
from kernel_kiln.cxx.lexer import words_in
from kernel_kiln.project.files import list_files
from kernel_kiln.util import Diagnostic, plural

_DEVICES = re.compile(r"(?<!_)(CPU|CUDA|HIP|MPS|XPU|Meta)\b")
# Parameters that Torch passes beside the schema's arguments, or in their place.
_BOXED = re.compile(r"StableIValue|uint64_t\s*\*|OperatorHandle|DispatchKeySet|\.\.\.")
# The first argument names the op, in one of many ways.
_PYTHON_IMPL = re.compile(r"\b(?:impl|register_kernel)\(\s*(?P<argument>[^,\n]*)")
# Alias annotations, such as `Tensor(a -> *)`, nest one level deep.
_SCHEMA = re.compile(r"(?x) [^(]* \( (?P<arguments> ( [^()] | \([^()]*\) )* ) \)")


def schema_problems(sources: BackendSources, lookup: Lookup) -> Iterator[Diagnostic]:
    backend, registrations = sources.backend, sources.registrations
    implemented = defaultdict(list)
    for each in registrations:
        if each.implements and (backend.upper() in each.key or not _DEVICES.search(each.key)):
            implemented[each.op].append(each)
    schemas = [each for each in registrations if each.schema]
    schema_counts = Counter(each.op for each in schemas)
    are_all_known = None not in implemented and not sources.has_unparsed_registrations()
    implemented_ops = {*implemented, *_implemented_in_python(sources.project.package)}
    has_one_library = len(sources.op_namespaces()) <= 1
    boxed_aliases = {name for name, target in sources.aliases if _BOXED.search(target)}
    opaque_words = {*boxed_aliases, *sources.macros}
    for schema in (each for each in schemas if not each.in_doubt):
        assert schema.op and schema.schema
        op, details = schema.op, [f"schema:   {schema.schema} ({schema.place})"]
        if are_all_known and op not in implemented_ops:
            text = f"has no implementation for {backend}"
            yield Diagnostic("no-implementation", text, is_error=False, subject=op, details=details)
        count = _argument_count(schema.schema)
        if count is None or schema_counts[op] > 1:
            continue
        for impl in implemented[op]:
            # Another library, such as aten, may have an op of the same name.
            if impl.library and schema.library:
                is_same_op = impl.library == schema.library
            else:
                is_same_op = impl is schema or has_one_library
            if not is_same_op or not impl.function or impl.in_doubt or impl.is_wrapped:
                continue
            functions = lookup.candidates(impl.function)
            if functions and all(_cannot_take(count, each, opaque_words) for each in functions):
                taken = len(functions[0].parameters)
                text = f"its schema has {plural(count, 'argument')}, and its function {taken}"
                lines = [*details, f"function: {functions[0]}"]
                yield Diagnostic("argument-count", text, subject=op, details=lines)


def _cannot_take(count: int, function: Function, opaque_words: set[str]) -> bool:
    """Whether it certainly does not fit a schema with `count` arguments."""
    if function.in_doubt or function.is_template or _BOXED.search(function.signature):
        return False
    if not opaque_words.isdisjoint(words_in(function.signature)):
        return False
    return len(function.parameters) != count and not any(map(str.isupper, function.parameters))


def _argument_count(schema: str) -> int | None:
    """None if it takes any number, or cannot be read."""
    # A default may hold any character in its quotes.
    listed = _SCHEMA.match(re.sub(r"""\\".*?\\"|'.*?'""", "text", schema))
    if not listed or "..." in listed["arguments"]:
        return None
    arguments = split_list(re.sub(r"\\[nt]", " ", listed["arguments"]))
    return sum(argument != "*" for argument in arguments)


def _implemented_in_python(package: Path) -> Iterator[str]:
    """Each word that may name such an op, with and without an overload's name."""
    for path in list_files(package, (), (".py",)):
        for argument in _PYTHON_IMPL.findall((package / path).read_text(errors="replace")):
            words = words_in(argument)
            yield from (*words, ".".join(words[-2:]))
