"""`captures.jsonl`, which names the outputs that a real run gave for each workload."""

from collections.abc import Mapping
from pathlib import Path

from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.verify.trace.documents import read_lines
from kernel_kiln.verify.model import Stored
from kernel_kiln.verify.trace.trace_folder import read_input

FORMAT = 1
# A lone descriptor stands for the only output, whatever its name.
Capture = Stored | Mapping[str, Stored]
_PLACES = ("captures.jsonl", "results/captures.jsonl")


def captures_file(root: Path) -> Path:
    return next(filter(Path.is_file, (root / place for place in _PLACES)), root / _PLACES[0])


def read_captures(root: Path) -> dict[str, Capture]:
    path = captures_file(root)
    if not path.is_file():
        raise KilnError(
            f"{root} has neither {' nor '.join(_PLACES)}; record one, name its folder with "
            "--capture-root, or use --compare-to reference"
        )
    captures: dict[str, Capture] = {}
    for row in read_lines(path):
        if (version := row.get("format")) and version.count() > FORMAT:
            raise version.fault("a later Kiln wrote it, so upgrade")
        if (uuid := row["uuid"].text()) in captures:
            raise row["uuid"].fault("an earlier row has that too, so remove one")
        expected = row["expected_output"]
        is_lone = any(not isinstance(each.value, dict) for each in expected.entries().values())
        outputs = {}
        for name, node in ({"": expected} if is_lone else expected.entries()).items():
            if not isinstance(stored := read_input(node, None, [root]), Stored):
                raise node.fault("write a safetensors descriptor")
            outputs[name] = stored
        captures[uuid] = outputs[""] if is_lone else outputs
    return captures
