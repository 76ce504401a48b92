"""Install conda packages in one prefix. This runs on a bare Python, before anything else exists."""

import json
import os
import re
import shutil
import stat
import subprocess
import tarfile
import zipfile
from pathlib import Path

from programs import BASE, patch_programs

_TARGET = os.environ["targetTriple"]
# The plain names of each program. CMake looks for the last two to make a static library.
_PLAIN_NAMES = {"gcc": ["gcc", "cc"], "g++": ["g++", "c++"], "ar": ["ar"], "ranlib": ["ranlib"]}


def unpack(package: Path, folder: Path) -> Path:
    if package.name.endswith(".tar.bz2"):
        with tarfile.open(package) as tar:
            tar.extractall(folder, filter="tar")
        return folder
    with zipfile.ZipFile(package) as outer:
        for member in outer.namelist():
            if member.endswith(".tar.zst"):
                compressed = Path(outer.extract(member))
                command = [*json.loads(os.environ["zstd"]), "-dq", "--rm", compressed]
                subprocess.run(command, check=True)
                with tarfile.open(compressed.with_suffix("")) as tar:
                    tar.extractall(folder, filter="tar")
                compressed.with_suffix("").unlink()
    return folder


def link_package(unpacked: Path, prefix: Path) -> None:
    for entry in json.loads((unpacked / "info/paths.json").read_text())["paths"]:
        source, target = unpacked / entry["_path"], prefix / entry["_path"]
        if source.is_dir() and not source.is_symlink():
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.copy(source, target, follow_symlinks=False)
        if target.is_symlink():
            continue
        target.chmod(target.stat().st_mode | stat.S_IWUSR)
        if placeholder := entry.get("prefix_placeholder"):
            binary = entry.get("file_mode") == "binary"
            target.write_bytes(relocate(target.read_bytes(), placeholder.encode(), prefix, binary))


def relocate(content: bytes, placeholder: bytes, prefix: Path, binary: bool) -> bytes:
    if not binary:
        return content.replace(placeholder, bytes(prefix))
    # A string in a binary keeps its length, padded with zeros.
    return re.sub(
        re.escape(placeholder) + rb"[^\0]*",
        lambda found: found[0].replace(placeholder, bytes(prefix)).ljust(len(found[0]), b"\0"),
        content,
    )


def finish_compiler(prefix: Path) -> None:
    for program, names in _PLAIN_NAMES.items():
        if (prefix / f"bin/{_TARGET}-{program}").exists():
            for name in names:
                (prefix / "bin" / name).symlink_to(f"{_TARGET}-{program}")
    # conda-forge's gcc would write its own prefix into every kernel as an RPATH.
    for specs in prefix.glob("lib/gcc/*/*/specs"):
        specs.write_text(re.sub(r"-rpath [^\s}]+", "", specs.read_text()))


def main() -> None:
    prefix = Path(os.environ["out"])
    for package in json.loads(os.environ["packages"]):
        scratch = Path("unpacked").absolute()
        link_package(unpack(Path(package["path"]), scratch), prefix)
        shutil.rmtree(scratch, ignore_errors=True)
    finish_compiler(prefix)
    patch_programs(prefix)
    python = prefix / "bin/python3"
    if python.exists():
        # The store is read-only and resets modification times, so make unchecked bytecode now.
        compile_all = ["-Wignore", "-m", "compileall", "-qqf", "--invalidation-mode=unchecked-hash"]
        library = prefix / "lib" / python.resolve().name
        # Its own Python may be for another system.
        subprocess.run([BASE / "bin/python3", *compile_all, library], env={}, check=False)


if __name__ == "__main__":
    main()
