"""Run Nix on a kernel's flake."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kernel_kiln.cli.nix.fetch import require_variant
from kernel_kiln.cli.nix.jobs import job_options
from kernel_kiln.cli.nix.visibility import (
    check_absolute_paths,
    checkout_for_nix,
    require_inside,
    require_tracked,
)
from kernel_kiln.pins.lockfile import PROJECT_LOCK, read_lock
from kernel_kiln.pins.pin import SYSTEM
from kernel_kiln.pins.store import fetch_into_store, needed_sources
from kernel_kiln.project.model import COMPILED_SUFFIXES, Project
from kernel_kiln.util import KilnError, process, resources, say, warn
from kernel_kiln.util.capacity import available_memory, usable_cores
from kernel_kiln.variant.names import read_name
from kernel_kiln.variant.provenance import git_source, repository_top
from kernel_kiln.variant.shared_files import SharedFiles

_NAMES_KERNEL_BUILDER = re.compile(
    r"""^[^#\n]*  # No comment has begun on this line.
        \burl \s* = \s* "[^"]* huggingface/(kernels|kernel-builder) (\.git)? ["/?]""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
# Kiln's own flake defines that function, and so has `=` after the name.
_CALLS_KILN = re.compile(r"^[^#\n]*\bgenKernelFlakeOutputs\b(?!\s*=)", re.MULTILINE)
NIX = ["nix", "--extra-experimental-features", "nix-command flakes"]


class Derivation(NamedTuple):
    path: str
    output: str


class Flake:
    """A kernel's flake, or its repository's. Failing those, nix/standalone.nix takes the place."""

    def __init__(self, project: Project, nix_options: Sequence[str], needed: Sequence[str]) -> None:
        """`needed` are the files without which a build would fail, if the command builds."""
        machine = os.uname().machine
        hint = "`python setup.py build_kernel` needs no Nix"
        if machine != SYSTEM.machine:
            problem = f"the pinned toolchains are for {SYSTEM.name}, and this is {machine}"
            raise KilnError(f"{problem}; {hint}", "unsupported-platform")
        if not shutil.which("nix"):
            problem = "this command needs Nix (Debian: apt install nix-setup-systemd)"
            raise KilnError(f"{problem}; {hint}", "tool-missing")
        root = self.root = project.root
        self._mirrors = read_lock(root / PROJECT_LOCK).get("mirrors", {})
        self._options = nix_options
        self.source_count = len({path for path in needed if path.endswith(COMPILED_SUFFIXES)})
        repository, shared = repository_top(root), SharedFiles(project)
        self._checkout = json.dumps(checkout_for_nix(root, repository, shared))
        folder = _flake_folder(root, repository)
        if needed:
            check_absolute_paths(project)
            require_inside(root, repository or folder, shared, in_git=bool(repository))
        # What goes before an attribute's name to make it a flake's output.
        self._prefix = None
        self._lock_options: list[str] = []
        if folder:
            own = [str(folder / "flake.nix"), "build.toml", PROJECT_LOCK]
            require_tracked(root, [*own, *needed], shared if needed else None)
            if not (folder / "flake.lock").exists():
                # Nix would add it to git, and so count a clean commit as changed.
                self._lock_options = ["--no-write-lock-file"]
                if needed:
                    fix = f"run `nix flake lock` in {folder}, and commit that file"
                    say(f"there is no flake.lock, so a later build may take another Kiln; {fix}")
            self._prefix = ".#" if folder == root else self._prefix_in(folder, repository or folder)

    def _prefix_in(self, folder: Path, top: Path) -> str | None:
        """See `kernelOutputs` in nix/outputs.nix."""
        key = "at-" + hashlib.sha256(os.fsencode(self.root.relative_to(top))).hexdigest()
        flake = os.path.relpath(folder, self.root)
        outputs = f"{flake}/#legacyPackages.{SYSTEM.name}.kernelOutputs"
        command = [*NIX, "eval", "--no-warn-dirty", *self._lock_options, outputs]
        command += ["--apply", f"all: all ? {key}"]
        result = process.run(command, cwd=self.root, timeout=None)
        if result.stdout.strip() == "true":
            return f"{outputs}.{key}."
        if result.status != 0 and "does not provide attribute" not in result.stderr:
            raise KilnError(f"Nix could not evaluate {folder}:\n{result.stderr}", "tool-failed")
        problem = f"{folder / 'flake.nix'} has no outputs for {self.root}, so it is not used"
        warn(f"{problem}; give genKernelFlakeOutputs `path = ./.`", "flake-setting")
        return None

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
        command = [*NIX, "build", "--dry-run", *self._installable(attribute)]
        listing = process.run(command, cwd=self.root, timeout=None).stderr
        listed = [source for source in sources if _derivation_name(source["path"]) in listing]
        fetch_into_store(listed, self._mirrors)

    def run(self, action: str, attribute: str, *arguments: str) -> int:
        impure, env = self._provenance()
        options = [*impure, *with_jobs(self._options, self.source_count)]
        command = [*NIX, action, *options, *self._installable(attribute), *arguments]
        return process.run(command, cwd=self.root, env=env, output="shown", timeout=None).status

    def derivation(self, attribute: str) -> Derivation:
        """What `run` would build. This writes it to the store."""
        impure, env = self._provenance()
        paths = "package: [ package.drvPath package.outPath ]"
        return Derivation(*self._evaluate(attribute, *impure, "--apply", paths, env=env))

    def _provenance(self) -> tuple[list[str], dict[str, str]]:
        """Options and an environment for provenance.nix. Only an impure evaluation can read it."""
        env = dict(os.environ)
        if source := git_source(self.root):
            env["KILN_SOURCE_COMMIT"] = source.commit + ("-dirty" if source.dirty else "")
        is_hidden = source and (source.dirty or self._lock_options)
        return ["--impure"] if is_hidden else [], env

    def _installable(self, attribute: str) -> list[str]:
        if self._prefix:
            return [*self._lock_options, self._prefix + attribute]
        arguments = ["--argstr", "path", str(self.root), "--argstr", "checkout", self._checkout]
        return ["--file", str(resources.NIX / "standalone.nix"), *arguments, attribute]

    def _evaluate(self, attribute: str, *arguments: str, env: dict[str, str] | None = None) -> Any:
        command = [*NIX, "eval", "--json", "--no-warn-dirty", *self._installable(attribute)]
        command += arguments
        result = process.run(command, cwd=self.root, env=env, output="stdout", timeout=None)
        if result.status != 0:
            raise KilnError(f"Nix could not evaluate {self.root}; see above", "tool-failed")
        return json.loads(result.stdout)


def with_jobs(options: Sequence[str], source_count: int) -> list[str]:
    """Add Kiln's choice of Nix's jobs, unless the user has made one."""
    if source_count < 2 or {"--max-jobs", "--cores"} & set(options):
        return list(options)
    # Newer versions call it `nix config show`, and keep this name too.
    settings = process.run([*NIX, "show-config"], timeout=None).stdout
    return [*options, *job_options(settings, source_count, usable_cores(), available_memory())]


def _flake_folder(root: Path, repository: Path | None) -> Path | None:
    """The kernel's own flake comes first. One above it may have nothing to do with kernels."""
    if (root / "flake.nix").is_file():
        return root if names_kiln(root) else None
    for folder in root.parents:
        is_inside = repository is None or folder.is_relative_to(repository)
        if is_inside and os.access(folder / "flake.nix", os.R_OK) and names_kiln(folder):
            text = (folder / "flake.nix").read_text(errors="replace")
            return folder if _CALLS_KILN.search(text) else None
    return None


def names_kiln(root: Path) -> bool:
    """Whether the kernel has a flake, and that is not one for kernel-builder."""
    flake = root / "flake.nix"
    return flake.is_file() and not _NAMES_KERNEL_BUILDER.search(flake.read_text(errors="replace"))


def _derivation_name(store_path: str) -> str:
    """The end of its derivation's path, which has the same name after another hash."""
    return f"-{Path(store_path).name.partition('-')[2]}.drv"
