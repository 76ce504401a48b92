"""The environment of a kernel's release build."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any, NoReturn

from derivation import fail

# Both are in the build's folder, which is also its home.
REPOSITORY = Path("kernel").absolute()
CACHE = Path(".cache/kiln").absolute()
_BORROWED = (
    "kiln: this is the variant for CUDA {cuda}. If the kernel needs a later one, set minver in "
    "[general.cuda] of build.toml. If it needs cuDNN, NCCL or another library from outside the "
    "toolkit, run `kiln lock --index cu{digits}`"
)


class Workspace:
    """Making one gets the writable files in `REPOSITORY` ready for `build_kernel`."""

    def __init__(self, spec: Any) -> None:
        if not spec["noarch"] and not Path("/bin/sh").exists():
            fail(
                "Nix's sandbox has no /bin/sh, which Ninja needs; install "
                "busybox-static and add `sandbox-paths = /bin/sh=/bin/busybox` to nix.conf",
                "tool-missing",
            )
        self._borrowed_for: str | None = spec["borrowedFor"]
        self.root = REPOSITORY / spec["place"]
        self.python = f"{spec['prefixes'][0]}/bin/python"
        self.env = {
            **spec["variables"],
            **({} if spec["noarch"] else _portable_flags(spec)),
            "PATH": ":".join(f"{prefix}/bin" for prefix in spec["prefixes"]),
            "HOME": str(Path.cwd()),
            "TMPDIR": str(Path.cwd()),
            "PYTHONUTF8": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
            "KILN_BACKEND": spec["backend"],
            "KILN_RELEASE": "1",
            "KILN_CACHE": "none",
            # The next derivation does that, and more strictly.
            "KILN_NO_AUDIT": "1",
            # Nix says 0 for every core, which is also Kiln's default.
            "MAX_JOBS": os.environ.get("NIX_BUILD_CORES", "").lstrip("0"),
            "KILN_MAX_MEMORY": "auto",
        }
        cache = CACHE / "headers"
        cache.mkdir(parents=True)
        for digest, tree in {each["narSha256"]: each["tree"] for each in spec["headers"]}.items():
            (cache / digest).symlink_to(tree)
        (self.root / "kiln.lock").write_text(json.dumps(spec["lock"]))
        self.run("-P", "-m", "kernel_kiln", "create-pyproject", "--force")

    def run(self, *arguments: str) -> None:
        command = [self.python, *arguments]
        if subprocess.run(command, cwd=self.root, env=self.env, check=False).returncode != 0:
            sys.exit(1)

    def stop(self) -> NoReturn:
        """End a build that has failed. Its author may never have tried this toolkit."""
        if cuda := self._borrowed_for:
            print(_BORROWED.format(cuda=cuda, digits=cuda.replace(".", "")), file=sys.stderr)
        sys.exit(1)

    def errors_of(self, *arguments: str) -> str | None:
        """Run Python with its messages shown, and return them too if it fails."""
        command, lines = [self.python, *arguments], []
        with subprocess.Popen(
            command, cwd=self.root, env=self.env, stderr=subprocess.PIPE, errors="replace"
        ) as build:
            for line in build.stderr or ():
                lines.append(line)
                print(line, end="", file=sys.stderr, flush=True)
        return "".join(lines) if build.returncode != 0 else None


def _portable_flags(spec: Any) -> dict[str, str]:
    """Link within manylinux_2_28, and keep the store's paths out of `__FILE__`."""
    paths = [*spec["prefixes"], *spec["sites"], *(library["tree"] for library in spec["headers"])]
    maps = [f"-ffile-prefix-map={path}={Path(path).name.partition('-')[2]}" for path in paths]
    return {
        "CXXFLAGS": " ".join(maps),
        "CUDAFLAGS": " ".join(f"-Xcompiler={flag}" for flag in maps),
        "LDFLAGS": f"-L{spec['portableRuntime']}",
    }
