"""Build one release variant as an author would, given the objects of its sources."""

import shutil

from derivation import copy_writable, fail, out, spec
from workspace import REPOSITORY, Workspace

if __name__ == "__main__":
    variant = spec()
    copy_writable(variant["source"], REPOSITORY)
    workspace = Workspace(variant)
    # The build checks each object's record against the whole kernel, as it does anywhere.
    for compiled in variant["objects"]:
        copy_writable(compiled, workspace.root)
    workspace.run("setup.py", "build_kernel")
    built = workspace.root / "build" / variant["name"]
    if not built.is_dir():
        fail(f"the flake expected {built.name}, and the build made another variant", "no-variant")
    shutil.copytree(built, out())
