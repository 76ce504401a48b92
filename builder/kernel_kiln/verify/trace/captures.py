"""`captures.jsonl`, which names the outputs that a real run gave for each workload."""

from pathlib import Path

from kernel_kiln.util import KilnError
from kernel_kiln.verify.model import Capture, Stored
from kernel_kiln.verify.trace.documents import JsonNode, read_lines
from kernel_kiln.verify.trace.trace_folder import read_input

FORMAT = 1
_PLACES = ("captures.jsonl", "results/captures.jsonl")


def captures_file(root: Path) -> Path:
    return next(filter(Path.is_file, (root / place for place in _PLACES)), root / _PLACES[0])


def read_captures(root: Path) -> dict[str, Capture]:
    path = captures_file(root)
    if not path.is_file():
        hint = "record one, name its folder with --capture-root, or use --compare-to reference"
        raise KilnError(f"{root} has neither {' nor '.join(_PLACES)}; {hint}", "bad-trace")
    captures: dict[str, Capture] = {}
    for row in read_lines(path):
        if (version := row.get("format")) and version.count() > FORMAT:
            raise version.error("a later Kiln wrote it, so upgrade")
        if (uuid := row["uuid"].text()) in captures:
            raise row["uuid"].error("an earlier row has that too, so remove one")
        expected = row["expected_output"]
        entries = expected.entries()
        if all(isinstance(each.value, dict) for each in entries.values()):
            captures[uuid] = {name: _read_output(node, root) for name, node in entries.items()}
        else:
            captures[uuid] = _read_output(expected, root)
    return captures


def _read_output(node: JsonNode, root: Path) -> Stored:
    stored = read_input(node, None, [root])
    if not isinstance(stored, Stored):
        raise node.error("write a safetensors descriptor")
    return stored
