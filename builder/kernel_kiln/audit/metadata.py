"""Whether the loader can parse a variant's `metadata.json`, whichever builder wrote it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kernel_kiln.audit.findings import AuditResults
from kernel_kiln.audit.variant_files import required_keys
from kernel_kiln.project.checks import Check, array, matching, one_of, table, whole_number
from kernel_kiln.project.faults import Fault, Key, shown
from kernel_kiln.project.model import BACKENDS
from kernel_kiln.project.schema import GIT_URL, NAME_PATTERN, kernel_dependency
from kernel_kiln.util.diagnostics import Diagnostic
from kernel_kiln.variant.metadata import METADATA_FILE, Metadata, read_metadata

_TEXT = matching(r"(?s).*", "a string")
_BASE64 = matching(r"([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?", "base64")
_COMMIT = matching(r"[0-9a-fA-F]{40}|[0-9a-fA-F]{64}", "a whole commit id")


def check_metadata(variants: list[Path]) -> AuditResults:
    return AuditResults({path.name: _findings(read_metadata(path)) for path in variants})


def require_valid_metadata(variants: list[Path]) -> dict[Path, Metadata]:
    """Return each variant's metadata, or raise one error for the problems of all."""
    check_metadata(variants).enforce()
    return {variant: read_metadata(variant) or {} for variant in variants}


def _findings(metadata: Metadata | None) -> list[Diagnostic]:
    return list(required_keys(metadata)) or [
        Diagnostic("metadata", f"{'.'.join(map(str, each.key))}: {each.text}", place=METADATA_FILE)
        for each in _METADATA(metadata, ())
    ]


def _object(fields: Mapping[str, Check], required: tuple[str, ...] = ()) -> Check:
    """The loader ignores unknown keys, and takes null for an absent one."""

    def check(value: Any, key: Key) -> Iterator[Fault]:
        if isinstance(value, dict):
            value = {name: value[name] for name in fields if value.get(name) is not None}
        return table(fields, required)(value, key)

    return check


def _hashes(value: Any, key: Key) -> Iterator[Fault]:
    names = value if isinstance(value, dict) else ()
    return table(dict.fromkeys(names, _BASE64))(value, key)


def _boolean(value: Any, key: Key) -> Iterator[Fault]:
    if not isinstance(value, bool):
        yield Fault(key, f"expected true or false; found {shown(value)}")


_ORIGIN = {"commit": _COMMIT, "sha": _COMMIT, "dirty": _boolean}
_METADATA = _object(
    {
        "name": matching(NAME_PATTERN, "lower-case letters, digits and inner dashes"),
        "version": whole_number,
        "python-depends": array(_TEXT),
        "backend": _object({"type": one_of(*BACKENDS, "agnostic")}),
        "build-layout": one_of("files", "zip"),
        "kernels-minver": matching(r"[0-9]+\.[0-9]+\.[0-9]+", 'three numbers, such as "0.14.0"'),
        "kernel-depends": array(kernel_dependency),
        "upstream": GIT_URL,
        "source": GIT_URL,
        "digest": _object(
            {"algorithm": one_of("sha256", "sha512"), "files": _hashes}, ("algorithm", "files")
        ),
        "provenance": _object(
            {
                "kernel-builder": _object({"version": _TEXT}, ("version",)),
                "kernel": _object(_ORIGIN, ("dirty",)),
            },
            ("kernel-builder",),
        ),
    }
)
