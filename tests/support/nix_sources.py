"""The derivations that compile a kernel's sources, found by evaluation alone."""

import json
import re
from pathlib import Path
from typing import NamedTuple


class SourceBuild(NamedTuple):
    # Unlike the derivation's own path, this does not depend on the mirrors.
    out: str
    # What scripts/build_source.py reads.
    spec: dict
    # The path of that output, if it has one.
    device_code: str | None

    def files(self):
        """Those whose content it gets, apart from build.toml and CMakeLists.txt."""
        found = set(self.spec["files"])
        for tree in map(Path, self.spec["trees"]):
            paths = (path for path in tree.rglob("*") if path.is_file() and not path.is_symlink())
            found.update(str(path.relative_to(tree)) for path in paths)
        return found - {"build.toml", "CMakeLists.txt"}


class LastStep(NamedTuple):
    out: str
    # What it sees, from the repository's top.
    files: set


def derivations(store, root, attribute="default"):
    """The environment of each one that `attribute` needs. Every Nix knows this command's name."""
    shown = store.run("nix", "show-derivation", "-r", f".#{attribute}", cwd=root)
    return [each["env"] for each in json.loads(shown[shown.index("{") :]).values()]


def last_steps(store, root, attribute="default"):
    """The derivations that link the CPU variants, by the kernel's folder in its repository."""
    steps = {}
    for env in derivations(store, root, attribute):
        if re.search(r"-cpu(-.*)?-unaudited$", env["name"]):
            spec = json.loads(env["spec"])
            tree = Path(spec["source"])
            files = (path for path in tree.rglob("*") if path.is_symlink() or path.is_file())
            names = {str(path.relative_to(tree)) for path in files}
            steps[spec["place"]] = LastStep(env["out"], names)
    return steps


def source_builds(store, root, attribute="default"):
    """All that `attribute` needs, by variant and source."""
    builds = {}
    for env in derivations(store, root, attribute):
        if name := re.search(r"-(torch.*-linux)-source-", env["name"]):
            spec = json.loads(env["spec"])
            builds[name[1], spec["file"]] = SourceBuild(env["out"], spec, env.get("deviceCode"))
    return builds
