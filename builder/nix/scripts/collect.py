"""Gather variants in one folder, as real files that can be copied anywhere.

The commit enters only here, so that a new one compiles, links and audits nothing again.
"""

import json
from pathlib import Path

from derivation import copy_writable, out, spec
from kernel_kiln.cli.reporting import reported
from kernel_kiln.hub.card import render_card
from kernel_kiln.project.reader import read_project
from kernel_kiln.variant.metadata import METADATA_FILE, read_metadata
from kernel_kiln.variant.provenance import GitSource, provenance


def add_variant(built: str, target: Path, source: GitSource) -> None:
    copy_writable(built, target)
    metadata = read_metadata(target)
    assert metadata is not None
    metadata["provenance"] = provenance(source)
    (target / METADATA_FILE).write_text(json.dumps(metadata, indent=2) + "\n")


def add_card_and_benchmarks(root: Path, target: Path) -> None:
    card = render_card(read_project(root))
    if card is not None:
        (target / "CARD.md").write_text(card)
    for script in root.glob("benchmarks/benchmark*.py"):
        (target / "benchmarks").mkdir(exist_ok=True)
        (target / "benchmarks" / script.name).write_bytes(script.read_bytes())


if __name__ == "__main__":
    with reported():
        for part in spec()["parts"]:
            for name, built in part["variants"].items():
                add_variant(built, out() / part["folder"] / name, GitSource(**spec()["provenance"]))
            if part["source"]:
                add_card_and_benchmarks(Path(part["source"]), out() / part["folder"])
