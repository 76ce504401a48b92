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


def source_builds(store, root, attribute="default"):
    """All that `attribute` needs, by variant and source."""
    shown = store.run("nix", "derivation", "show", "-r", f".#{attribute}", cwd=root)
    builds = {}
    for derivation in json.loads(shown[shown.index("{") :]).values():
        env = derivation["env"]
        if name := re.search(r"-(torch.*-linux)-source-", env["name"]):
            spec = json.loads(env["spec"])
            builds[name[1], spec["file"]] = SourceBuild(env["out"], spec, env.get("deviceCode"))
    return builds
