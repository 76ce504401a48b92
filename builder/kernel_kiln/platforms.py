"""The backends and systems of platforms.toml, which explains each field."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple


class BackendEntry(NamedTuple):
    name: str
    tag: str
    languages: Mapping[str, str]
    toolkit_key: str


class System(NamedTuple):
    name: str
    machine: str
    conda_subdir: str
    conda_triple: str
    debian_triple: str
    dynamic_loader: str
    links_with_gold: bool
    gcc: int
    emulated_cpu: str


_TABLE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
BACKEND_TABLE = {entry["name"]: BackendEntry(**entry) for entry in _TABLE["backend"]}
DEVICE_LANGUAGES = {
    suffix: name for entry in BACKEND_TABLE.values() for suffix, name in entry.languages.items()
}
SYSTEMS = {entry["name"]: System(**entry) for entry in _TABLE["system"]}
