"""Build one release variant as an author would, given the objects of its sources."""

import re
import shutil
from pathlib import Path

from derivation import copy_writable, fail, out, spec
from workspace import REPOSITORY, Workspace

_MISSING_HEADER = re.compile(
    r"^(?P<file>.+?):\d+:\d+: fatal error: (?P<name>.+): No such file", re.MULTILINE
)


def explain_missing_header(root: Path, errors: str) -> None:
    """Evaluation cannot refuse such an include, since an `#if` may have left it out."""
    for missing in _MISSING_HEADER.finditer(errors):
        place = (root / missing["file"]).parent / missing["name"]
        if not place.resolve().is_relative_to(REPOSITORY.resolve()):
            problem = f"{missing['file']} includes {missing['name']}"
            fix = "move it into the repository, and run `git add` on it"
            fail(f"{problem}, which lies outside the repository; {fix}", "outside-repository")


if __name__ == "__main__":
    variant = spec()
    copy_writable(variant["source"], REPOSITORY)
    workspace = Workspace(variant)
    # The build checks each object's record against the whole kernel, as it does anywhere.
    for compiled in variant["objects"]:
        copy_writable(compiled, workspace.root)
    if (errors := workspace.errors_of("setup.py", "build_kernel")) is not None:
        explain_missing_header(workspace.root, errors)
        workspace.stop()
    built = workspace.root / "build" / variant["name"]
    if not built.is_dir():
        fail(f"the flake expected {built.name}, and the build made another variant", "no-variant")
    shutil.copytree(built, out())
