"""The files that one backend compiles or includes, each read once and parsed only if needed."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from kernel_kiln.check.conditions import Active, active_code, backend_macros, without_literals
from kernel_kiln.check.parsing import Parsed, parse
from kernel_kiln.check.signatures import redefines_plain_type
from kernel_kiln.project.model import LANGUAGES, Project, Section

_REGISTRATION = re.compile(r"(?:\.|->)\s*(?:template\s+)?(?:def|impl|fallback)\s*[(<]")
_ALIAS = re.compile(r"\busing\s+(?P<name>\w+)\s*=(?P<target>[^;]*);")
_TYPEDEF = re.compile(r"\btypedef\b(?P<target>[^;]*?)\b(?P<name>\w+(?:\s*,[\s*&]*\w+)*)\s*;")
_LIBRARY = re.compile(r"TORCH_LIBRARY\w*\s*\(\s*(\w+)")
_NO_RETURN = re.compile(r"noreturn_*[\s)\]]+[^;{(]*?(\w+)\s*\(")
_INCLUDE_FLAG = re.compile(r"--?(include|pre-include|I|isystem|iquote|idirafter|imacros)")
# Of registration.h and of Torch.
_PASTING = {"CONCAT", "C10_CONCATENATE"}
_LOOKS_DEFINED = re.compile(r"\s*\([^;{}]*\)\s*(?:noexcept\s*)?\{")


class Sources:
    def __init__(self, project: Project, backend: str) -> None:
        self._root = project.root
        self._known = backend_macros(backend, project.framework)
        self.files: dict[str, Active] = {}
        self._parsed: dict[str, Parsed] = {}
        self._includes: dict[str, set[str]] = {}
        sections = [section for section in project.sections if section.backend == backend]
        libraries = [project.header_libraries.get(n) for s in sections for n in s.depends]
        self._shared_folders = ["csrc"] + [
            f"{library.path}/{folder}"
            for library in libraries
            if library and library.path
            for folder in library.include
        ]
        # Whether definitions may come from something that Kiln does not read.
        self.is_partial = any(library and not library.path for library in libraries)
        self.links_more = _links_more(project.root)
        self.is_partial |= self.links_more
        flags = [f for s in (project.binding, *sections) for f in (*s.cxx_flags, *s.cuda_flags)]
        flags += os.environ.get("CXXFLAGS", "").split() + os.environ.get("CUDAFLAGS", "").split()
        self._flag_macros = dict(re.findall(r"-[DU]\s*(\w+)(\S*)", " ".join(flags)))
        self.is_partial |= any(map(_INCLUDE_FLAG.match, flags))
        # Macros that may or may not be defined at a given line.
        self._contested = set(self._flag_macros)
        # The binding's files, and whether each is included only under an unknown condition.
        self.binding = self._read_all(project.binding, sections)
        if contested := self._defined_elsewhere():
            self._contested |= contested
            self.binding = self._read_all(project.binding, sections)

    def _read_all(self, binding: Section, sections: list[Section]) -> dict[str, bool]:
        self._known = {k: v for k, v in self._known.items() if k not in self._contested}
        self.files.clear()
        reached = self._read(binding)
        for section in sections:
            self._read(section)
        return reached

    def _defined_elsewhere(self) -> set[str]:
        """The backend's macros that a file changes, and the guards that a second file defines."""
        counts = Counter(name for active in self.files.values() for name in active.macros)
        guards = {name for active in self.files.values() for name in active.guards}
        return (self._known.keys() & counts.keys()) | {name for name in guards if counts[name] > 1}

    def compiled_with(self, path: str) -> set[str]:
        """The files of each translation unit that `path` is part of."""
        included_by: dict[str, set[str]] = {}
        for outer, inners in self._includes.items():
            for inner in inners:
                included_by.setdefault(inner, set()).add(outer)
        return _reachable(_reachable({path}, included_by), self._includes)

    @cached_property
    def aliases(self) -> list[tuple[str, str]]:
        """The name and the target of each type alias, in whatever scope."""
        return [
            (name, found["target"])
            for active in self.files.values()
            for pattern in (_ALIAS, _TYPEDEF)
            for found in pattern.finditer(active.code)
            for name in re.findall(r"\w+", found["name"])
        ]

    @cached_property
    def libraries(self) -> set[str]:
        """The namespaces that ops are registered in, as they are written."""
        return {name for active in self.files.values() for name in _LIBRARY.findall(active.code)}

    @cached_property
    def _exits(self) -> set[str]:
        """The functions that never return, and the macros that always leave a block."""
        names = {name for active in self.files.values() for name in _NO_RETURN.findall(active.code)}
        for name, body in self.macros.items():
            words = set(re.findall(r"\w+", body))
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
        found = dict(self._flag_macros)
        for active in self.files.values():
            for name, body in active.macros.items():
                found[name] = found.get(name, "") + body
        return found

    @cached_property
    def registering(self) -> list[str]:
        return [path for path, active in self.files.items() if _REGISTRATION.search(active.code)]

    @cached_property
    def registers_unseen(self) -> bool:
        """Whether a macro registers ops, or the parser missed a registration."""
        texts = [*self.macros.values(), *(self.files[path].code for path in self.registering)]
        written = sum(len(_REGISTRATION.findall(text)) for text in texts)
        return written > sum(len(self.parsed(path).registrations) for path in self.registering)

    def parsed(self, path: str) -> Parsed:
        if path not in self._parsed:
            with_bodies = path in self.binding or bool(_REGISTRATION.search(self.files[path].code))
            self._parsed[path] = parse(path, self.files[path], self._exits, with_bodies=with_bodies)
        return self._parsed[path]

    def mentioning(self, names: Iterable[str]) -> list[str]:
        wanted = set(names)
        return [path for path, words in self._words.items() if not wanted.isdisjoint(words)]

    def all_words(self) -> set[str]:
        return set().union(*self._words.values())

    def unfollowed(self, names: Iterable[str]) -> set[str]:
        """Those names that a macro, or code that the parser gave up on, may define."""
        wanted = set(names)
        found = wanted & {*self.macros, *re.findall(r"\w+", " ".join(self.macros.values()))}
        found |= wanted & {name for active in self.files.values() for name in active.weak}
        for path in self.mentioning(wanted):
            code, parsed = without_literals(self.files[path].code), self.parsed(path)
            for word in re.finditer(r"\w+", code):
                if word[0] in wanted and not parsed.understands(word.start()):
                    found.add(word[0])
            # After a misread brace, a definition is taken for a call in another function.
            unseen = wanted - {function.name for function in parsed.definitions}
            for word in re.finditer(r"(?m)^[\w:<>&*, \t]*?\b(\w+)(?=\s*\()", code):
                if word[1] in unseen and _LOOKS_DEFINED.match(code, word.end()):
                    found.add(word[1])
        return found | {name for name in wanted if self.may_be_pasted(name)}

    def may_be_pasted(self, name: str) -> bool:
        parts = (name[a:b] for a in range(len(name)) for b in range(a + 1, len(name) + 1))
        return bool(self._pasted_words) and not self._pasted_words.isdisjoint(parts)

    @cached_property
    def _pasted_words(self) -> set[str]:
        """The arguments of macros that are used outside functions, if any macro pastes."""
        is_pasting = any("##" in re.sub(r",\s*##", "", body) for body in self.macros.values())
        if not is_pasting and not self.mentioning(_PASTING):
            return set()
        names = {name for name, body in self.macros.items() if body.strip()} | _PASTING
        words: set[str] = set()
        for path in self.mentioning(names):
            code = without_literals(self.files[path].code)
            for call in re.finditer(r"\b(\w+)(?=\s*\(([^;{}]*?)\)|\s*;?\s*\n)", code):
                if call[1] in names and not self.parsed(path).in_body(call.start()):
                    # Parentheses after a macro with no parameters are not its arguments.
                    body = self.macros.get(call[1], " (")
                    text = call[2] if call[2] and body.startswith(" (") else body
                    words.update(re.findall(r"\w+", text))
        return words

    @cached_property
    def _words(self) -> dict[str, set[str]]:
        return {path: set(re.findall(r"\w+", active.code)) for path, active in self.files.items()}

    def _read(self, section: Section) -> dict[str, bool]:
        folders = [*section.include, *self._shared_folders]
        reached: dict[str, bool] = {}
        pending = [(path, False) for path in section.src if Path(path).suffix in LANGUAGES]
        while pending:
            path, in_doubt = pending.pop()
            if reached.get(path, 2) <= in_doubt:
                continue
            reached[path] = in_doubt
            if path not in self.files:
                text = (self._root / path).read_text(errors="replace")
                self.files[path] = active_code(text, self._known, self._contested)
            for written, is_conditional in self.files[path].includes:
                self.is_partial |= not written.startswith(('"', "<"))
                beside = [os.path.dirname(path)] if written.startswith('"') else []  # noqa: PTH120
                places = (os.path.normpath(Path(f, written[1:-1])) for f in (*beside, *folders))
                if found := next((p for p in places if (self._root / p).is_file()), None):
                    self._includes.setdefault(path, set()).add(found)
                    pending.append((found, in_doubt or is_conditional))
        return reached


def _reachable(start: set[str], edges: Mapping[str, set[str]]) -> set[str]:
    reached, pending = set(start), list(start)
    while pending:
        new = edges.get(pending.pop(), set()) - reached
        reached |= new
        pending += new
    return reached


def _links_more(root: Path) -> bool:
    lists = root / "CMakeLists.txt"
    text = lists.read_text(errors="replace") if lists.is_file() else ""
    flags = " ".join(os.environ.get(name, "") for name in ("LDFLAGS", "CMAKE_ARGS"))
    has_library = re.search(r"(^|[\s=,\"'])-l|\.(a|o|so)\b", flags)
    return bool(has_library or text.partition("kiln_add_kernel()")[2].strip())
