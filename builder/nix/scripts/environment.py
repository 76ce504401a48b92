"""A virtual environment that sees the read-only layers, and holds no copy of them."""

import re
import shlex
import sysconfig
import venv
from importlib.metadata import distributions
from pathlib import Path

from derivation import fail, out, site_packages, spec
from emulation import emulate

# Valid as shell and as Python. Unlike a `#!python` line, it takes any path.
_SHEBANG = """#!/bin/sh
'''exec' {python} "$0" "$@"
' '''
"""
_ENTRY_POINT = "import sys\nimport {module}\nsys.exit({module}.{function}())\n"
# The first lines of a script from pip, with the path that the environment had at the time.
_PIP_SHEBANG = re.compile(
    rb"""\A\#! (?:
        /bin/sh \n '''exec'[ ] .*/\.kiln/.* \n '[ ]'''  # As above,
        | .*/\.kiln/[^/]*/bin/python[\d.]*  # or a plain line.
    ) \n""",
    re.VERBOSE,
)


def make_environment(folder: Path, layers: list[str]) -> None:
    """Create it, or point it at other layers. What pip has installed in it stays."""
    layers = _with_needs(layers)
    sites = [str(site_packages(layer)) for layer in layers]
    path_file = site_packages(folder) / "kiln-layers.pth"
    lines = "".join(f"import site; site.addsitedir({site!r})\n" for site in sites) + f"# {folder}\n"
    if path_file.is_file() and path_file.read_text() == lines:
        return
    # It is written last, so that an interrupted change is made again.
    path_file.unlink(missing_ok=True)
    shebang = _SHEBANG.format(python=shlex.quote(str(folder / "bin/python")))
    _keep_only_pips_programs(folder, shebang)
    venv.create(folder, symlinks=True)

    scripts = dict.fromkeys(("kiln", "kernel-builder"), ("kernel_kiln.cli.main", "main"))
    for distribution in distributions(path=sites):
        for entry in distribution.entry_points.select(group="console_scripts"):
            scripts.setdefault(entry.name, (entry.module, entry.attr))
    for name, (module, function) in scripts.items():
        text = shebang + _ENTRY_POINT.format(module=module, function=function)
        _add_script(folder / "bin" / name, text.encode())
    for layer in layers:
        for program in Path(layer).glob("bin/*"):
            _add_program(folder / "bin" / program.name, program, shebang)
    path_file.write_text(lines)


def _keep_only_pips_programs(folder: Path, shebang: str) -> None:
    """Remove the others, to be made again. venv cannot overwrite its read-only ones."""
    installed = set()
    for distribution in distributions(path=[str(site_packages(folder))]):
        installed |= {file.name for file in distribution.files or () if file.parent.name == "bin"}
    for program in folder.glob("bin/*"):
        if program.name in installed and program.is_file():
            content = program.read_bytes()
            # The project's folder may have another name by now.
            updated = _PIP_SHEBANG.sub(lambda _: shebang.encode(), content)
            if updated != content:
                program.write_bytes(updated)
        elif program.is_symlink() or not program.is_dir():
            program.unlink()


def _add_program(target: Path, program: Path, shebang: str) -> None:
    if target.exists() or not program.is_file():
        return
    with program.open("rb") as stream:
        first_line = stream.readline(1000)
    if re.match(rb"#!\S*(/env )?\S*python[\d.]*\s", first_line):
        # Its own Python would not see the layers.
        run = f"import runpy\nrunpy.run_path({str(program)!r}, run_name='__main__')\n"
        _add_script(target, (shebang + run).encode())
    else:
        target.symlink_to(program)


def _add_script(path: Path, content: bytes) -> None:
    if not path.exists():
        path.write_bytes(content)
        path.chmod(0o755)


def _with_needs(packages: list[str]) -> list[str]:
    """Add what they need, which nixpkgs lists in each. The Python that it lists is left out."""
    offered = list(packages)
    for package in offered:
        listing = Path(package, "nix-support/propagated-build-inputs")
        for needed in listing.read_text().split() if listing.is_file() else ():
            if needed not in offered and not _has_python(Path(needed)):
                offered.append(needed)
    return offered


def _refusal_of(package: Path, *, is_named: bool) -> str | None:
    """Why a shell cannot offer all of a derivation in `pythonCheckInputs`, or one that it needs."""
    version = sysconfig.get_python_version()
    if _has_python(package):
        return f"brings a Python of its own; list its packages, for Python {version}, one by one"
    sites = list(package.glob("lib/python*/site-packages"))
    if sites and site_packages(package) not in sites:
        return (
            f"has modules for {sites[0].parent.name}, and the shells have Python {version}; give "
            "a build for that, pin it with `kiln lock --python`, or move a tool to shellPackages"
        )
    if is_named and not sites and not any(package.glob("bin/*")):
        return f"has nothing in bin/ or lib/python{version}/site-packages/; remove it"
    return None


def _has_python(package: Path) -> bool:
    return any((package / "bin" / name).exists() for name in ("python", "python3"))


if __name__ == "__main__":
    for package in _with_needs(spec()["foreign"]):
        if refusal := _refusal_of(Path(package), is_named=package in spec()["foreign"]):
            fail(f"in pythonCheckInputs, {package} {refusal}", "flake-setting")
    make_environment(out(), spec()["sites"])
    if spec()["emulator"]:
        emulate(out(), spec()["emulator"])
