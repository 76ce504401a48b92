"""`kiln init`: a new kernel, from `templates/init`."""

import json
import re
from pathlib import Path

from kernel_kiln.pins.lock_mirrors import resolve_mirrors
from kernel_kiln.pins.lockfile import PROJECT_LOCK, empty_lock, lock_text
from kernel_kiln.project.built_backends import COMPILED_BACKENDS
from kernel_kiln.project.schema import NAME_PATTERN
from kernel_kiln.scaffold.flake_input import kiln_input
from kernel_kiln.scaffold.pyproject import pyproject_files, write_files
from kernel_kiln.scaffold.tracking import show_to_nix
from kernel_kiln.util import KilnError, resources, warn

UNCOMPILED_BACKENDS = [name for name in ("metal", "rocm", "xpu") if name not in COMPILED_BACKENDS]
DEFAULT_LICENSE = "Apache-2.0"
_HIDDEN = ("clangd", "envrc", "gitignore", "github/")
_NAME_RULE = "starts with a letter and has two or more letters, digits and inner dashes"


def init_project(
    root: Path | None, repo_id: str | None, backends: list[str], license_name: str, *, force: bool
) -> Path:
    name = kernel_name(repo_id, [(root or Path()).resolve().name])
    backends = compiled_backends(backends)
    root = root or Path(name if repo_id else ".")
    parts = ["common", *(["hub"] if repo_id else []), "relu", *backends]
    write_project(root, template_files(parts, name, repo_id, backends, license_name), force=force)
    return root


def kernel_name(repo_id: str | None, candidates: list[str]) -> str:
    """The name in `repo_id`, or without one the first usable candidate."""
    if repo_id is not None:
        match = re.fullmatch(r"[A-Za-z0-9][\w.-]*/([\w-]+)", repo_id, re.ASCII)
        candidates = [match[1]] if match else []
    for name in (candidate.lower().replace("_", "-") for candidate in candidates):
        if re.fullmatch(NAME_PATTERN, name):
            return name
    cause = f"--name is {repo_id!r}; write"
    if repo_id is None:
        cause = f"a kernel cannot be named after {candidates[0]!r}; pass --name"
    raise KilnError(f"{cause} ORG/NAME, where NAME {_NAME_RULE}", "usage")


def compiled_backends(wanted: list[str]) -> list[str]:
    backends = [backend for backend in COMPILED_BACKENDS if {backend, "all"} & set(wanted)]
    if others := " or ".join(backend for backend in UNCOMPILED_BACKENDS if backend in wanted):
        cause = f"Kiln does not compile for {others}"
        if not backends:
            choices = ", ".join(COMPILED_BACKENDS)
            raise KilnError(f"{cause}; give --backends some of: {choices}", "unsupported-backend")
        warn(f"{cause}, so the kernel is for {' and '.join(backends)} only", "unsupported-backend")
    return backends


def template_files(
    parts: list[str],
    name: str,
    repo_id: str | None,
    backends: list[str],
    license_name: str,
    flake_input: str | None = None,
) -> dict[str, bytes]:
    """The files of `create-pyproject`, and those in the folders `parts` of `templates/init`."""
    if not license_name.isprintable():
        raise KilnError(f"--license is {license_name!r}; write it on one line, as in MIT", "usage")
    values = {
        "NAME": name,
        "PYTHON_NAME": name.replace("-", "_"),
        "REPO_ID": repo_id or "the repo-id that you give in build.toml's [general.hub]",
        # JSON's strings and arrays are valid TOML and Python.
        "LICENSE": json.dumps(license_name, ensure_ascii=False),
        "BACKENDS": json.dumps(backends),
        "KILN_INPUT": flake_input or kiln_input(),
    }

    def fill(text: str) -> str:
        return re.sub(r"@([A-Z_]+)@", lambda slot: values[slot[1]], text)

    files = pyproject_files()
    for part in parts:
        folder = resources.TEMPLATES / "init" / part
        for template in sorted(folder.rglob("*.in")):
            path = fill(template.relative_to(folder).with_suffix("").as_posix())
            # Packaging leaves hidden files out, so the templates have no dot.
            path = f".{path}" if path.startswith(_HIDDEN) else path
            # Each part adds its tables to build.toml.
            files[path] = files.get(path, b"") + fill(template.read_text("utf-8")).encode()
    return files


def write_project(root: Path, files: dict[str, bytes], *, force: bool) -> None:
    # A new lock only tells Nix where to download. An existing one may hold pins, so it stays.
    if not (root / PROJECT_LOCK).exists():
        lock = empty_lock()
        try:
            lock["mirrors"] = resolve_mirrors(lock)
            files = files | {PROJECT_LOCK: lock_text(lock).encode()}
        except KilnError as error:
            problem = f"wrote no lock, so run `kiln lock` before Nix's own commands: {error}"
            warn(problem, "not-pinned")
    write_files(root, files, force=force)
    show_to_nix(root, list(files), may_start_repository=True)
