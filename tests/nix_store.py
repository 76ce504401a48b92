"""A Nix store of the tests' own. It starts empty, and Nix contacts nobody."""

import json
import shutil
import sys
from contextlib import contextmanager

from helpers import Kernel, git, kiln, run

CPU_ROW = "torch213-cxx11-cpu-x86_64-linux"
CUDA_ROW = "torch211-cxx11-cu130-x86_64-linux"
KILN = (sys.executable, "-m", "kernel_kiln")


class Store:
    def __init__(self, folder, checkout, *, sandbox):
        self.folder = folder
        registry = folder / "registry.json"
        registry.write_text('{"flakes": [], "version": 2}')
        settings = {
            "experimental-features": "nix-command flakes",
            "substituters": "",
            "build-users-group": "",
            "flake-registry": registry,
            "warn-dirty": "false",
            "max-jobs": 2,
            "sandbox": str(sandbox).lower(),
            "sandbox-fallback": "false",
            "sandbox-paths": f"/bin/sh={shutil.which('busybox')}",
        }
        self.variables = {
            "PYTHONPATH": checkout / "builder",
            "NIX_STORE_DIR": folder / "store",
            "NIX_STATE_DIR": folder / "state",
            "NIX_LOG_DIR": folder / "log",
            # Nix's cache holds store paths, so each store needs its own. pip's can be shared.
            "XDG_CACHE_HOME": folder / "cache",
            "PIP_CACHE_DIR": run(sys.executable, "-m", "pip", "cache", "dir").strip(),
            "XDG_DATA_HOME": folder / "data",
            "NIX_CONFIG": "".join(f"{key} = {value}\n" for key, value in settings.items()),
        }

    def run(self, *command, **options):
        return run(*command, **(self.variables | options))

    def evaluate(self, attribute, cwd, *options):
        output = self.run("nix", "eval", "--json", attribute, *options, cwd=cwd)
        return json.loads(output.splitlines()[-1])

    def names(self):
        """The files and layers that were downloaded or built, without their hashes."""
        paths = (self.folder / "store").iterdir()
        return {path.name.partition("-")[2] for path in paths if path.suffix != ".drv"}


@contextmanager
def empty_store(folder, checkout, *, sandbox):
    try:
        yield Store(folder, checkout, sandbox=sandbox)
        # Root may write in the store, which spoils the path. Nix dates its own files 1970.
        late = run("find", folder, "-path", f"{folder}/store/*.pyc", "-newermt", "1971-01-01")
        assert not late, f"Python wrote bytecode in the store:\n{late}"
    finally:
        # With a CUDA Torch it holds some 9 GB.
        run("chmod", "-R", "u+w", folder)
        shutil.rmtree(folder)


def commit_all(root):
    git(root, "init")
    git(root, "add", "-A")
    git(root, "commit", "-m", "A commit")


def new_project(folder, checkout, *backends):
    options = {"cwd": folder, "PYTHONPATH": checkout / "builder"}
    kiln("init", "--name=acme/my-op", "--backends", *backends, **options)
    return Kernel(folder / "my-op")


def with_flake(kernel, checkout, arguments=""):
    outputs = f"kiln.lib.genKernelFlakeOutputs {{ inherit self; path = ./.; {arguments} }}"
    flake = (
        f'{{ inputs.kiln.url = "git+file://{checkout}"; outputs = {{ self, kiln }}: {outputs}; }}'
    )
    kernel.write("flake.nix", flake)
    commit_all(kernel.root)
    return kernel
