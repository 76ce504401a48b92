"""A Nix store of the tests' own. It starts empty, and Nix contacts nobody."""

import json
import os
import re
import shutil
import sys
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from helpers import LITTER, REPO, Kernel, environment, git, kiln, run

CPU_ROW = "torch213-cxx11-cpu-x86_64-linux"
CUDA_ROW = "torch211-cxx11-cu130-x86_64-linux"
KILN = (sys.executable, "-m", "kernel_kiln")
# Those of Debian 13 and 12. Another folder of `.ci/unpack-packages` can take the first one's place.
CURRENT_NIX = Path(os.environ.get("KILN_TEST_NIX", REPO / ".tools/current"))
OLD_NIX = REPO / ".tools/old"


def nix_conf(settings):
    return "".join(f"{key} = {value}\n" for key, value in settings.items())


@cache
def pip_cache():
    return run(sys.executable, "-m", "pip", "cache", "dir").strip()


class Store:
    def __init__(self, folder, checkout, *, sandbox, tools=CURRENT_NIX):
        assert tools.is_dir(), "run the suite with `make test`"
        self.folder = folder
        self.tools = tools
        registry = folder / "registry.json"
        registry.write_text('{"flakes": [], "version": 2}')
        (shell,) = [*tools.glob("root/usr/bin/bash-static"), *tools.glob("root/bin/busybox")]
        self.settings = {
            "experimental-features": "nix-command flakes",
            "substituters": "",
            "build-users-group": "",
            "build-hook": f"{tools}/bin/build-remote",
            "flake-registry": registry,
            "warn-dirty": "false",
            "max-jobs": 2,
            "sandbox": str(sandbox).lower(),
            "sandbox-fallback": "false",
            "sandbox-paths": f"/bin/sh={shell}",
        }
        self.variables = {
            "PATH": f"{tools}/bin:{environment()['PATH']}",
            "PYTHONPATH": checkout / "builder",
            "NIX_STORE_DIR": folder / "store",
            "NIX_STATE_DIR": folder / "state",
            "NIX_LOG_DIR": folder / "log",
            "NIX_CONF_DIR": folder / "etc",
            "NIX_USER_CONF_FILES": os.devnull,
            "NIX_REMOTE": None,
            # Nix's cache holds store paths, so each store needs its own. pip's can be shared.
            "XDG_CACHE_HOME": folder / "cache",
            "PIP_CACHE_DIR": pip_cache(),
            "XDG_DATA_HOME": folder / "data",
            "NIX_CONFIG": nix_conf(self.settings),
        }

    def run(self, *command, **options):
        return run(*command, **(self.variables | options))

    def evaluate(self, attribute, cwd, *options):
        output = self.run("nix", "eval", "--json", attribute, *options, cwd=cwd)
        return json.loads(output.splitlines()[-1])

    def names(self):
        """The files and layers that were downloaded or built, without their hashes."""
        paths = (self.folder / "store").glob("[!.]*")
        return {path.name.partition("-")[2] for path in paths if path.suffix != ".drv"}


@contextmanager
def empty_store(folder, checkout, **options):
    try:
        yield Store(folder, checkout, **options)
        # Root may write in the store, which spoils the path. Nix's own files have the time 1970.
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


def whole_checkout(folder):
    """This repository as it is now, committed, with every toolchain."""
    root = shutil.copytree(REPO, folder / "kiln", ignore=LITTER)
    commit_all(root)
    return root


def nix_error_code(output):
    """The code of the error that the flake threw. Nix prints that last."""
    return re.match(r"\s*error: kiln: \[([^]]+)\]", output.splitlines()[-1])[1]


def gpu_downloads(store, attribute, root):
    """The CUDA builds of Torch, and the wheels of NVIDIA and Triton, that it takes."""
    if attribute.startswith(".#testShells"):
        attribute = f".#devShells.x86_64-linux.{attribute[2:]}"
    layers = store.evaluate(f"{attribute}.manifest", root)
    pins = [source["pin"] for layer in layers for source in layer["sources"]]
    names = {f"{pin['name']}-{pin['version']}" for pin in pins}
    return sorted(filter(re.compile(r"nvidia|cuda|triton|torch-[\d.]+$").match, names))


def new_project(folder, checkout, *backends, **variables):
    options = {"cwd": folder, "PYTHONPATH": checkout / "builder", **variables}
    kiln("init", "--name=acme/my-op", "--backends", *backends, **options)
    return Kernel(folder / "my-op")


def write_flake(kernel, checkout, arguments=""):
    outputs = f"kiln.lib.genKernelFlakeOutputs {{ inherit self; path = ./.; {arguments} }}"
    flake = (
        f'{{ inputs.kiln.url = "git+file://{checkout}"; outputs = {{ self, kiln }}: {outputs}; }}'
    )
    kernel.write("flake.nix", flake)


def with_flake(kernel, checkout, arguments=""):
    write_flake(kernel, checkout, arguments)
    commit_all(kernel.root)
    return kernel
