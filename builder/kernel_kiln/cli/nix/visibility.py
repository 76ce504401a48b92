"""Which files Nix sees, and what to tell a user whose build needs others."""

import os
import shlex
from collections.abc import Iterable
from pathlib import Path

from kernel_kiln.project.model import Project
from kernel_kiln.project.named_inputs import compiled_sections, named_inputs
from kernel_kiln.util import KilnError, some_of, warn
from kernel_kiln.variant.provenance import untracked_among, untracked_files
from kernel_kiln.variant.shared_files import SharedFiles

_NOT_NEEDED_IN_GIT = ("setup.py", "pyproject.toml", "CMakeLists.txt", "flake.lock")


def checkout_for_nix(root: Path, top: Path | None, shared: SharedFiles) -> dict[str, object]:
    """What nix/repository.nix takes in place of a flake. Outside git, any file can be used."""
    linked = {*shared.links, *(link.resolve() for link in shared.links)}
    top = top or Path(os.path.commonpath([root, *shared.needed, *shared.possible, *linked]))
    inside = [path for path in linked if path.is_relative_to(top)]
    names = sorted("/".join(path.relative_to(top).parts) for path in inside)
    return {"top": str(top), "linked": names}


def check_absolute_paths(project: Project) -> None:
    """A folder gets only a warning, since the pinned toolchain may have what it holds."""
    fix = "put a copy in the repository"
    for name in named_inputs(project):
        if name.startswith("/"):
            problem = f"build.toml names {name}, and Nix's builds see nothing of this machine"
            raise KilnError(f"{problem}; {fix}", "outside-repository")
    sections = compiled_sections(project)
    folders = {folder for each in sections for folder in (*each.include, *each.library_dirs)}
    if absolute := sorted(folder for folder in folders if folder.startswith("/")):
        problem = f"Nix's builds do not see {some_of(absolute)}"
        warn(f"{problem}; if the kernel needs that, {fix}", "outside-repository")


def require_inside(root: Path, top: Path | None, shared: SharedFiles, *, in_git: bool) -> None:
    """`top` is the folder that Nix copies, if there is a limit."""
    places = dict(shared.needed)
    for link in (link for link, is_needed in shared.links.items() if is_needed):
        name, target = os.path.relpath(link, root), link.resolve()
        places.setdefault(link, name)
        if link.readlink().is_absolute() and (not top or target.is_relative_to(top)):
            problem = f"{name} links to an absolute path, which Nix's builds do not have"
            fix = f"link it to {os.path.relpath(target, link.parent)}"
            raise KilnError(f"{problem}; {fix}", "outside-repository")
    for place, name in places.items():
        if top and not place.is_relative_to(top):
            fix = "move it into the repository"
            if not in_git:
                fix = f"run `git init` and `git add` in {os.path.commonpath([top, place])}"
            problem = f"the kernel needs {name}, which is {place}, and Nix sees only {top}"
            raise KilnError(f"{problem}; {fix}", "outside-repository")


def require_tracked(root: Path, needed: Iterable[str], shared: SharedFiles | None) -> None:
    """Outside git nothing is untracked, and Nix sees every file."""
    # A subproject's folder may hold what git ignores, such as its own builds.
    paths = {path for name in needed if (path := (root / name).resolve()).is_file()}
    if shared:
        paths |= {link for link, is_needed in shared.links.items() if is_needed}
        paths |= {path for path in shared.needed if path.is_file()}
    if absent := untracked_among(root, paths, with_ignored=True):
        is_ignored = len(untracked_among(root, paths)) < len(absent)
        add = ["git", "add", "--force"] if is_ignored else ["git", "add"]
        fix = f"run `{shlex.join([*add, *absent[:10]])}`"
        if len(absent) > 10:
            fix += f", and the same for {len(absent) - 10} more"
        if root != Path.cwd():
            fix += f" in {root}"
        raise KilnError(f"Nix sees only what git tracks; {fix}", "untracked-files")
    unseen = [name for name in untracked_files(root) if not name.endswith(_NOT_NEEDED_IN_GIT)]
    if unseen := unseen + untracked_among(root, shared.contents if shared else ()):
        warn(f"Nix does not see {some_of(unseen)}; `git add` what it needs", "untracked-files")
