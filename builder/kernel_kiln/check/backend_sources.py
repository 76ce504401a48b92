"""The files that one backend compiles or includes."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from kernel_kiln.check.bodies import Registration
from kernel_kiln.check.conditions import ActiveCode, active_code, backend_macros
from kernel_kiln.check.parsing import ParsedFile, parse
from kernel_kiln.check.signatures import redefines_plain_type
from kernel_kiln.cxx.includes import Include, IncludePath
from kernel_kiln.cxx.lexer import blank_literals, words_in
from kernel_kiln.project.model import C_LANGUAGES, LANGUAGES, Project, Section

_REGISTRATION = re.compile(r"(?:\.|->)\s*(?:template\s+)?(?:def|impl|fallback)\s*[(<]")
_ALIAS = re.compile(r"\busing\s+(?P<names>\w+)\s*=(?P<target>[^;]*);")
_TYPEDEF = re.compile(
    r"(?x) \btypedef\b (?P<target>[^;]*?) \b(?P<names>\w+ (\s*,[\s*&]*\w+)*) \s*;"
)
_LIBRARY = re.compile(r"TORCH_LIBRARY\w*\s*\(\s*(?P<namespace>\w+)")
_NO_RETURN = re.compile(r"(?x) noreturn_* [\s)\]]+ [^;{(]*? (?P<function>\w+) \s*\(")
_INCLUDE_FLAG = re.compile(r"--?(include|pre-include|I|isystem|iquote|idirafter|imacros)")
# The macros of registration.h and of Torch that paste tokens together.
_PASTING_MACROS = {"CONCAT", "C10_CONCATENATE"}
# A word with arguments, or at the end of its line.
_MACRO_USE = re.compile(r"(?x) \b(?P<name>\w+) (?= \s*\((?P<arguments>[^;{}]*?)\) | \s*;?\s*\n )")
# A line that starts as a function's definition does, and what must follow the function's name.
_FUNCTION_HEAD = re.compile(r"(?m)^[\w:<>&*, \t]*?\b(?P<name>\w+)(?=\s*\()")
_PARAMETERS_AND_BODY = re.compile(r"\s*\([^;{}]*\)\s*(?:noexcept\s*)?\{")


class BackendSources:
    """One backend's sources and project headers. Each is parsed only when it is needed."""

    def __init__(self, project: Project, backend: str) -> None:
        self.project, self.backend = project, backend
        self._known_macros = backend_macros(backend, project.framework)
        self.files: dict[str, ActiveCode] = {}
        self._parsed: dict[str, ParsedFile] = {}
        self._includes: dict[str, set[str]] = defaultdict(set)
        self._included_by: dict[str, set[str]] = defaultdict(set)
        # For each source, the files that it includes under no unknown condition.
        self._certain: dict[str, set[str]] = {}
        sections = [section for section in project.sections if section.backend == backend]
        self.has_other_code = any(map(_has_other_code, (project.binding, *sections)))
        self.links_libraries = self.has_other_code or _links_libraries(project.root)
        # Whether definitions may come from something that Kiln does not read.
        self.is_partial = self.links_libraries
        self._shared_folders = ["csrc"]
        for name in (name for section in sections for name in section.depends):
            if (library := project.header_libraries.get(name)) and library.path:
                self._shared_folders += [f"{library.path}/{folder}" for folder in library.include]
            elif library:
                self.is_partial = True
        flags = [f for s in (project.binding, *sections) for f in (*s.cxx_flags, *s.cuda_flags)]
        flags += os.environ.get("CXXFLAGS", "").split() + os.environ.get("CUDAFLAGS", "").split()
        self._flag_macros = dict(re.findall(r"-[DU]\s*(\w+)(\S*)", " ".join(flags)))
        self.is_partial |= any(map(_INCLUDE_FLAG.match, flags))
        # Macros that may or may not be defined at a given line.
        self._unknown_macros = set(self._flag_macros)
        self._read_all(project.binding, sections)
        if redefined := self._defined_elsewhere():
            self._unknown_macros |= redefined
            self._read_all(project.binding, sections)

    def _read_all(self, binding: Section, sections: list[Section]) -> None:
        self.files.clear()
        certain = self._read_section(binding)
        # The binding's files, and whether each is included only under an unknown condition.
        self.binding = {path: path not in certain for path in self.files}
        for section in sections:
            self._read_section(section)

    def _read_section(self, section: Section) -> set[str]:
        """Return the files that are certainly compiled."""
        sources = [path for path in section.src if Path(path).suffix in LANGUAGES]
        search = IncludePath([*section.include, *self._shared_folders], self.project.root)
        certain = defaultdict(set)
        for path, include, header in search.follow(sources, self._read_file):
            if header:
                self._includes[path].add(header)
                self._included_by[header].add(path)
                if include in self.files[path].certain_includes:
                    certain[path].add(header)
        # A toolkit that is too old, or another processor, leaves such a section out.
        for source in () if section.cuda_minver or section.machines else sources:
            self._certain[source] = _reachable([source], certain)
        return _reachable(sources, certain)

    def certain_units(self, path: str) -> set[str]:
        """The sources that are sure to be compiled with `path` in them."""
        return {source for source, files in self._certain.items() if path in files}

    @cached_property
    def redefined_macros(self) -> set[str]:
        """Those that may have another value in each file."""
        counts = Counter(name for active in self.files.values() for name in active.macros)
        return {name for name, count in counts.items() if count > 1} | {*self._flag_macros}

    def _read_file(self, path: str) -> list[Include]:
        if path not in self.files:
            text = (self.project.root / path).read_text(errors="replace")
            self.files[path] = active_code(text, self._known_macros, self._unknown_macros)
        self.is_partial |= self.files[path].has_computed_include
        return self.files[path].includes

    def _defined_elsewhere(self) -> set[str]:
        """The backend's macros that a file changes, and the guards that a second file defines."""
        counts = Counter(name for active in self.files.values() for name in active.macros)
        guards = {name for active in self.files.values() for name in active.guards}
        return (self._known_macros.keys() & counts.keys()) | {g for g in guards if counts[g] > 1}

    def compiled_with(self, path: str) -> set[str]:
        """The files of each translation unit that `path` is part of."""
        return _reachable(_reachable([path], self._included_by), self._includes)

    def _matches(self, pattern: re.Pattern[str]) -> list[re.Match[str]]:
        return [found for active in self.files.values() for found in pattern.finditer(active.code)]

    @cached_property
    def aliases(self) -> list[tuple[str, str]]:
        """The name and the target of each type alias, in whatever scope."""
        aliases = self._matches(_ALIAS) + self._matches(_TYPEDEF)
        return [(name, alias["target"]) for alias in aliases for name in words_in(alias["names"])]

    def op_namespaces(self) -> set[str]:
        """The namespaces that ops are registered in, as they are written."""
        return {found["namespace"] for found in self._matches(_LIBRARY)}

    @cached_property
    def _exits(self) -> set[str]:
        """The functions that never return, and the macros that always leave a block."""
        names = {found["function"] for found in self._matches(_NO_RETURN)}
        for name, body in self.macros.items():
            words = set(words_in(body))
            if words & {"return", "throw"} and "if" not in words:
                names.add(name)
        return names

    @cached_property
    def opaque_words(self) -> set[str]:
        """Words in a signature that may stand for something else."""
        redefined = {name for name, target in self.aliases if redefines_plain_type(name, target)}
        return {*self.macros, *redefined}

    @cached_property
    def hides_scopes(self) -> bool:
        """Whether a function may be in another namespace than it seems to be."""
        bodies = self.macros.values()
        return (
            any(active.hides_scopes for active in self.files.values())
            or any("namespace" in body or body.count("{") != body.count("}") for body in bodies)
            or any("NAMESPACE" in word for word in self.all_words())
        )

    @cached_property
    def macros(self) -> dict[str, str]:
        """Each macro's bodies, from all of its definitions, in one text."""
        found = dict(self._flag_macros)
        for active in self.files.values():
            for name, body in active.macros.items():
                found[name] = found.get(name, "") + body
        return found

    @cached_property
    def registering(self) -> list[str]:
        return [path for path, active in self.files.items() if _REGISTRATION.search(active.code)]

    @cached_property
    def registrations(self) -> list[Registration]:
        return [
            each._replace(in_doubt=True) if self.binding.get(path) else each
            for path in self.registering
            for each in self.parsed(path).registrations
        ]

    def has_unparsed_registrations(self) -> bool:
        """Whether a macro registers ops, or the parser missed a registration."""
        texts = [*self.macros.values(), *(self.files[path].code for path in self.registering)]
        return sum(len(_REGISTRATION.findall(text)) for text in texts) > len(self.registrations)

    def parsed(self, path: str) -> ParsedFile:
        if path not in self._parsed:
            with_bodies = path in self.binding or path in self.registering
            self._parsed[path] = parse(path, self.files[path], self._exits, with_bodies=with_bodies)
        return self._parsed[path]

    def mentioning(self, names: Iterable[str]) -> list[str]:
        wanted = set(names)
        return [path for path, words in self._words.items() if not wanted.isdisjoint(words)]

    def all_words(self) -> set[str]:
        return set().union(*self._words.values())

    def possibly_defined(self, names: Iterable[str]) -> set[str]:
        """Those names that a macro, or code that the parser gave up on, may define."""
        wanted = set(names)
        found = wanted & {*self.macros, *words_in(*self.macros.values())}
        found |= wanted & {name for active in self.files.values() for name in active.weak}
        for path in self.mentioning(wanted):
            code, parsed = blank_literals(self.files[path].code), self.parsed(path)
            for word in re.finditer(r"\w+", code):
                if word[0] in wanted and not parsed.understood.covers(word.start()):
                    found.add(word[0])
            # After a misread brace, a definition is taken for a call in another function.
            unseen = wanted - {function.name for function in parsed.definitions}
            for head in _FUNCTION_HEAD.finditer(code):
                if head["name"] in unseen and _PARAMETERS_AND_BODY.match(code, head.end()):
                    found.add(head["name"])
        return found | {name for name in wanted if self.may_be_pasted(name)}

    def may_be_pasted(self, name: str) -> bool:
        """Whether a macro may put the name together with `##`."""
        parts = (name[a:b] for a in range(len(name)) for b in range(a + 1, len(name) + 1))
        return bool(self._pasted_words) and not self._pasted_words.isdisjoint(parts)

    @cached_property
    def _pasted_words(self) -> set[str]:
        """The arguments of macros that are used outside functions, if any macro pastes."""
        is_pasting = any("##" in re.sub(r",\s*##", "", body) for body in self.macros.values())
        if not is_pasting and not self.mentioning(_PASTING_MACROS):
            return set()
        names = {name for name, body in self.macros.items() if body.strip()} | _PASTING_MACROS
        words: set[str] = set()
        for path in self.mentioning(names):
            for use in _MACRO_USE.finditer(blank_literals(self.files[path].code)):
                if use["name"] in names and not self.parsed(path).bodies.covers(use.start()):
                    # Parentheses after a macro with no parameters are not its arguments.
                    body = self.macros.get(use["name"], " (")
                    has_arguments = use["arguments"] and body.startswith(" (")
                    words.update(words_in(use["arguments"] if has_arguments else body))
        return words

    @cached_property
    def _words(self) -> dict[str, set[str]]:
        return {path: set(words_in(active.code)) for path, active in self.files.items()}


def _reachable(start: Iterable[str], edges: Mapping[str, set[str]]) -> set[str]:
    reached, pending = set(start), list(start)
    while pending:
        new = edges.get(pending.pop(), set()) - reached
        reached |= new
        pending += new
    return reached


def _has_other_code(section: Section) -> bool:
    """Only C++ and CUDA are parsed."""
    has_c = any(path.endswith(tuple(C_LANGUAGES)) for path in section.src)
    return has_c or bool(section.libraries or section.link_flags)


def _links_libraries(root: Path) -> bool:
    """Whether the flags or CMakeLists.txt may link a library that Kiln knows nothing of."""
    lists = root / "CMakeLists.txt"
    text = lists.read_text(errors="replace") if lists.is_file() else ""
    flags = " ".join(os.environ.get(name, "") for name in ("LDFLAGS", "CMAKE_ARGS"))
    has_library = re.search(r"(^|[\s=,\"'])-l|\.(a|o|so)\b", flags)
    return bool(has_library or text.partition("kiln_add_kernel()")[2].strip())
