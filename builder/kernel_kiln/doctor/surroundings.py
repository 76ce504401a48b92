"""Build tools, caches and the loader's overrides."""

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path

from kernel_kiln.doctor.examination import Examination
from kernel_kiln.toolchain.build_tools import build_tool, find_cache
from kernel_kiln.toolchain.fixes import export, pip_install
from kernel_kiln.util import Diagnostic, KilnError, UserCache
from kernel_kiln.util.process import capture


def build_tools(report: Examination) -> dict[str, Path]:
    found = {}
    for name, title in (("cmake", "CMake"), ("ninja", "Ninja")):
        with report.checking("build-tools"):
            found[name] = build_tool(report.probes, name)
        if not add_program(report, name, title, found.get(name)):
            cause, command = f"{found[name]} does not run", pip_install("--force-reinstall", name)
            report.findings.append(Diagnostic("build-tools", cause, command))
    return found


def caches(report: Examination) -> None:
    program = None
    with report.checking("cache"):
        program = find_cache(report.probes, report.settings)
    if not add_program(report, "compiler_cache", "Compiler cache", program):
        cause = f"{program} does not run, so builds go on without it"
        report.warn("cache", cause, export("KILN_CACHE", "none"))
    folders = [UserCache(report.environment).path]
    folders += sorted(report.project.root.glob("_cmake_build*")) if report.project else []
    sizes = {folder: _size(folder) for folder in folders if os.access(folder, os.R_OK)}
    facts = [{"path": str(folder), "bytes": size} for folder, size in sizes.items()]
    lines = [f"{size / 1e6:.0f} MB in {folder}" for folder, size in sizes.items()]
    report.add("caches", facts, "Kiln's caches", *lines)


def local_kernels(report: Examination) -> None:
    """Read it as `kernels` does, which raises on any entry without `=`, even an empty one."""
    project, value = report.project, report.environment.get("LOCAL_KERNELS")
    entries = [entry.partition("=") for entry in value.split(":")] if value is not None else []
    paths = {repo: path for repo, equals, path in entries if equals}
    facts = [{"repo_id": repo, "path": path} for repo, path in paths.items()]
    report.add("local_kernels", facts, "LOCAL_KERNELS", *(f"{r} = {p}" for r, p in paths.items()))
    sound = ":".join(map("=".join, paths.items()))
    if bad := [text for text, equals, _ in entries if not equals]:
        cause = f"LOCAL_KERNELS holds {bad[0]!r}, which is not ORG/NAME=PATH, so get_kernel fails"
        command = export("LOCAL_KERNELS", sound) if sound else "unset LOCAL_KERNELS"
        report.findings.append(Diagnostic("local-kernels", cause, command))
    for repo, path in paths.items():
        place = Path(os.path.realpath(path))
        if not os.access(place, os.R_OK):
            cause = f"LOCAL_KERNELS maps {repo} to {shlex.quote(path)}, which is not there"
            hint = "build that kernel, or correct the path"
        elif project and repo == project.repo_id and not _is_inside(place, project.root):
            cause = f"LOCAL_KERNELS maps this kernel, {repo}, to {place}, outside its folder"
            hint = f"to test this one, map it to {project.root / 'build'}"
        else:
            continue
        report.warn("local-kernels", cause, hint=hint)


def _is_inside(place: Path, root: Path) -> bool:
    """A Nix shell gives a store path, to which `result` links."""
    return place.is_relative_to(root.resolve()) or place.is_relative_to("/nix/store")


def add_program(report: Examination, key: str, title: str, path: Path | None) -> bool:
    """Return False if it is there and does not run."""
    if path is None:
        report.add(key, None, title)
        return True
    try:
        found = re.search(r"\d+(\.\d+)+", capture([path, "--version"]))
    except KilnError:
        report.add(key, {"version": None, "path": str(path)}, title, f"does not run, at {path}")
        return False
    version = found[0] if found else None
    line = f"{version} at {path}" if version else str(path)
    report.add(key, {"version": version, "path": str(path)}, title, line)
    return True


def _size(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += Path(parent, name).lstat().st_size
    return total
