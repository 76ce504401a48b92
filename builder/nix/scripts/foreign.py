"""Derivations that a flake gives in `pythonCheckInputs`. Each is offered whole, or refused."""

import sysconfig
from pathlib import Path

from derivation import site_packages


def offered_packages(packages: list[str]) -> list[str]:
    """Add what they need, which nixpkgs lists in each. The Python that it lists is left out."""
    offered = list(packages)
    for package in offered:
        listing = Path(package, "nix-support/propagated-build-inputs")
        for needed in listing.read_text().split() if listing.is_file() else ():
            if needed not in offered and not _has_python(Path(needed)):
                offered.append(needed)
    return offered


def refusal_of(package: Path, *, is_named: bool) -> str | None:
    """Why a shell cannot offer all of it. `is_named` is false for what another package needs."""
    version = sysconfig.get_python_version()
    if _has_python(package):
        return f"brings a Python of its own; list its packages, for Python {version}, one by one"
    sites = list(package.glob("lib/python*/site-packages"))
    if sites and site_packages(package) not in sites:
        return (
            f"has modules for {sites[0].parent.name}, and the shells have Python {version}; give "
            "a build for that, pin it with `kiln lock --python`, or move a tool to shellPackages"
        )
    if is_named and not sites and not any(package.glob("bin/*")):
        return f"has nothing in bin/ or lib/python{version}/site-packages/; remove it"
    return None


def _has_python(package: Path) -> bool:
    return any((package / "bin" / name).exists() for name in ("python", "python3"))
