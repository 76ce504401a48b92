"""The scripts that CMake read while configuring, from its file API."""

from pathlib import Path

from kernel_kiln import storage

_API = ".cmake/api/v1"


def request(folder: Path) -> None:
    storage.write_if_changed(folder / _API / "query/cmakeFiles-v1", "")


def read(folder: Path) -> list[str]:
    """Return those that are neither CMake's nor generated, relative to the project if inside it."""
    replies = folder / _API / "reply"
    index = storage.load(max(replies.glob("index-*.json")))
    inputs = storage.load(replies / index["reply"]["cmakeFiles-v1"]["jsonFile"])["inputs"]
    return sorted(
        {
            entry["path"]
            for entry in inputs
            if not (entry.get("isCMake") or entry.get("isGenerated"))
        }
    )
