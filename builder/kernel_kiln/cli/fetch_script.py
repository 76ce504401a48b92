"""The command line of `nix run .#fetch`, which is also the builder of each pinned file."""

import argparse
import json
import os
import sys
from pathlib import Path

from kernel_kiln.cli.reporting import reported
from kernel_kiln.console import say
from kernel_kiln.errors import KilnError
from kernel_kiln.pins.fetch import fetch_for_derivation, fetch_into_store


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="nix run .#fetch --", description="Download pinned toolchains into the Nix store."
    )
    parser.add_argument("--variant", help="only what this variant and its shells need")
    parser.add_argument("--derivation", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    with reported():
        if arguments.derivation:
            _build_derivation()
        else:
            _fetch(arguments.variant)


def _build_derivation() -> None:
    # Nix passes on an unset variable as an empty one, which pip and TLS libraries take as a value.
    for name in [name for name, value in os.environ.items() if not value]:
        del os.environ[name]
    pin = json.loads(os.environ["pin"])
    fetch_for_derivation(pin, os.environ.get("rattler", ""), Path(os.environ["out"]))


def _fetch(variant: str | None) -> None:
    # See fetch-app.nix.
    listing = Path(sys.argv[0]).absolute().parents[2] / "manifest.nix"
    if not listing.is_file():
        raise KilnError("start this script with `nix run .#fetch`, or use `kiln fetch`")
    manifests = json.loads(listing.read_text())
    if variant and variant not in manifests["variants"]:
        raise KilnError(
            f"there is no variant {variant!r}; use one of: {', '.join(manifests['variants'])}"
        )
    fetch_into_store(manifests["variants"][variant] if variant else manifests["all"])
    say("the Nix store has every pinned file that is needed")
