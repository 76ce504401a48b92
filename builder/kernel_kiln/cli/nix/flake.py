"""Run Nix on a kernel's flake."""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernel_kiln.pins.lockfile import PROJECT_LOCK, read_lock
from kernel_kiln.pins.store import Source, fetch_into_store, needed_sources
from kernel_kiln.util import resources
from kernel_kiln.util.console import some_of, warn
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.util.process import capture
from kernel_kiln.variant.names import read_name
from kernel_kiln.variant.provenance import git_source, untracked_files

SYSTEM = "x86_64-linux"
_NOT_NEEDED_IN_GIT = ("setup.py", "pyproject.toml", "CMakeLists.txt", "flake.lock")
_NAMES_KERNEL_BUILDER = re.compile(
    r'(?im)^[^#\n]*\burl\s*=\s*"[^"]*huggingface/kernel(s|-builder)(\.git)?["/?]'
)
_NIX = ["nix", "--extra-experimental-features", "nix-command flakes"]


class Flake:
    def __init__(
        self, root: Path, nix_options: Sequence[str] = (), needed: Sequence[str] = ()
    ) -> None:
        """`needed` are the files without which the command would fail inside Nix."""
        machine = os.uname().machine
        if f"{machine}-linux" != SYSTEM:
            raise KilnError(
                f"the pinned toolchains are for {SYSTEM}, and this is {machine}; "
                "use `python setup.py build_kernel`"
            )
        if not shutil.which("nix"):
            raise KilnError(
                "this command needs Nix (Debian: apt install nix-setup-systemd); "
                "`python setup.py build_kernel` builds without it"
            )
        self._mirrors = read_lock(root / PROJECT_LOCK).get("mirrors", {})
        self._is_kilns = names_kiln(root)
        if self._is_kilns:
            _check_tracked(root, ["flake.nix", "build.toml", PROJECT_LOCK, *needed])
        self.root = root
        self._options = list(nix_options)

    def variants(self, which: str = "variants") -> list[str]:
        return list(self._evaluate("legacyPackages", which))

    def manifests(self) -> dict[str, Any]:
        return dict(self._evaluate("legacyPackages", "manifests"))

    def package(self, variant: str | None) -> tuple[str, str]:
        if variant is None:
            return "packages", "default"
        _check_variant(variant, self.variants())
        return "packages", f"redistributable.{variant}"

    def shell(self, variant: str | None, *, test: bool) -> tuple[str, str]:
        if variant is None:
            return "devShells", "test" if test else "default"
        group = "testShells" if test else "devShells"
        names = self._evaluate("devShells", group, "--apply", "builtins.attrNames")
        # The group is a derivation too, and has all the attributes of one.
        _check_variant(variant, list(filter(read_name, names)))
        return "devShells", f"{group}.{variant}"

    def fetch(self, kind: str, attribute: str) -> None:
        """Fetch only what Nix would download itself: a binary cache may make the rest needless."""
        sources = needed_sources(self._evaluate(kind, f"{attribute}.manifest"))
        # Even a dry run would download these, and without the user's own settings.
        fetch_into_store([source for source in sources if source.get("early")], self._mirrors)
        command = [*_NIX, "build", "--dry-run", *self._installable(kind, attribute)]
        listing = subprocess.run(command, cwd=self.root, capture_output=True, check=False).stderr

        def is_listed(source: Source) -> bool:
            return f"-{Path(source['path']).name.partition('-')[2]}.drv".encode() in listing

        fetch_into_store(list(filter(is_listed, sources)), self._mirrors)

    def run(self, action: str, kind: str, attribute: str, *arguments: str) -> int:
        command = [*_NIX, action, *self._options, *self._installable(kind, attribute), *arguments]
        env = dict(os.environ)
        # See provenance.nix. Only an impure evaluation can read the variable.
        if source := git_source(self.root):
            env["KILN_SOURCE_COMMIT"] = source.commit + ("-dirty" if source.dirty else "")
            if source.dirty:
                command.insert(len(_NIX) + 1, "--impure")
        return subprocess.run(command, cwd=self.root, env=env, check=False).returncode

    def _installable(self, kind: str, attribute: str) -> list[str]:
        path = f"{kind}.{SYSTEM}.{attribute}"
        if self._is_kilns:
            return [f".#{path}"]
        standalone = str(resources.NIX / "standalone.nix")
        return ["--file", standalone, "--argstr", "path", str(self.root), path]

    def _evaluate(self, kind: str, attribute: str, *arguments: str) -> Any:
        command = [*_NIX, "eval", "--json", "--no-warn-dirty"]
        command += [*self._installable(kind, attribute), *arguments]
        result = subprocess.run(command, cwd=self.root, stdout=subprocess.PIPE, check=False)
        if result.returncode != 0:
            raise KilnError(
                f"Nix could not evaluate the kernel in {self.root}; its reason is above"
            )
        return json.loads(result.stdout)


def names_kiln(root: Path) -> bool:
    """Whether the kernel has a flake, and that is not one for kernel-builder."""
    flake = root / "flake.nix"
    return flake.is_file() and not _NAMES_KERNEL_BUILDER.search(flake.read_text(errors="replace"))


def _check_tracked(root: Path, needed: list[str]) -> None:
    # git compares each file with each pattern, so give it only the top folders.
    tops = sorted({path.partition("/")[0] for path in needed})
    git = ["git", "--literal-pathspecs", "-C", str(root), "ls-files", "-z", "--others"]
    try:
        absent = sorted(set(capture([*git, "--", *tops]).split("\0")) & set(needed))
    except KilnError:
        # Outside git, Nix sees every file.
        return
    if absent:
        visible = capture([*git, "--exclude-standard", "--", *tops]).split("\0")
        add = ["git", "add", *["--force"] * bool(set(absent) - set(visible)), *absent[:10]]
        more = f", and the same for {len(absent) - 10} more" * (len(absent) > 10)
        raise KilnError(f"Nix sees only what git tracks; run `{shlex.join(add)}`{more}")
    if unseen := [name for name in untracked_files(root) if not name.endswith(_NOT_NEEDED_IN_GIT)]:
        warn(f"Nix does not see {some_of(unseen)}; `git add` what the kernel needs")


def _check_variant(variant: str, known: list[str]) -> None:
    if variant not in known:
        raise KilnError(f"there is no variant {variant!r}; use one of: {', '.join(known)}")
