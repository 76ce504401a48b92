"""Small state files that a crash at any moment leaves either whole or absent."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_bytes(content)
    partial.replace(path)


def write_if_changed(path: Path, text: str) -> bool:
    """Leave an equal file untouched, so that its date tells Ninja nothing."""
    content = os.fsencode(text)
    is_changed = not path.is_file() or path.read_bytes() != content
    if is_changed:
        write_atomically(path, content)
    return is_changed


def save(path: Path, value: Any) -> None:
    write_if_changed(path, json.dumps(value))


def load(path: Path) -> Any:
    """Return what `save` stored, or None: lost state only means that work is done again."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
