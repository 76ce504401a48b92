"""The steps that `nvcc --dryrun` lists, and which of them can run side by side.

nvcc preprocesses and parses a file once for the host and once for each architecture, one after
another. Only the known order of steps is taken apart.
"""

import re
import shlex
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

_KNOWN_ORDER = re.compile(r"(preprocess )+cudafe\+\+ (cicc (ptxas )*)+fatbinary host ")
_STEERS_STEPS = re.compile(r"--?(keep|save-temps|t$|threads|time|verbose|v$)")
# nvcc hands its steps to a shell, which would do more with these than split words.
_SHELL_SYNTAX = re.compile(r"[$`\\|;&<>*?~']")
MODULE_ID, STUB, LOWERED = "--module_id_file_name", "--stub_file_name", "--gen_device_file_name"
HOST_TEXT = "--gen_c_file_name"
_OUTPUTS = ("-o", HOST_TEXT, MODULE_ID, STUB, LOWERED)
_NAME_FILES = (*_OUTPUTS, "--include_file_name", "--orig_src_file_name", "--orig_src_path_name")


class UnsplittableError(Exception):
    """nvcc must run whole. The message says why."""


@dataclass(eq=False)
class Step:
    kind: str
    words: list[str]
    log: Path
    after: list["Step"] = field(default_factory=list)

    @property
    def depfile(self) -> Path:
        return self.log.with_suffix(".d")

    def value(self, flag: str) -> str | None:
        return self.words[self.words.index(flag) + 1] if flag in self.words else None

    def output(self) -> str:
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    def options(self) -> list[str]:
        """Its words, without the program and the names of files."""
        inputs = [step.value("-o") for step in self.after]
        return [
            word
            for before, word in pairwise(self.words)
            if before not in _NAME_FILES and word not in inputs
        ]

    def writing(self, output: Path) -> "Step":
        words = list(self.words)
        words[words.index("-o") + 1] = str(output)
        return replace(self, words=words)

    def read_from(self, text: Path) -> None:
        """Take this in place of the preprocessor's output."""
        self.words[self.words.index(self.after[0].value("-o") or "")] = str(text)

    def writing_apart(self, name: str, *flags: str) -> "Step":
        """Another run of cicc, whose files do not get in the way of this one's."""
        log = self.log.with_suffix(f".{name}.log")
        words = [
            str(log.with_suffix(f".{before.strip('-')}")) if before in _OUTPUTS else word
            for before, word in pairwise(["", *self.words])
        ]
        return replace(self, words=[*words, *flags], log=log)


def require_plain_flags(command: list[str]) -> None:
    if any(map(_STEERS_STEPS.match, command)):
        raise UnsplittableError("its flags steer nvcc's steps")


class Steps:
    """One compile. `host` is its last step, which needs all of `parallel`."""

    def __init__(self, listing: str, scratch: Path) -> None:
        self.environment: dict[str, str] = {}
        self.warnings = ""
        steps: list[Step] = []
        for line in listing.splitlines():
            if not line.startswith("#$ "):
                self.warnings += f"{line}\n"
            elif assignment := re.fullmatch(r"#\$ (\w+)=(.*)", line):
                self.environment[assignment[1]] = assignment[2]
            elif not line.startswith(("#$ -- Filter Dependencies --", "#$ rm ")):
                text = line[3:].replace("$CICC_PATH", self.environment.get("CICC_PATH", ""))
                steps.append(_read_step(text, scratch / f"{len(steps)}.log"))
        if not _KNOWN_ORDER.fullmatch("".join(f"{step.kind} " for step in steps)):
            raise UnsplittableError("its steps are of an unknown kind")
        *self.parallel, self.host = steps
        for index, step in enumerate(self.parallel):
            _connect(step, self.parallel[:index])
        readers = self.of_kind("cudafe++", "cicc")
        if Counter(first for step in readers for first in step.after) != Counter(
            self.of_kind("preprocess")
        ):
            raise UnsplittableError("its passes do not each preprocess once")
        # The host's half includes the stub of one architecture.
        stub = Path(readers[0].value(STUB) or "").name
        writers = [step for step in readers[1:] if Path(step.value(STUB) or "").name == stub]
        if len(writers) != 1:
            raise UnsplittableError("its stub is not known")
        (self.stub_writer,) = writers

    def of_kind(self, *kinds: str) -> list[Step]:
        return [step for step in self.parallel if step.kind in kinds]


def _read_step(text: str, log: Path) -> Step:
    if _SHELL_SYNTAX.search(text):
        raise UnsplittableError("a step needs a shell")
    words = shlex.split(text)
    if "-E" in words:
        return Step("preprocess", words, log)
    return Step("host" if "-c" in words else Path(words[0]).name, words, log)


def _connect(step: Step, earlier: list[Step]) -> None:
    """Make it wait for just what it reads."""
    if step.kind == "preprocess":
        step.words += ["-MD", "-MF", str(step.depfile)]
    elif step.kind != "fatbinary":
        step.after = [other for other in earlier if other.value("-o") in step.words]
        if not step.after or (step.kind != "ptxas" and MODULE_ID not in step.words):
            raise UnsplittableError(f"the inputs of {step.kind} are not known")
    # cicc would wait for the id that cudafe++ writes. It can work out the same one itself.
    if step.kind == "cicc":
        step.words[step.words.index(MODULE_ID) + 1] = str(step.log.with_suffix(".id"))
        step.words.insert(1, "--gen_module_id_file")
