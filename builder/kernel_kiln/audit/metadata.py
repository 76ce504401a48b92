"""Whether the loader can parse a variant's `metadata.json`, whichever builder wrote it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from kernel_kiln.audit.findings import AuditResults
from kernel_kiln.audit.variant_files import required_keys
from kernel_kiln.project.config_file import Key
from kernel_kiln.project.model import BACKENDS
from kernel_kiln.project.schema import GIT_URL, KERNEL_DEPENDENCY, NAME_PATTERN
from kernel_kiln.project.validators import (
    WHOLE_NUMBER,
    Validator,
    array,
    as_table,
    matching,
    one_of,
    satisfying,
    table,
)
from kernel_kiln.util import Diagnostic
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
        for each in _METADATA.errors(metadata, ())
    ]


def _object(fields: Mapping[str, Validator], required: tuple[str, ...] = ()) -> Validator:
    """The loader ignores unknown keys, and takes null for an absent one."""

    def errors(value: Any, key: Key) -> Iterator[Diagnostic]:
        if isinstance(value, dict):
            value = {name: value[name] for name in fields if value.get(name) is not None}
        return table(fields, required).errors(value, key)

    return Validator(errors, {})


def _hashes(value: Any, key: Key) -> Iterator[Diagnostic]:
    return table(dict.fromkeys(as_table(value), _BASE64)).errors(value, key)


_BOOLEAN = satisfying(lambda value: isinstance(value, bool), "true or false")
_DIGEST = {"algorithm": one_of("sha256", "sha512"), "files": Validator(_hashes, {})}
_ORIGIN = {"commit": _COMMIT, "sha": _COMMIT, "dirty": _BOOLEAN}
_METADATA = _object(
    {
        "name": matching(NAME_PATTERN, "lower-case letters, digits and inner dashes"),
        "version": WHOLE_NUMBER,
        "python-depends": array(_TEXT),
        "backend": _object({"type": one_of(*BACKENDS, "agnostic")}),
        "build-layout": one_of("files", "zip"),
        "kernels-minver": matching(r"[0-9]+\.[0-9]+\.[0-9]+", 'three numbers, such as "0.14.0"'),
        "kernel-depends": array(KERNEL_DEPENDENCY),
        "upstream": GIT_URL,
        "source": GIT_URL,
        "digest": _object(_DIGEST, ("algorithm", "files")),
        "provenance": _object(
            {
                "kernel-builder": _object({"version": _TEXT}, ("version",)),
                "kernel": _object(_ORIGIN, ("dirty",)),
            },
            ("kernel-builder",),
        ),
    }
)
