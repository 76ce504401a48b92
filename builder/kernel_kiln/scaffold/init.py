"""`kiln init`: a new kernel, from `templates/init`."""

import json
import os
import re
import shutil
from pathlib import Path
from urllib.parse import quote

from kernel_kiln import resources
from kernel_kiln.console import warn
from kernel_kiln.errors import KilnError
from kernel_kiln.process import capture
from kernel_kiln.project.schema import NAME_PATTERN
from kernel_kiln.scaffold.pyproject import pyproject_files, write_files

INIT_BACKENDS = ("cpu", "cuda")


def init_project(
    root: Path | None, repo_id: str, backends: list[str], license_name: str, *, force: bool
) -> Path:
    match = re.fullmatch(r"[A-Za-z0-9][\w.-]*/([\w-]+)", repo_id, re.ASCII)
    name = match[1].lower().replace("_", "-") if match else ""
    if not re.fullmatch(NAME_PATTERN, name):
        raise KilnError(
            f"--name is {repo_id!r}; write ORG/NAME, where NAME starts with a letter and has "
            "two or more letters, digits and inner dashes"
        )
    if not license_name.isprintable():
        raise KilnError(f"--license is {license_name!r}; write it on one line, such as MIT")
    backends = [backend for backend in INIT_BACKENDS if {backend, "all"} & set(backends)]
    root = root or Path(name)
    values = {
        "NAME": name,
        "PYTHON_NAME": name.replace("-", "_"),
        "REPO_ID": repo_id,
        # JSON's strings and arrays are valid TOML and Python.
        "LICENSE": json.dumps(license_name, ensure_ascii=False),
        "BACKENDS": json.dumps(backends),
        "KILN_URL": _kiln_flake_url(),
    }

    def fill(text: str) -> str:
        return re.sub(r"@([A-Z_]+)@", lambda slot: values[slot[1]], text)

    files = pyproject_files()
    for part in ("common", *backends):
        folder = resources.TEMPLATES / "init" / part
        for template in sorted(folder.rglob("*.in")):
            path = fill(template.relative_to(folder).with_suffix("").as_posix())
            # Packaging leaves hidden files out, so the templates have no dot.
            path = f".{path}" if path.startswith(("gitignore", "github/")) else path
            # Each backend adds its section to build.toml.
            files[path] = files.get(path, b"") + fill(template.read_text("utf-8")).encode()
    write_files(root, files, force=force)
    _show_to_nix(root, list(files))
    if resources.ROOT.is_relative_to(os.environ.get("NIX_STORE_DIR", "/nix/store")):
        warn("flake.nix takes Kiln from the Nix store, which may drop it; put Kiln's URL there")
    return root


def _kiln_flake_url() -> str:
    """Point at the Kiln that is running, which is the one that is known to exist."""
    scheme = "git+file://" if (resources.ROOT / ".git").exists() else "path:"
    return scheme + quote(str(resources.ROOT))


def _show_to_nix(root: Path, names: list[str]) -> None:
    """In a git repository Nix sees only tracked files; outside one it copies every build folder."""
    if not shutil.which("git"):
        return
    git = ["git", "-C", str(root)]
    try:
        if not any((folder / ".git").exists() for folder in (root / "_").resolve().parents):
            capture([*git, "init", "--quiet"])
        capture([*git, "add", "--intent-to-add", "--", *names])
    except KilnError as error:
        warn(f"Nix sees only the files that git tracks, and {error}")
