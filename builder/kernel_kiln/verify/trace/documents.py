"""JSON and JSON Lines files, whose errors name their file, line and key."""

import json
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernel_kiln.util import KilnError
from kernel_kiln.verify.report.table import printable

_LONGEST_SHOWN = 60


@dataclass(frozen=True)
class JsonNode:
    """A JSON value that knows where it was read, so that an error can say so."""

    value: Any
    place: str
    key: str = ""

    def error(self, hint: str) -> KilnError:
        found = printable(json.dumps(self.value, ensure_ascii=False))
        if len(found) > _LONGEST_SHOWN:
            found = f"{found[:_LONGEST_SHOWN]}..."
        return self._problem(f"is {found}; {hint}")

    def entries(self) -> dict[str, "JsonNode"]:
        if not isinstance(self.value, dict):
            raise self.error("write an object")
        prefix = f"{self.key}." if self.key else ""
        return {key: JsonNode(value, self.place, prefix + key) for key, value in self.value.items()}

    def get(self, name: str) -> "JsonNode | None":
        node = self.entries().get(name)
        return None if node is None or node.value is None else node

    def __getitem__(self, name: str) -> "JsonNode":
        if node := self.get(name):
            return node
        raise self._problem(f"has no {name}; add it")

    def items(self) -> list["JsonNode"]:
        if not isinstance(self.value, list):
            raise self.error("write a list")
        return [JsonNode(v, self.place, f"{self.key}[{i}]") for i, v in enumerate(self.value)]

    def text(self) -> str:
        if not isinstance(self.value, str) or not self.value:
            raise self.error("write some text, in quotes")
        return self.value

    def choice(self, choices: Collection[str]) -> str:
        if not isinstance(self.value, str) or self.value not in choices:
            raise self.error(f"use one of: {', '.join(choices)}")
        return self.value

    def count(self) -> int:
        if not self._is_amount() or self.value != int(self.value):
            raise self.error("write a whole number, 0 or more")
        return int(self.value)

    def amount(self) -> float:
        if not self._is_amount():
            raise self.error("write a number, 0 or more")
        return float(self.value)

    def _problem(self, text: str) -> KilnError:
        return KilnError(f"{self.place}: {self.key or 'the top level'} {text}", "bad-trace")

    def _is_amount(self) -> bool:
        return type(self.value) in (int, float) and 0 <= self.value < math.ldexp(1, 63)


def files_in(folder: Path, suffix: str) -> list[Path]:
    """Hidden files are skipped, since editors and archivers leave copies so."""
    paths = sorted(folder.rglob(f"*{suffix}"))
    return [p for p in paths if not any(n.startswith(".") for n in p.relative_to(folder).parts)]


def read_json(path: Path) -> JsonNode:
    return JsonNode(_parse(_text(path), path, 1), str(path))


def read_lines(path: Path) -> Iterator[JsonNode]:
    for number, line in enumerate(_text(path).split("\n"), 1):
        if line.strip():
            yield JsonNode(_parse(line, path, number), f"{path}:{number}")


def append_line(path: Path, value: Any) -> None:
    # Readers refuse the lone surrogates that stand for a log's undecodable bytes.
    line = json.dumps(value, ensure_ascii=False).encode(errors="replace") + b"\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        file.write(line if file.read(1) in (b"", b"\n") else b"\n" + line)


def _text(path: Path) -> str:
    content = path.read_bytes()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise KilnError(f"{path} is not UTF-8; save it with that encoding", "bad-trace") from None


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        form = "one JSON object on each line" if path.suffix == ".jsonl" else "plain JSON"
        cause = getattr(error, "msg", error)
        raise KilnError(f"{path}:{line}: {cause}; write {form}", "bad-trace") from None
