"""Print the variables of a shell that depend on where it is entered."""

import fcntl
import json
import os
import shlex
import sys
from pathlib import Path
from typing import Any

from derivation import fail, site_packages
from driver import driver_variables
from environment import make_environment

_NO_DRIVER = "found a GPU but no libcuda.so.1; enter the shell with its folder in LD_LIBRARY_PATH"
_BORROWED = (
    "this shell's Torch is borrowed from another CUDA flavour, so it builds and loads kernels but "
    "finds no GPU; to test on one, pin the real Torch with `kiln lock --index {}`"
)


def find_root(folder: str) -> Path:
    """Nix sees only a copy of the flake, so look for the original from here upwards."""
    here = Path.cwd()
    for candidate in (here, *here.parents):
        if (candidate / folder / "build.toml").is_file():
            return candidate
    fail(f"no {Path(folder, 'build.toml')} here or above; enter the shell in the project", "shell")


def with_local_dependencies(local_kernels: str, folders: list[str], kiln: str) -> str:
    sys.path.append(str(site_packages(kiln)))
    from kernel_kiln.project.reader import read_project
    from kernel_kiln.util import KilnError
    from kernel_kiln.variant.dependencies import with_dependencies
    from kernel_kiln.variant.local_kernels import join_overrides, read_overrides

    try:
        projects = [read_project(find_root(folder) / folder) for folder in folders]
        overrides = read_overrides({"LOCAL_KERNELS": local_kernels})
        return join_overrides(with_dependencies(projects, overrides))
    except KilnError as error:
        fail(f"LOCAL_KERNELS cannot name the kernel's dependencies, since {error}", "shell")


def development_variables(shell: dict[str, Any], root: Path) -> dict[str, str]:
    folder = root / ".kiln" / shell["name"]
    constraints = folder / "constraints.txt"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder.parent / ".gitignore").open("a") as ignored:
            # An editor and a terminal may enter at once.
            fcntl.flock(ignored, fcntl.LOCK_EX)
            ignored.write("" if ignored.tell() else "*\n")
            make_environment(folder, shell["sites"])
            requirement = f"{shell['torchRequirement']}\n"
            if not constraints.is_file() or constraints.read_text() != requirement:
                constraints.write_text(requirement)
    except OSError as error:
        fail(
            f"the shell keeps its Python environment in {folder.parent}, and cannot write "
            f"{error.filename} ({error.strerror}); make that folder yours, or remove it",
            "shell",
        )
    return {
        "VIRTUAL_ENV": str(folder),
        "PATH": f"{folder / 'bin'}:{os.environ['PATH']}",
        # pip splits this at spaces, and a URL has none.
        "PIP_CONSTRAINT": f"{constraints.as_uri()} {os.environ.get('PIP_CONSTRAINT', '')}".strip(),
    }


def main() -> None:
    shell = json.loads(sys.argv[1])
    kernels = shell["kernels"]
    single = kernels[0]["folder"] == "."
    variables = {}
    if shell["built"]:
        builds = [Path(shell["built"], "" if single else kernel["name"]) for kernel in kernels]
    else:
        root = find_root(kernels[0]["folder"])
        if ":" in str(root):
            fail(f"PATH and LOCAL_KERNELS cannot take the ':' in {root}; rename it", "shell")
        builds = [root / kernel["folder"] / "build" for kernel in kernels]
        variables = development_variables(shell, root)
    # Root can write in the store, where bytecode would corrupt the paths, even a release's.
    if os.access(shell["sites"][0], os.W_OK):
        variables["PYTHONDONTWRITEBYTECODE"] = "1"
    driver = driver_variables(sys.argv[2], shell["debianTriple"])
    if not driver and Path("/dev/nvidiactl").exists():
        print(f"kiln: warning: [shell] {_NO_DRIVER}", file=sys.stderr)
    if shell["borrowsTorch"]:
        flavour = shell["name"].split("-")[2]
        print(f"kiln: warning: [shell] {_BORROWED.format(flavour)}", file=sys.stderr)
    variables |= driver
    # The last entry for a repository wins, and an empty entry is an error.
    entries = [os.environ.get("LOCAL_KERNELS", "").strip(":")]
    entries += [f"{kernel['repoId']}={path}" for kernel, path in zip(kernels, builds, strict=True)]
    local_kernels = ":".join(entry for entry in entries if entry)
    if folders := [kernel["folder"] for kernel in kernels if kernel["hasDependencies"]]:
        local_kernels = with_local_dependencies(local_kernels, folders, shell["sites"][0])
    variables["LOCAL_KERNELS"] = local_kernels
    plugins = [*os.environ.get("PYTEST_PLUGINS", "").split(","), "kernel_kiln.testing.plugin"]
    variables["PYTEST_PLUGINS"] = ",".join(dict.fromkeys(name for name in plugins if name))
    if not single:
        paths = " ".join(f"{kernel['folder']}/tests" for kernel in kernels)
        option = shlex.join(["-o", f"testpaths={paths}"])
        variables["PYTEST_ADDOPTS"] = f"{option} {os.environ.get('PYTEST_ADDOPTS', '')}".strip()
    for name, value in variables.items():
        print(f"export {name}={shlex.quote(value)}")


if __name__ == "__main__":
    main()
