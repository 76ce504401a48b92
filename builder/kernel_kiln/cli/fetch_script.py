"""The command line of `nix run .#fetch`, which is also the builder of each pinned file."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any

from kernel_kiln.cli.reporting import reported
from kernel_kiln.console import say
from kernel_kiln.errors import KilnError
from kernel_kiln.pins.fetch import fetch_for_derivation, fetch_into_store


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="nix run .#fetch --", description="Download pinned toolchains into the Nix store."
    )
    add_fetch_options(parser)
    parser.add_argument("--derivation", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    with reported():
        if arguments.derivation:
            _build_derivation()
        else:
            _fetch(arguments)


def _build_derivation() -> None:
    # Nix passes on an unset variable as an empty one, which pip and TLS libraries take as a value.
    for name in [name for name, value in os.environ.items() if not value]:
        del os.environ[name]
    pin = json.loads(os.environ["pin"])
    fetch_for_derivation(pin, os.environ.get("rattler", ""), Path(os.environ["out"]))


def _fetch(arguments: argparse.Namespace) -> None:
    # See fetch-app.nix.
    listing = Path(sys.argv[0]).absolute().parents[2] / "manifest.nix"
    if not listing.is_file():
        raise KilnError("start this script with `nix run .#fetch`, or use `kiln fetch`")
    fetch_chosen(json.loads(listing.read_text()), arguments)


def add_fetch_options(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--variant", help="what this variant and its shells need")
    which.add_argument("--all", action="store_true", help="every row, not only the bundle's")
    which.add_argument("--only-kiln", action="store_true", help="no row: just what runs `kiln`")


def fetch_chosen(manifests: dict[str, Any], arguments: argparse.Namespace) -> None:
    variant, known = arguments.variant, manifests["variants"]
    if variant and variant not in known:
        raise KilnError(f"there is no variant {variant!r}; use one of: {', '.join(known)}")
    scope = "all" if arguments.all else "kiln" if arguments.only_kiln else "default"
    layers = known[variant] if variant else manifests[scope]
    if layers is None:
        raise KilnError("the flake asks for something unpinned; `nix develop .#test` names it")
    fetch_into_store(layers)
    say("the Nix store has every pinned file that is needed")
