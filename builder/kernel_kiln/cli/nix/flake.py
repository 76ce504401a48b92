"""Run Nix on a kernel's flake."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from kernel_kiln.cli.nix.fetch import require_variant
from kernel_kiln.cli.nix.jobs import job_options
from kernel_kiln.pins.lockfile import PROJECT_LOCK, read_lock
from kernel_kiln.pins.pin import SYSTEM
from kernel_kiln.pins.store import fetch_into_store, needed_sources
from kernel_kiln.project.model import LANGUAGES
from kernel_kiln.util import KilnError, process, resources, some_of, warn
from kernel_kiln.util.capacity import available_memory, usable_cores
from kernel_kiln.variant.names import read_name
from kernel_kiln.variant.provenance import git_source, untracked_files

_NOT_NEEDED_IN_GIT = ("setup.py", "pyproject.toml", "CMakeLists.txt", "flake.lock")
_NAMES_KERNEL_BUILDER = re.compile(
    r"""^[^#\n]*  # No comment has begun on this line.
        \burl \s* = \s* "[^"]* huggingface/(kernels|kernel-builder) (\.git)? ["/?]""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_NIX = ["nix", "--extra-experimental-features", "nix-command flakes"]


class Flake:
    """A kernel's flake. If it has none that uses Kiln, nix/standalone.nix takes its place."""

    def __init__(self, root: Path, nix_options: Sequence[str], needed: Sequence[str]) -> None:
        """`needed` are the files without which the command would fail inside Nix."""
        machine = os.uname().machine
        hint = "`python setup.py build_kernel` needs no Nix"
        if machine != SYSTEM.machine:
            problem = f"the pinned toolchains are for {SYSTEM.name}, and this is {machine}"
            raise KilnError(f"{problem}; {hint}", "unsupported-platform")
        if not shutil.which("nix"):
            problem = "this command needs Nix (Debian: apt install nix-setup-systemd)"
            raise KilnError(f"{problem}; {hint}", "tool-missing")
        self._mirrors = read_lock(root / PROJECT_LOCK).get("mirrors", {})
        self._uses_kiln = names_kiln(root)
        if self._uses_kiln:
            _check_tracked(root, ["flake.nix", "build.toml", PROJECT_LOCK, *needed])
        self.root = root
        self._options = nix_options
        self._source_count = len({path for path in needed if Path(path).suffix in LANGUAGES})

    def query(self, name: str) -> Any:
        """One of the flake's lists of variants, or its `manifests`."""
        return self._evaluate(f"legacyPackages.{SYSTEM.name}.{name}")

    def package(self, variant: str | None) -> str:
        if variant is None:
            return f"packages.{SYSTEM.name}.default"
        require_variant(variant, self.query("variants"))
        return f"packages.{SYSTEM.name}.redistributable.{variant}"

    def shell(self, variant: str | None, *, test: bool) -> str:
        default, group = ("test", "testShells") if test else ("default", "devShells")
        if variant is None:
            return f"devShells.{SYSTEM.name}.{default}"
        names = self._evaluate(f"devShells.{SYSTEM.name}.{group}", "--apply", "builtins.attrNames")
        # The group is a derivation too, and has all the attributes of one.
        require_variant(variant, [name for name in names if read_name(name)])
        return f"devShells.{SYSTEM.name}.{group}.{variant}"

    def fetch(self, attribute: str) -> None:
        """Fetch only what Nix would download itself: a binary cache may make the rest needless."""
        sources = needed_sources(self._evaluate(f"{attribute}.manifest"))
        # Even a dry run would download these, and without the user's own settings.
        fetch_into_store([source for source in sources if source.get("early")], self._mirrors)
        command = [*_NIX, "build", "--dry-run", *self._installable(attribute)]
        listing = process.run(command, cwd=self.root, timeout=None).stderr
        listed = [source for source in sources if _derivation_name(source["path"]) in listing]
        fetch_into_store(listed, self._mirrors)

    def run(self, action: str, attribute: str, *arguments: str) -> int:
        options = [*self._options, *self._job_options()]
        command = [*_NIX, action, *options, *self._installable(attribute), *arguments]
        env = dict(os.environ)
        # See provenance.nix. Only an impure evaluation can read the variable.
        if source := git_source(self.root):
            env["KILN_SOURCE_COMMIT"] = source.commit + ("-dirty" if source.dirty else "")
            if source.dirty:
                command.insert(len(_NIX) + 1, "--impure")
        return process.run(command, cwd=self.root, env=env, output="shown", timeout=None).status

    def _job_options(self) -> list[str]:
        if self._source_count < 2 or {"--max-jobs", "--cores"} & set(self._options):
            return []
        # Newer versions call it `nix config show`, and keep this name too.
        settings = process.run([*_NIX, "show-config"], timeout=None).stdout
        return job_options(settings, self._source_count, usable_cores(), available_memory())

    def _installable(self, attribute: str) -> list[str]:
        if self._uses_kiln:
            return [f".#{attribute}"]
        standalone = str(resources.NIX / "standalone.nix")
        return ["--file", standalone, "--argstr", "path", str(self.root), attribute]

    def _evaluate(self, attribute: str, *arguments: str) -> Any:
        command = [*_NIX, "eval", "--json", "--no-warn-dirty", *self._installable(attribute)]
        result = process.run([*command, *arguments], cwd=self.root, output="stdout", timeout=None)
        if result.status != 0:
            raise KilnError(f"Nix could not evaluate {self.root}; see above", "tool-failed")
        return json.loads(result.stdout)


def names_kiln(root: Path) -> bool:
    """Whether the kernel has a flake, and that is not one for kernel-builder."""
    flake = root / "flake.nix"
    return flake.is_file() and not _NAMES_KERNEL_BUILDER.search(flake.read_text(errors="replace"))


def _derivation_name(store_path: str) -> str:
    """The end of its derivation's path, which has the same name after another hash."""
    return f"-{Path(store_path).name.partition('-')[2]}.drv"


def _check_tracked(root: Path, needed: list[str]) -> None:
    # git compares each file with each pattern, so give it only the top folders.
    tops = sorted({path.partition("/")[0] for path in needed})
    git = ["git", "--literal-pathspecs", "-C", str(root), "ls-files", "-z", "--others"]
    try:
        absent = sorted(set(process.capture([*git, "--", *tops]).split("\0")) & set(needed))
    except KilnError:
        # Outside git, Nix sees every file.
        return
    if absent:
        visible = process.capture([*git, "--exclude-standard", "--", *tops]).split("\0")
        add = ["git", "add"] if set(absent) <= set(visible) else ["git", "add", "--force"]
        fix = f"run `{shlex.join([*add, *absent[:10]])}`"
        if len(absent) > 10:
            fix += f", and the same for {len(absent) - 10} more"
        raise KilnError(f"Nix sees only what git tracks; {fix}", "untracked-files")
    if unseen := [name for name in untracked_files(root) if not name.endswith(_NOT_NEEDED_IN_GIT)]:
        warn(f"Nix does not see {some_of(unseen)}; `git add` what it needs", "untracked-files")
