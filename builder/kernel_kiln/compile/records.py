"""What each object was made from, by content. Build tools know only modification times."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from kernel_kiln.compile.lookups import Listings, Lookups
from kernel_kiln.util import BuildState, Digests, UnitFile, storage
from kernel_kiln.util.focus import FocusedKernels, Wanted
from kernel_kiln.util.paths import can_normalise


class Compiler(TypedDict):
    is_nvcc: bool
    # Of the compiler itself, or of nvcc's host compiler.
    is_gcc: bool


class Context(TypedDict):
    """What every compiler launch of one build shares."""

    root: str
    backend: str
    # A hash of all that affects an object, but for its command and the files that it includes.
    key: str
    # The part of that which is the same for the commands that CMakeLists.txt adds.
    toolchain: str
    # The compilers' environment. An empty value unsets the variable.
    variables: dict[str, str]
    headers: list[str]
    # The sources that build.toml lists outside the project, as in `../common/x.cpp`.
    shared_sources: list[str]
    system_folders: list[str]
    # Where the compilers search by themselves, whether those folders exist or not.
    compiler_folders: list[str]
    # By the suffix of the source.
    compilers: dict[str, Compiler]
    torch_include: str
    trim: bool
    precompile: bool
    split_nvcc: bool
    # As in the settings.
    shards: int | None
    release: bool
    focus: Wanted | None
    head_starts: bool
    jobs: int
    memory: int | None
    cache: str | None
    show_commands: bool


class Record(TypedDict):
    """What one object was made from."""

    source: str
    context: str
    # Without outputs, and with paths relative to the project.
    command: list[str]
    inputs: dict[str, str]
    # The file names that `__has_include` asked about.
    probed: list[str]
    # The project's headers with the name of an input: one more or less may change what is found.
    shadowing_headers: list[str]
    lookups: Lookups
    needs_real_name: bool
    focus: FocusedKernels | None
    # Relative to the build folder.
    object: str
    object_digest: str
    # Covers all that affected the object, and its bytes.
    input_hash: str


class Records:
    """The records of one build folder, judged against the files as they are now."""

    def __init__(self, folder: Path, context: Context, digests: Digests) -> None:
        self.folder = folder
        self.state = BuildState(folder)
        self.context = context
        self.digests = digests
        self.listings = Listings(context["root"])
        self._seen: dict[str, str | None] = {}
        self._headers_named: dict[str, list[str]] = {}
        for header in context["headers"]:
            self._headers_named.setdefault(header.rpartition("/")[2], []).append(header)

    @classmethod
    def of_folder(cls, folder: Path) -> "Records":
        state = BuildState(folder)
        return cls(folder, storage.load(state.context), Digests(state.digests))

    def afresh(self) -> "Records":
        """Forget which contents were seen."""
        return Records(self.folder, self.context, self.digests)

    def unit_file(self, source: str, kind: UnitFile) -> Path:
        return self.state.unit_file(self.context["backend"], source, kind)

    def queue_mark(self, source: str) -> Path:
        return self.state.queue / self.unit_file(source, UnitFile.RECORD).stem

    def compiler_of(self, source: str) -> Compiler:
        return self.context["compilers"][Path(source).suffix]

    def current(self, source: str) -> Record | None:
        """Return the source's record if its object is what compiling it now would give."""
        record: Record | None = storage.load(self.unit_file(source, UnitFile.RECORD))
        return None if self.why_stale(record) else record

    def why_stale(self, record: Record | None) -> str | None:
        if not record:
            return "it is new to this build folder"
        if record["context"] != self.context["key"]:
            return "the toolchain or a setting changed"
        if self._lacks_wanted_kernel(record):
            return "it lacks a kernel that is wanted now"
        if changed := self.changed_input(record["inputs"]):
            return f"{changed} changed"
        shadowing = self.shadowing_headers([*record["inputs"], *record["probed"]])
        if moved := set(shadowing) ^ set(record["shadowing_headers"]):
            return f"{min(moved)} came or went, and may be the header that it finds"
        if path := self.listings.change_in(record["lookups"]):
            return f"{path} came or went, and may be the header that it finds"
        if record["object_digest"] != self.digests.of(self.folder / record["object"]):
            return "its object is missing or damaged"
        return None

    def _lacks_wanted_kernel(self, record: Record) -> bool:
        """Without --focus, all are wanted."""
        left_out, wanted = record["focus"] and record["focus"]["left_out"], self.context["focus"]
        if not left_out:
            return False
        if not wanted or record["source"] in wanted["whole_sources"]:
            return True
        return not set(wanted["kernels"]).isdisjoint(left_out.values())

    def changed_input(self, digests: dict[str, str]) -> str | None:
        return next((path for path in digests if self.input_digest(path) != digests[path]), None)

    def input_digest(self, path: str) -> str | None:
        if path not in self._seen:
            self._seen[path] = self.digests.of(self._rooted(path))
        return self._seen[path]

    def shadowing_headers(self, paths: list[str]) -> list[str]:
        if not self._headers_named:
            return []
        names = {path.rpartition("/")[2] for path in paths}
        return sorted(header for name in names for header in self._headers_named.get(name, ()))

    def own_files(self, paths: Iterable[str]) -> list[str]:
        """Those that belong neither to the toolchain nor to Kiln."""
        folders = (*self.context["system_folders"], self.state.path)
        foreign = tuple(f"{folder}/" for folder in folders)
        return [p for p in paths if not os.path.normpath(self._rooted(p)).startswith(foreign)]

    def existing_own_files(self, names: Iterable[str]) -> set[str]:
        """For the names in line markers, which need not be those of files."""
        return {path for path in self.own_files(names) if Path(self._rooted(path)).is_file()}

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
            for status in map(Path.lstat, on_the_way):
                # A folder's two times move together when it gains a file, and apart on a rename.
                if stat.S_ISLNK(status.st_mode) or status.st_ctime_ns != status.st_mtime_ns:
                    statuses.append(status)
        except OSError:
            return True
        return any(start <= status.st_ctime_ns <= end for status in statuses)


def clock_beside(mark: Path) -> int:
    """The file system's time now. Only that can be compared with the times of its files."""
    now = mark.with_name(f"{mark.name}-now")
    now.touch()
    return now.stat().st_ctime_ns


def split_command(arguments: list[str], context: Context) -> tuple[str, list[str], dict[str, str]]:
    """Return the source, the command without its outputs, and those outputs by their flags.

    Paths in the project become relative, so that they are the same in every checkout.
    """
    root = context["root"]
    # CMake makes these absolute.
    shared = {os.path.normpath(f"{root}/{path}"): path for path in context["shared_sources"]}

    def relative(path: str) -> str:
        return "." if path == root else shared.get(path) or path.removeprefix(f"{root}/")

    command, outputs = arguments[:1], {}
    words = iter(arguments[1:])
    for word in words:
        if word in ("-o", "-MF", "-MT"):
            outputs[word] = next(words)
        elif word.startswith("-I"):
            command.append("-I" + relative(word[2:]))
        elif word != "-MD":
            command.append(relative(word))
    after_last_c = len(command) - command[::-1].index("-c")
    return command[after_last_c], command, outputs


def hashed_command(command: list[str]) -> list[str]:
    """The number of threads does not affect the object."""
    return [word for word in command if not word.startswith("--threads=")]
