"""A variant's `metadata.json`, whichever builder wrote it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict, cast

from kernel_kiln.util import storage

METADATA_FILE = "metadata.json"
# One table of `kernel-depends`: a `repo-id`, with a `version` or a `revision`.
KernelDepend = Mapping[str, Any]


class BackendInfo(TypedDict):
    type: str
    archs: NotRequired[list[str]]


class Digest(TypedDict):
    algorithm: str
    # Each file's hash, in base64.
    files: dict[str, str]


class KilnInfo(TypedDict):
    format: int
    version: str
    release: bool
    profile: str
    focused: NotRequired[bool]
    # The sources that have the id compiled in. If there are none, a wheel can rename the ops.
    sources_with_id: NotRequired[list[str]]
    # The `Sources` of sources.py, which imports too much to be named here.
    sources: NotRequired[Any]


# Another builder may leave out any key. `kiln check-builds` says which ones the loader needs.
Metadata = TypedDict(
    "Metadata",
    {
        "id": str,
        "name": str,
        "version": int,
        "license": str,
        "upstream": str,
        "source": str,
        "build-layout": str,
        "kernels-minver": str,
        "python-depends": list[str],
        "kernel-depends": list[KernelDepend],
        "backend": BackendInfo,
        "provenance": dict[str, Any],
        "digest": Digest,
        "kiln": KilnInfo,
    },
    total=False,
)


def read_metadata(variant: Path) -> Metadata | None:
    """None if the file is missing, or holds no JSON object."""
    found = storage.load(variant / METADATA_FILE)
    return cast(Metadata, found) if isinstance(found, dict) else None
