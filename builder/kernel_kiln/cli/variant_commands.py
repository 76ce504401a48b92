"""`kiln check-builds` and `kiln hash`."""

import argparse
import os

from kernel_kiln.variant.folders import choose_builds, variants_in


def check_builds(arguments: argparse.Namespace) -> int:
    from kernel_kiln.audit.metadata import read_metadata

    for variant in read_metadata(variants_in(choose_builds(arguments.dir, arguments.builds))):
        print(f"valid {os.path.relpath(variant)}")
    return 0


def hash_builds(arguments: argparse.Namespace) -> int:
    from kernel_kiln.audit.rehash import rehash

    variants = variants_in(choose_builds(arguments.dir, arguments.builds))
    changed = rehash(variants)
    for variant in variants:
        print(f"{'hashed' if variant in changed else 'unchanged'} {os.path.relpath(variant)}")
    return 0
