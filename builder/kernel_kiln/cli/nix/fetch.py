"""The command line of `nix run .#fetch`, which is also the builder of each pinned file."""

import argparse
import json
import os
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any, NoReturn

from kernel_kiln.cli.options import add_fetch
from kernel_kiln.cli.reporting import reported
from kernel_kiln.pins.conda import load_rattler
from kernel_kiln.pins.store import fetch_for_derivation, fetch_into_store, needed_sources
from kernel_kiln.util import KilnError, say

_FETCH = "nix run .#fetch"
# Where Nix puts the host's certificates in the sandbox of a download.
_CERTIFICATES = Path("/etc/ssl/certs/ca-certificates.crt")
_CERTIFICATE_VARIABLES = ("NIX_SSL_CERT_FILE", "PIP_CERT", "SSL_CERT_FILE")
_CONFIG_VARIABLES = ("GIT_CONFIG_GLOBAL", "PIP_CONFIG_FILE")
_HOME_VARIABLES = ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME")


def main() -> None:
    summary = "Download pinned toolchains into the Nix store."
    parser = argparse.ArgumentParser(prog=f"{_FETCH} --", description=summary)
    add_fetch(parser)
    parser.add_argument("--derivation", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    with reported():
        if arguments.derivation:
            _build_derivation()
        # See fetch-app.nix.
        listing = Path(sys.argv[0]).absolute().parents[2] / "manifest.nix"
        if not listing.is_file():
            raise KilnError(f"start this script with `{_FETCH}`, or use `kiln fetch`", "usage")
        fetch_chosen(json.loads(listing.read_text()), arguments)


def _build_derivation() -> NoReturn:
    # Nix passes on an unset variable as an empty one, which pip and TLS libraries take as a value.
    for name in [name for name, value in os.environ.items() if not value]:
        del os.environ[name]
    # A daemon's builders get its HOME and its other settings, and may not read what those name.
    for name in (*_CERTIFICATE_VARIABLES, *_CONFIG_VARIABLES, *_HOME_VARIABLES):
        if not os.access(os.environ.get(name, "/"), os.R_OK):
            del os.environ[name]
    os.environ.setdefault("HOME", str(Path.cwd()))
    if "NIX_SSL_CERT_FILE" not in os.environ and _CERTIFICATES.is_file():
        os.environ["NIX_SSL_CERT_FILE"] = str(_CERTIFICATES)
    if certificates := os.environ.get("NIX_SSL_CERT_FILE"):
        for name in ("PIP_CERT", "SSL_CERT_FILE", "GIT_SSL_CAINFO"):
            os.environ.setdefault(name, certificates)
    if rattler := os.environ.get("rattler"):
        load_rattler(wheel=Path(rattler))
    pin, mirrors = json.loads(os.environ["pin"]), json.loads(os.environ["mirrors"])
    archive = Path(os.environ["archive"]) if "archive" in os.environ else None
    try:
        fetch_for_derivation(pin, mirrors, archive, Path(os.environ["out"]))
    except KilnError as error:
        message = f"{error}. To download with your own settings, run: {_FETCH}"
        raise KilnError(error.diagnostic._replace(message=message)) from error
    # py-rattler's thread may still be in Python, which aborts if it shuts down meanwhile.
    os._exit(0)


def fetch_chosen(manifests: dict[str, Any], arguments: argparse.Namespace) -> None:
    if arguments.variant:
        require_variant(arguments.variant, manifests["variants"])
        layers = manifests["variants"][arguments.variant]
    elif arguments.only_kiln:
        layers = manifests["kiln"]
    else:
        layers = manifests["all" if arguments.all else "default"]
    if layers is None:
        raise KilnError("something is not pinned; `nix develop .#test` says what", "not-pinned")
    fetch_into_store(needed_sources(layers), manifests.get("mirrors", {}))
    say("the Nix store has every pinned file that is needed")


def require_variant(name: str, known: Collection[str]) -> None:
    if name not in known:
        raise KilnError(f"there is no variant {name!r}; use one of: {', '.join(known)}", "usage")
