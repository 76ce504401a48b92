"""A virtual environment that sees the read-only layers, and holds no copy of them."""

import shlex
import venv
from importlib.metadata import distributions
from pathlib import Path

from derivation import out, site_packages, spec

# Valid as shell and as Python. Unlike a `#!python` line, it takes any path.
_SCRIPT = """#!/bin/sh
'''exec' {python} "$0" "$@"
'''
import sys
import {module}
sys.exit({module}.{function}())
"""


def make_environment(folder: Path, layers: list[str]) -> None:
    """Create it, or point it at other layers. What pip has installed in it stays."""
    sites = [str(site_packages(layer)) for layer in layers]
    path_file = site_packages(folder) / "kiln-layers.pth"
    lines = "".join(f"import site; site.addsitedir({site!r})\n" for site in sites) + f"# {folder}\n"
    if path_file.is_file() and path_file.read_text() == lines:
        return
    for link in folder.glob("bin/*"):
        if link.is_symlink():
            link.unlink()
    venv.create(folder, symlinks=True)

    scripts = dict.fromkeys(("kiln", "kernel-builder"), ("kernel_kiln.cli.main", "main"))
    for distribution in distributions(path=sites):
        for entry in distribution.entry_points.select(group="console_scripts"):
            scripts.setdefault(entry.name, (entry.module, entry.attr))
    python = shlex.quote(str(folder / "bin/python"))
    for name, (module, function) in scripts.items():
        script = folder / "bin" / name
        script.write_text(_SCRIPT.format(python=python, module=module, function=function))
        script.chmod(0o755)
    for layer in layers:
        for program in Path(layer).glob("bin/*"):
            if not (folder / "bin" / program.name).exists() and program.read_bytes()[:2] != b"#!":
                (folder / "bin" / program.name).symlink_to(program)
    path_file.write_text(lines)


if __name__ == "__main__":
    make_environment(out(), spec()["sites"])
