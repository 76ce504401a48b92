"""Which functions a name may mean where it is used."""

import re
from dataclasses import dataclass, field

from kernel_kiln.check.backend_sources import BackendSources
from kernel_kiln.check.bodies import Use
from kernel_kiln.check.signatures import Function, is_unclear, parameter_differences
from kernel_kiln.cxx.lexer import blank, blank_literals, words_in

LIBRARY_SCOPES = {"at", "c10", "std", "torch", "tvm", "pybind11"}
_USING = re.compile(r"\busing\s+(?P<directive>namespace\s)?(?P<paths>[\w:,\s]+);")
_NAMESPACE = re.compile(r"\bnamespace\s+([\w:\s]+)\{")
_NAMESPACE_ALIAS = re.compile(r"\bnamespace\s+(\w+)\s*=([\w:\s]+);")
_TYPE = re.compile(
    r"(?x) \b(?:struct|class|union)\s+(\w+) | \busing\s+(\w+)\s*= | \btypedef\b[^;]*?(\w+)\s*;"
)

_Path = tuple[str, ...]


@dataclass
class _Names:
    """What the files that are compiled together declare."""

    functions: dict[str, list[Function]] = field(default_factory=dict)
    # Words that may name a variable, or anything else that the parser did not follow.
    others: set[str] = field(default_factory=set)
    members: set[str] = field(default_factory=set)
    inline_members: set[str] = field(default_factory=set)
    has_unnamed_namespace: bool = False
    types: set[str] = field(default_factory=set)
    namespaces: set[str] = field(default_factory=set)
    namespace_aliases: dict[str, list[_Path]] = field(default_factory=dict)
    # The namespaces of `using namespace`, and those that `using a::name` takes each name from.
    directives: list[_Path] = field(default_factory=list)
    imports: dict[str, list[_Path]] = field(default_factory=dict)


class Lookup:
    """C++'s name lookup, but blind to the order of declarations and to where `using` applies.

    So it gives every function that a name may mean, and none if it may mean something else.
    """

    def __init__(self, sources: BackendSources) -> None:
        self._sources = sources
        self._by_path: dict[str, _Names] = {}

    def same_named(self, use: Use) -> list[Function]:
        """The functions of that name, in any namespace, in the files compiled with the use."""
        return self._names(use.caller).functions.get(use.name, [])

    def candidates(self, use: Use) -> list[Function]:
        """If the code compiles, the use means one of these. Empty where that is not certain."""
        names = self._names(use.caller)
        hidden = {*use.qualifier} & names.types or use.name in names.others
        if hidden or any(word in self._sources.macros for word in (use.name, *use.qualifier)):
            return []
        if _is_method(use.caller, names) and use.name in names.members:
            return []
        if LIBRARY_SCOPES.intersection(use.caller.scope) and use.arguments is not None:
            return []
        fitting = [function for function in self.same_named(use) if accepts(function, use)]
        direct = [function for function in fitting if _is_visible(function, use)]
        # The namespaces that a `using` or an alias opens to this use.
        imported = names.imports.get(use.name, [])
        aliased = [path for word in use.qualifier for path in names.namespace_aliases.get(word, ())]
        if any(self._is_external(path, names) for path in (*imported, *aliased)):
            return []
        opened = {word for path in (*imported, *aliased, *names.directives) for word in path}
        has_aliases = bool(aliased) or not opened.isdisjoint(names.namespace_aliases)
        may_be_any = has_aliases or () in imported or self._may_be_elsewhere(use.caller)
        indirect = []
        for function in (each for each in fitting if each not in direct):
            if may_be_any or opened & {*function.scope[-1:]} or self._may_be_elsewhere(function):
                indirect.append(function)
        if not direct and self.may_be_external(use):
            return []
        # A macro may paste the name together, and so define it in a nearer namespace.
        is_nearest = any(f.scope == use.caller.scope or use.qualifier for f in direct)
        if not is_nearest and self._sources.may_be_pasted(use.name):
            return []
        return direct + indirect

    def is_imported(self, use: Use) -> bool:
        """Whether a `using` may bring the name from some other namespace."""
        names = self._names(use.caller)
        return bool(names.directives) or use.name in names.imports

    def may_be_external(self, use: Use) -> bool:
        """Whether the name may come from a header that is not the project's."""
        names = self._names(use.caller)
        paths = [*names.directives, *names.imports.get(use.name, ())]
        paths += [use.qualifier] if any(use.qualifier) else []
        return (
            self._sources.is_partial
            or not LIBRARY_SCOPES.isdisjoint(use.caller.scope)
            or any(self._is_external(path, names) for path in paths)
        )

    def may_be_local_method(self, function: Function) -> bool:
        """Whether its class may make it inline or internal."""
        names = self._names(function)
        may_be_local = names.has_unnamed_namespace or function.name in names.inline_members
        return may_be_local and _is_method(function, names)

    def _is_external(self, path: _Path, names: _Names) -> bool:
        targets = [t for word in path for t in names.namespace_aliases.get(word, [(word,)])]
        words = {word for target in targets for word in target if word}
        return not words <= names.namespaces - LIBRARY_SCOPES

    def _may_be_elsewhere(self, function: Function) -> bool:
        """Whether it may be in another namespace than it seems to be."""
        return is_unclear(function.scope, self._sources.macros) or self._sources.hides_scopes

    def _names(self, caller: Function) -> _Names:
        if caller.path not in self._by_path:
            names = self._by_path[caller.path] = _Names()
            for path in sorted(self._sources.compiled_with(caller.path)):
                self._add_file(names, path)
        return self._by_path[caller.path]

    def _add_file(self, names: _Names, path: str) -> None:
        parsed, active = self._sources.parsed(path), self._sources.files[path]
        for function in (*parsed.declarations, *parsed.definitions):
            names.functions.setdefault(function.name, []).append(function)
        code = blank_literals(active.code)
        # A macro may hold a `using` too.
        text = ";\n".join([code, *active.macros.values(), ""])
        for using in _USING.finditer(text):
            for written in using["paths"].split(","):
                words = tuple(words_in(written))
                if using["directive"]:
                    names.directives.append(words)
                elif words:
                    names.imports.setdefault(words[-1], []).append(words[:-1])
        for alias, target in _NAMESPACE_ALIAS.findall(text):
            names.namespace_aliases.setdefault(alias, []).append(tuple(words_in(target)))
        names.namespaces.update(words_in(*_NAMESPACE.findall(text)))
        names.types.update("".join(groups) for groups in _TYPE.findall(text))
        names.others.update(words_in(*active.macros.values()))
        names.has_unnamed_namespace |= bool(re.search(r"\bnamespace\s*\{", code))
        names.inline_members.update(re.findall(r"\binline\b[^;{(]*?(\w+)\s*\(", code))
        for word in re.finditer(r"\w+", _NAMESPACE.sub(blank, _USING.sub(blank, code))):
            if parsed.classes.covers(word.start()):
                names.members.add(word[0])
            elif not parsed.understood.covers(word.start()):
                names.others.add(word[0])


def accepts(function: Function, use: Use) -> bool:
    """Whether its parameters may suit the call or the cast."""
    if "..." in function.signature or function.in_doubt:
        return True
    if use.cast is not None:
        return not parameter_differences(use.cast, function.parameters)
    return use.arguments is None or function.required <= use.arguments <= len(function.parameters)


def _is_method(function: Function, names: _Names) -> bool:
    owner = re.search(rf"(\w+)\s*::\s*{function.name}\s*\(", function.signature)
    return owner is not None and owner[1] in names.types


def _is_visible(function: Function, use: Use) -> bool:
    """Whether the name finds it with no `using` and no alias."""
    if use.qualifier[:1] == ("",):
        return function.scope == use.qualifier[1:]
    around = use.caller.scope
    return any(function.scope == around[:n] + use.qualifier for n in range(len(around) + 1))
