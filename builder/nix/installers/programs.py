"""Make prebuilt programs run on the pinned glibc, whatever the host has."""

import os
import shutil
import subprocess
import zipfile
from pathlib import Path

BASE = Path(os.environ["base"])
_GLIBC = BASE / os.environ["condaTriple"] / "sysroot/lib64"
_LOADER = _GLIBC / os.environ["dynamicLoader"]
# A library with a RUNPATH of its own, as Torch's have, ignores the program's RPATH. It finds
# these only if Python has loaded them already.
_PRELOADED = ("librt.so.1", "libz.so.1", "libgcc_s.so.1", "libstdc++.so.6")


def patch_programs(prefix: Path) -> None:
    patchelf = find_patchelf()

    def run(*arguments: str | Path, check: bool = True) -> str:
        command = [*patchelf, *arguments]
        result = subprocess.run(command, capture_output=True, text=True, check=check)
        return result.stdout.strip()

    for path in prefix.rglob("*"):
        loader = run("--print-interpreter", path, check=False) if _may_be_program(path) else ""
        # The emulator finds the loader of another system's programs.
        if Path(loader).name != _LOADER.name:
            continue
        folders = [run("--print-rpath", path), prefix / "lib", BASE / "lib", _GLIBC]
        run("--set-interpreter", _LOADER, path)
        # DT_RPATH, unlike RUNPATH, also applies to the libraries that the program loads.
        run("--force-rpath", "--set-rpath", ":".join(str(f) for f in folders if f), path)
        if path.name.startswith("python3."):
            run(*(word for name in _PRELOADED for word in ("--add-needed", name)), path)


def find_patchelf() -> list[str | Path]:
    if wheel_path := os.environ["patchelfWheel"]:
        with zipfile.ZipFile(wheel_path) as wheel:
            member = next(name for name in wheel.namelist() if name.endswith("/patchelf"))
            program = Path(wheel.extract(member)).absolute()
        program.chmod(0o755)
        return [program]
    # A copy, since the base layer's own is among the programs. The loader can start it unpatched.
    copy = Path(shutil.copy((BASE / "bin/patchelf").resolve(), "patchelf")).absolute()
    return [_LOADER, "--library-path", f"{BASE / 'lib'}:{_GLIBC}", copy]


def _may_be_program(path: Path) -> bool:
    if path.is_symlink() or not path.is_file() or ".so" in path.name or "sysroot" in path.parts:
        return False
    with path.open("rb") as stream:
        return os.access(path, os.X_OK) and stream.read(4) == b"\x7fELF"
