"""What each object was made from, by content. Ninja and Make know only dates."""

import os
import re
from pathlib import Path
from typing import TypedDict

from kernel_kiln import storage
from kernel_kiln.digests import Digests

STATE_FOLDER = "kiln-state"


class Context(TypedDict):
    """What every compiler launch of one build shares."""

    root: str
    backend: str
    # Covers the toolchain and `variables`.
    key: str
    variables: dict[str, str]
    headers: list[str]
    system_folders: list[str]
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
    needs_real_name: bool
    # Relative to the build folder.
    object: str
    object_digest: str
    # Covers all that shaped the object.
    shape: str


class Records:
    """The records of one build folder, judged against the files as they are now."""

    def __init__(self, folder: Path, context: Context, digests: Digests) -> None:
        self.folder = folder
        self.context = context
        self.digests = digests
        self._seen: dict[str, str | None] = {}

    def path(self, source: str, purpose: str = "record") -> Path:
        name = storage.fingerprint([self.context["backend"], source])[:20]
        return self.folder / STATE_FOLDER / "units" / f"{name}.{purpose}"

    def current(self, source: str, purpose: str = "record") -> Record | None:
        """Return the source's record if its object is what compiling it now would give."""
        record: Record | None = storage.load(self.path(source, purpose))
        if (
            record
            and record["context"] == self.context["key"]
            and all(self.input_digest(path) == digest for path, digest in record["inputs"].items())
            and record["lookalikes"] == self.lookalikes([*record["inputs"], *record["probed"]])
            and record["object_digest"] == self.digests.of(self.folder / record["object"])
        ):
            return record
        return None

    def input_digest(self, path: str) -> str | None:
        if path not in self._seen:
            absolute = path if path.startswith("/") else f"{self.context['root']}/{path}"
            self._seen[path] = self.digests.of(absolute)
        return self._seen[path]

    def lookalikes(self, paths: list[str]) -> list[str]:
        names = {path.rpartition("/")[2] for path in paths}
        return [header for header in self.context["headers"] if header.rpartition("/")[2] in names]


def read_depfile(path: Path) -> list[str]:
    """Return the prerequisites of the first rule that gcc or nvcc wrote."""
    rule = os.fsdecode(path.read_bytes()).replace("\\\n", " ").split("\n")[0]
    words = re.findall(r"(?:\\[ #]|[^ \t])+", re.split(r":(?: |$)", rule, maxsplit=1)[1])
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in dict.fromkeys(words)]
