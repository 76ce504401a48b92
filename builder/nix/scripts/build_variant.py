"""Build one release variant, with the commands that an author would type."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from derivation import copy_writable, out, spec

_LOAD = "import sys, pathlib, kernels; kernels.get_local_kernel(pathlib.Path(sys.argv[1]))"


def main() -> None:
    variant = spec()
    if not variant["noarch"] and not Path("/bin/sh").exists():
        sys.exit(
            "kiln: error: Nix's sandbox has no /bin/sh, which Ninja needs; install busybox-static "
            "and add `sandbox-paths = /bin/sh=/bin/busybox` to nix.conf"
        )
    project = Path("kernel").absolute()
    copy_writable(variant["source"], project)
    env = {
        **variant["variables"],
        "PATH": ":".join(variant["path"]),
        "HOME": str(Path.cwd()),
        "TMPDIR": str(Path.cwd()),
        "PYTHONUTF8": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        # Nix says 0 for every core, which is also Kiln's default.
        "MAX_JOBS": os.environ.get("NIX_BUILD_CORES", "").lstrip("0"),
    }

    def python(*arguments: str) -> None:
        command = [f"{variant['path'][0]}/python", *arguments]
        if subprocess.run(command, cwd=project, env=env, check=False).returncode != 0:
            sys.exit(1)

    python("-P", "-m", "kernel_kiln", "create-pyproject", "--force")
    python("setup.py", "build_kernel", "--release", "--cache=none", "--backend", variant["backend"])
    built = project / "build" / variant["name"]
    if not built.is_dir():
        sys.exit(
            f"kiln: error: the flake expected {built.name}, and the build made another variant"
        )
    if variant["loadCheck"]:
        python("-P", "-c", _LOAD, str(built))
    shutil.copytree(built, out())


if __name__ == "__main__":
    main()
