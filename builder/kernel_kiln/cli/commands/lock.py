"""`kiln lock`."""

import argparse
import os

from kernel_kiln.cli.nix.flake import names_kiln
from kernel_kiln.pins.matrix import TorchRequest
from kernel_kiln.pins.pin import SYSTEM
from kernel_kiln.pins.update import update_lock
from kernel_kiln.platforms import SYSTEMS
from kernel_kiln.project.built_backends import COMPILED_BACKENDS
from kernel_kiln.scaffold.flake_input import kiln_input
from kernel_kiln.scaffold.tracking import show_to_nix
from kernel_kiln.util import KilnError


def add_lock_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--torch", metavar="VERSION", help="add or refresh the toolchains of this Torch release")
    add(
        "--index",
        help="a URL, or a flavour such as cu126; without --torch, for each bundled release",
    )
    add(
        "--cuda",
        metavar="VERSION",
        help="add this toolkit, with a pinned Torch that is for another major version of CUDA",
    )
    add("--backend", choices=COMPILED_BACKENDS, help="only this backend (default: all)")
    system = "pin that Torch, and the lock's Python packages, for this one (default: %(default)s)"
    add("--system", choices=list(SYSTEMS), default=SYSTEM.name, help=system)
    defaults = ", ".join(f"{each.gcc} for {each.machine}" for each in SYSTEMS.values())
    compiler = f"the toolchains' compiler (default: {defaults})"
    add("--gcc", type=int, metavar="MAJOR", help=compiler)
    add("--python", nargs="+", action="extend", default=[], metavar="PACKAGE", help="for tests")


def lock(arguments: argparse.Namespace) -> None:
    request, system = None, SYSTEMS[arguments.system]
    if arguments.torch == "":
        raise KilnError("--torch is empty; give a release, such as 2.11", "usage")
    if arguments.cuda is not None:
        if arguments.index or arguments.backend == "cpu" or system != SYSTEM:
            problem = f"--cuda borrows a pinned CUDA Torch for {SYSTEM.name}"
            raise KilnError(f"{problem}; leave out --index, --backend and --system", "usage")
        release = arguments.torch or ""
        request = TorchRequest(release, ("cuda",), gcc=arguments.gcc, cuda=arguments.cuda)
    elif arguments.torch or arguments.index:
        backends = (arguments.backend,) if arguments.backend else COMPILED_BACKENDS
        release = arguments.torch or ""
        request = TorchRequest(release, backends, arguments.index, arguments.gcc, system=system)
    elif {arguments.index, arguments.backend, arguments.gcc} != {None}:
        raise KilnError("--backend and --gcc are for a Torch; give --torch or --index too", "usage")
    path, pinned = update_lock(arguments.dir.resolve(), request, arguments.python, system)
    show_to_nix(path.parent, [path.name])
    for name in pinned:
        print(f"pinned {name}")
    print(f"commit {os.path.relpath(path)}" if pinned else "everything is pinned already")
    if (path.parent / "build.toml").exists() and not names_kiln(path.parent):
        print(f"Nix's own commands also need a flake.nix with: inputs.kiln = {{ {kiln_input()} }};")
