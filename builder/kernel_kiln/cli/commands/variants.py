"""The commands that read built variants: `check-abi`, `check-builds` and `hash`."""

import argparse
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from kernel_kiln.audit.findings import AuditResults, Policy
from kernel_kiln.audit.metadata import check_metadata
from kernel_kiln.audit.rehash import rehash
from kernel_kiln.cli.answer import answering
from kernel_kiln.cli.options import add_ignored
from kernel_kiln.util import Diagnostic, Version
from kernel_kiln.variant.folders import choose_builds, variants_in

# The JSON key `audit` keeps these spellings, which are older than the codes.
_AUDIT_NAMES = {"op-names": "op names", "stable-abi": "stable abi", "cxx-runtime": "c++ runtime"}


def add_audit_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-m", "--manylinux", default="manylinux_2_28", help="default: %(default)s")
    add_version = partial(add, type=_version, metavar="VERSION")
    add_version("-p", "--python-abi", default="3.9", help="default: %(default)s")
    add_version("--torch-stable-abi", help="default: what each variant's name says")
    add_ignored(parser, "--macos", "VERSION", reason="Kiln reads only Linux's libraries")
    add("--no-load", action="store_true", help="run none of the variants' code")


def check_abi(arguments: argparse.Namespace) -> int:
    from kernel_kiln.audit.run import audit

    versions = arguments.manylinux, arguments.python_abi, arguments.torch_stable_abi
    policy = Policy(*versions, root=arguments.dir)
    if arguments.no_load:
        policy = policy._replace(load="never")
    return _check(arguments, lambda variants: audit(variants, policy), "passed")


def check_builds(arguments: argparse.Namespace) -> int:
    return _check(arguments, check_metadata, "valid")


def hash_builds(arguments: argparse.Namespace) -> int:
    variants = variants_in(choose_builds(arguments.dir, arguments.builds))
    changed = rehash(variants)
    for variant in variants:
        print(f"{'hashed' if variant in changed else 'unchanged'} {os.path.relpath(variant)}")
    return 0


def _check(
    arguments: argparse.Namespace, examine: Callable[[list[Path]], AuditResults], verdict: str
) -> int:
    with answering(arguments, variants=[]) as answer:
        variants = variants_in(choose_builds(arguments.dir, arguments.builds))
        results = examine(variants)
        for variant in variants:
            findings = results.by_variant[variant.name]
            entry: dict[str, Any] = {"name": variant.name, "path": str(variant.absolute())}
            entry["passed"] = not any(finding.is_error for finding in findings)
            entry["findings"] = [_as_json(finding) for finding in findings]
            answer.facts["variants"].append(entry)
        results.enforce()
        for variant in variants:
            answer.tell(f"{verdict} {os.path.relpath(variant)}")
    return 0


def _as_json(finding: Diagnostic) -> dict[str, Any]:
    return {
        "audit": _AUDIT_NAMES.get(finding.code, finding.code),
        "place": finding.place,
        "text": finding.text,
        "is_fault": finding.is_error,
        "code": finding.code,
    }


def _version(text: str) -> Version:
    try:
        return Version.leading(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{error}; write two numbers, such as 3.9") from None
