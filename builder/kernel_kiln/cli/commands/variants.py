"""The commands that read built variants: `check-abi`, `check-builds` and `hash`."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

from kernel_kiln.audit.findings import Policy, Report
from kernel_kiln.cli.answer import answering
from kernel_kiln.cli.ignored import add_ignored
from kernel_kiln.util.versions import Version
from kernel_kiln.variant.folders import choose_builds, variants_in


def add_audit_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-m", "--manylinux", default="manylinux_2_28", help="default: %(default)s")
    version = {"type": _version, "metavar": "VERSION"}
    add("-p", "--python-abi", default="3.9", help="default: %(default)s", **version)  # type: ignore[arg-type]
    add("--torch-stable-abi", help="default: what each variant's name says", **version)  # type: ignore[arg-type]
    add_ignored(parser, "--macos", "VERSION", reason="Kiln reads only Linux's libraries")
    add("--no-load", action="store_true", help="run none of the variants' code")


def check_abi(arguments: argparse.Namespace) -> int:
    from kernel_kiln.audit.run import audit

    policy = Policy(
        arguments.manylinux, arguments.python_abi, arguments.torch_stable_abi, root=arguments.dir
    )
    if arguments.no_load:
        policy = policy._replace(load="never")
    return _check(arguments, lambda variants: audit(variants, policy), "passed")


def check_builds(arguments: argparse.Namespace) -> int:
    from kernel_kiln.audit.metadata import check_metadata

    return _check(arguments, check_metadata, "valid")


def hash_builds(arguments: argparse.Namespace) -> int:
    from kernel_kiln.audit.rehash import rehash

    variants = variants_in(choose_builds(arguments.dir, arguments.builds))
    changed = rehash(variants)
    for variant in variants:
        print(f"{'hashed' if variant in changed else 'unchanged'} {os.path.relpath(variant)}")
    return 0


def _check(
    arguments: argparse.Namespace, examine: Callable[[list[Path]], Report], verdict: str
) -> int:
    with answering(arguments, variants=[]) as answer:
        variants = variants_in(choose_builds(arguments.dir, arguments.builds))
        report = examine(variants)
        for variant in variants:
            findings = report.by_variant[variant.name]
            answer.facts["variants"].append(
                {
                    "name": variant.name,
                    "path": str(variant.absolute()),
                    "passed": not any(finding.is_fault for finding in findings),
                    "findings": [finding._asdict() for finding in findings],
                }
            )
        report.enforce()
        for variant in variants:
            answer.tell(f"{verdict} {os.path.relpath(variant)}")
    return 0


def _version(text: str) -> Version:
    try:
        return Version.leading(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{error}; write two numbers, such as 3.9") from None
