"""What each object was made from, by content. Ninja and Make know only dates."""

import os
import re
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from kernel_kiln.compile.lookups import Listings, Lookups
from kernel_kiln.util import storage
from kernel_kiln.util.digests import Digests
from kernel_kiln.util.paths import can_normalise
from kernel_kiln.util.state import STATE_FOLDER


class Context(TypedDict):
    """What every compiler launch of one build shares."""

    root: str
    backend: str
    # Covers all that shapes an object, but for its command and the files that the compiler lists.
    key: str
    # The part of that which is the same for the commands that CMakeLists.txt adds.
    toolchain: str
    # The compilers' environment. An empty value unsets the variable.
    variables: dict[str, str]
    headers: list[str]
    system_folders: list[str]
    # Where the compilers search by themselves, whether those folders exist or not.
    compiler_folders: list[str]
    # For C++ and for CUDA, whether the host compiler is gcc.
    is_gcc: dict[str, bool]
    torch_include: str
    trim: bool
    precompile: bool
    split_nvcc: bool
    jobs: int
    memory: int | None
    cache: str | None
    show_commands: bool


class Record(TypedDict):
    source: str
    context: str
    # Without outputs, and with paths relative to the project.
    command: list[str]
    inputs: dict[str, str]
    # The file names that `__has_include` asked about.
    probed: list[str]
    # The project's headers with the name of an input: one more or less may change what is found.
    lookalikes: list[str]
    lookups: Lookups
    needs_real_name: bool
    # Relative to the build folder.
    object: str
    object_digest: str
    # Covers all that shaped the object, and its bytes.
    shape: str


class Records:
    """The records of one build folder, judged against the files as they are now."""

    def __init__(self, folder: Path, context: Context, digests: Digests) -> None:
        self.folder = folder
        self.state = folder / STATE_FOLDER
        self.context = context
        self.digests = digests
        self.listings = Listings(context["root"])
        self._seen: dict[str, str | None] = {}
        self._headers_named: dict[str, list[str]] = {}
        for header in context["headers"]:
            self._headers_named.setdefault(header.rpartition("/")[2], []).append(header)

    @classmethod
    def of_folder(cls, folder: Path) -> "Records":
        state = folder / STATE_FOLDER
        return cls(folder, storage.load(state / "context.json"), Digests(state / "digests.json"))

    def afresh(self) -> "Records":
        """Forget which contents were seen."""
        return Records(self.folder, self.context, self.digests)

    def path(self, source: str, purpose: str = "record") -> Path:
        name = storage.fingerprint([self.context["backend"], source])[:20]
        return self.state / "units" / f"{name}.{purpose}"

    def current(self, source: str) -> Record | None:
        """Return the source's record if its object is what compiling it now would give."""
        record: Record | None = storage.load(self.path(source))
        return None if self.why_stale(record) else record

    def why_stale(self, record: Record | None) -> str | None:
        if not record:
            return "it is new to this build folder"
        if record["context"] != self.context["key"]:
            return "the toolchain or a setting changed"
        if changed := self.changed_input(record):
            return f"{changed} changed"
        lookalikes = self.lookalikes([*record["inputs"], *record["probed"]])
        if moved := set(lookalikes) ^ set(record["lookalikes"]):
            return f"{min(moved)} came or went, and may be the header that it finds"
        if path := self.listings.change_in(record["lookups"]):
            return f"{path} came or went, and may be the header that it finds"
        if record["object_digest"] != self.digests.of(self.folder / record["object"]):
            return "its object is missing or damaged"
        return None

    def changed_input(self, record: Record) -> str | None:
        inputs = record["inputs"].items()
        return next((path for path, digest in inputs if self.input_digest(path) != digest), None)

    def input_digest(self, path: str) -> str | None:
        if path not in self._seen:
            self._seen[path] = self.digests.of(self._rooted(path))
        return self._seen[path]

    def lookalikes(self, paths: list[str]) -> list[str]:
        if not self._headers_named:
            return []
        names = {path.rpartition("/")[2] for path in paths}
        return sorted(header for name in names for header in self._headers_named.get(name, ()))

    def own_files(self, paths: Iterable[str]) -> list[str]:
        """Those that belong neither to the toolchain nor to Kiln."""
        foreign = tuple(f"{folder}/" for folder in (*self.context["system_folders"], self.state))
        return [
            path for path in paths if not os.path.normpath(self._rooted(path)).startswith(foreign)
        ]

    def absolute(self, path: str) -> str:
        rooted = self._rooted(path)
        return os.path.normpath(rooted) if can_normalise(rooted) else rooted

    def _rooted(self, path: str) -> str:
        return path if path.startswith("/") else f"{self.context['root']}/{path}"

    def edited_since(self, paths: list[str], mark: Path) -> bool:
        """Say whether a file, or a link or folder on its way, changed since `mark` was written."""
        end = clock_beside(mark)
        root = Path(self.context["root"])
        on_the_way = {step for path in self.own_files(paths) for step in (root / path).parents}
        try:
            start = mark.stat().st_ctime_ns
            statuses = [os.stat(self._rooted(path)) for path in paths]  # noqa: PTH116
            statuses += [(root / path).lstat() for path in self.own_files(paths)]
            # A folder's two times move together when it gains a file, and apart when it is renamed.
            statuses += [
                status
                for status in map(Path.lstat, on_the_way)
                if stat.S_ISLNK(status.st_mode) or status.st_ctime_ns != status.st_mtime_ns
            ]
        except OSError:
            return True
        return any(start <= status.st_ctime_ns <= end for status in statuses)


def clock_beside(mark: Path) -> int:
    """The file system's time now. Only that can be compared with the dates that it gives."""
    now = mark.with_name(f"{mark.name}-now")
    now.touch()
    return now.stat().st_ctime_ns


def read_depfile(path: Path) -> list[str]:
    """Return the prerequisites of the first rule that gcc or nvcc wrote."""
    rule = os.fsdecode(path.read_bytes()).replace("\\\n", " ").split("\n")[0]
    words = re.findall(r"(?:\\[ #]|[^ \t])+", re.split(r":(?: |$)", rule, maxsplit=1)[1])
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in dict.fromkeys(words)]


def write_depfile(path: Path, inputs: list[str]) -> None:
    words = [re.sub(r"([ #])", r"\\\1", name).replace("$", "$$") for name in dict.fromkeys(inputs)]
    path.write_bytes(os.fsencode(" \\\n ".join(["object:", *words]) + "\n"))
