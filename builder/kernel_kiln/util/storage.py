"""Small state files that a crash at any moment leaves either whole or absent."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    partial.write_bytes(content)
    partial.replace(path)


def write_if_changed(path: Path, text: str) -> bool:
    """Leave an equal file untouched, so that its modification time tells Ninja nothing."""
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


def discard(path: Path) -> None:
    """Remove whatever has this name, but never what a link leads to."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


class Memo(Generic[_Value]):
    """A file with one JSON value, which counts only for the key that it was stored under."""

    def __init__(self, path: Path, key: Any) -> None:
        self._path, self._key = path, fingerprint(key)

    def recall(self) -> _Value | None:
        saved = load(self._path)
        is_same_key = isinstance(saved, dict) and saved.get("key") == self._key
        return saved.get("value") if is_same_key else None

    def remember(self, value: _Value) -> None:
        save(self._path, {"key": self._key, "value": value})

    def forget(self) -> None:
        self._path.unlink(missing_ok=True)


def memo(
    path: Path,
    key: Any,
    compute: Callable[[], _Value],
    *,
    is_current: Callable[[_Value], bool] = lambda _: True,
    may_keep: Callable[[_Value], bool] = lambda _: True,
) -> _Value:
    """Return what `compute` gave for the same `key`, if that `is_current`; or else compute it."""
    stored = Memo[_Value](path, key)
    value = stored.recall()
    if value is None or not is_current(value):
        value = compute()
        if may_keep(value):
            stored.remember(value)
    return value
