"""Build the derivations of several flakes in one run of Nix, so that they share its jobs."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from kernel_kiln.cli.nix.flake import NIX, Derivation
from kernel_kiln.util import KilnError, Version, process

# From this version on, a derivation's path stands for that file, unless it names an output.
_NAMES_OUTPUTS = Version.leading("2.13")


def build_together(derivations: Iterable[Derivation], options: Sequence[str]) -> None:
    """A failure stops only what depends on it. `link_result` tells which were built."""
    version = Version.leading(process.capture(["nix", "--version"]).split()[-1])
    suffix = "^out" if version >= _NAMES_OUTPUTS else ""
    paths = [derivation.path + suffix for derivation in derivations]
    command = [*NIX, "build", "--keep-going", "--no-link", *options, *paths]
    process.run(command, output="shown", timeout=None)


def link_result(derivation: Derivation, root: Path) -> None:
    if process.run(["nix-store", "--check-validity", derivation.output], timeout=None).status != 0:
        raise KilnError("Nix could not build it; the errors are above", "tool-failed")
    process.capture([*NIX, "build", "--out-link", root / "result", derivation.output])
