"""The files, in Make's syntax, in which a compiler lists what it read."""

import os
import re
from pathlib import Path


def read_depfile(path: Path) -> list[str]:
    """Return the prerequisites of the first rule."""
    rule = os.fsdecode(path.read_bytes()).replace("\\\n", " ").split("\n")[0]
    prerequisites = re.split(r":(?: |$)", rule, maxsplit=1)[1]
    words = re.findall(r"(?:\\[ #]|[^ \t])+", prerequisites)
    return [re.sub(r"\\([ #])|\$(\$)", r"\1\2", word) for word in dict.fromkeys(words)]


def write_depfile(path: Path, inputs: list[str]) -> None:
    words = [re.sub(r"([ #])", r"\\\1", name).replace("$", "$$") for name in dict.fromkeys(inputs)]
    path.write_bytes(os.fsencode(" \\\n ".join(["object:", *words]) + "\n"))
