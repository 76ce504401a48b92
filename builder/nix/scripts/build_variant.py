"""Build one release variant as an author would, given the objects of its sections."""

import shutil
import sys

from derivation import copy_writable, out, spec
from workspace import Workspace

_LOAD = "import sys, pathlib, kernels; kernels.get_local_kernel(pathlib.Path(sys.argv[1]))"


def main() -> None:
    variant = spec()
    workspace = Workspace(variant)
    # The build checks each object's record against the whole kernel, as it does anywhere.
    for section in variant["sections"]:
        copy_writable(section, workspace.root)
    workspace.run("setup.py", "build_kernel")
    built = workspace.root / "build" / variant["name"]
    if not built.is_dir():
        sys.exit(
            f"kiln: error: the flake expected {built.name}, and the build made another variant"
        )
    if variant["loadCheck"]:
        workspace.run("-P", "-c", _LOAD, str(built))
    shutil.copytree(built, out())


if __name__ == "__main__":
    main()
