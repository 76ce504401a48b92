"""The flake's template, which `make docs` writes: what `kiln init` makes, as a static folder."""

import shutil
from pathlib import Path

from kernel_kiln.project.built_backends import COMPILED_BACKENDS
from kernel_kiln.scaffold.init import DEFAULT_LICENSE, template_files
from kernel_kiln.scaffold.pyproject import write_files
from kernel_kiln.util import resources

FOLDER = resources.TEMPLATES / "nix/kernel"
# A static file cannot know where its user finds Kiln.
_INPUT = 'url = "git+file:///path/to/kiln";'


def nix_template_files() -> dict[str, bytes]:
    backends = list(COMPILED_BACKENDS)
    parts = ["common", "hub", "relu", *backends]
    files = template_files(parts, "my-op", "my-org/my-op", backends, DEFAULT_LICENSE, _INPUT)
    return {name: text for name, text in files.items() if Path(name).parts[0] != ".github"}


if __name__ == "__main__":
    shutil.rmtree(FOLDER, ignore_errors=True)
    write_files(FOLDER, nix_template_files(), force=True)
