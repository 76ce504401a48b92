"""Build a solution with `build_kernel`, in a child process."""

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernel_kiln.cxx.compiler_output import COLOUR
from kernel_kiln.project.build_lock import locked
from kernel_kiln.util import KilnError, storage
from kernel_kiln.util.process import DEVNULL, STDOUT, run
from kernel_kiln.variant.metadata import METADATA_FILE, read_metadata
from kernel_kiln.verify.model import Solution
from kernel_kiln.verify.trace.solution_project import NATIVE_SOURCES, project_files, write_project

_KEPT_SECONDS = 7 * 24 * 3600
# The part of a log that best says why a build failed. The first pattern that matches wins.
_ERRORS = (
    r"""(?P<text>
        ^(?!kiln:[ ]) \S.*? (?: :[ ](?:fatal[ ]|catastrophic[ ])?error(?:[ ]\#[\w-]+)?:  # compiler
                              | multiple[ ]definition[ ]of ) .*                        # linker
        | ^(?:nvcc|ptxas)\b .*? \b(?:error|fatal)[ ]+: .* )""",
    r"^kiln:[ ]error:[ ] (?:\[[\w-]+\][ ])? (?P<text> .* (?:\n[ ].*){0,3} )  # with its details",
    r"(?P<text> \S.* ) \s*\Z  # the last line",
)


class SolutionBuildError(KilnError):
    """The text is one line, and `log` is all that the build printed."""

    def __init__(self, text: str, log: str = "") -> None:
        super().__init__(" ".join(text.split()), "bad-solution")
        self.log = log or text


def build_solution(
    solution: Solution, folder: Path, device: str, environment: Mapping[str, str], timeout: float
) -> Path:
    """Return the variant, which no later build changes. `folder` is a cache between runs."""
    home = folder.absolute() / _folder_name(solution, device)
    home.mkdir(parents=True, exist_ok=True)
    root = home / "project"
    with locked(home):
        try:
            write_project(root, project_files(solution, device))
        except (KilnError, OSError, UnicodeError) as error:
            raise SolutionBuildError(str(error)) from error
        storage.discard(root / "build")
        _run_build(root, {**environment, "KILN_BACKEND": device}, timeout)
        return _keep(root / "build", home / "variants")


def variant_id(variant: Path) -> str:
    return (read_metadata(variant) or {})["id"]


def _folder_name(solution: Solution, device: str) -> str:
    readable = "-".join(re.findall(r"[a-z0-9]+", solution.name.lower()))[:40] or "solution"
    identity = [solution.name, solution.definition, solution.author, sys.prefix]
    return f"{readable}-{device}-{storage.fingerprint(identity)[:12]}"


def _run_build(root: Path, environment: Mapping[str, str], timeout: float) -> None:
    log_file = root.with_name("build.log")
    command = [sys.executable, "-u", str(root / "setup.py"), "build_kernel"]
    status = None
    with log_file.open("wb") as output:
        streams: dict[str, Any] = {"stdin": DEVNULL, "stdout": output, "stderr": STDOUT}
        try:
            status, *_ = run(command, timeout=timeout, output="shown", env=environment, **streams)
        except KilnError as error:
            if error.diagnostic.code != "tool-timeout":
                raise
    if status == 0:
        return
    log = re.sub(COLOUR, "", log_file.read_text(errors="replace"))
    if status is None:
        raise SolutionBuildError(f"the build took more than {timeout:g} s; allow it more time", log)
    if status < 0:
        raise SolutionBuildError(f"the build was killed by signal {-status}", log)
    # Files are named as the solution names them.
    folder = rf"^(?:{re.escape(str(root))}/)?{NATIVE_SOURCES}/"
    for pattern in _ERRORS:
        if found := re.search(pattern, log, re.MULTILINE | re.VERBOSE):
            raise SolutionBuildError(re.sub(folder, "", found["text"]), log)
    raise SolutionBuildError(f"the build failed with status {status}", log)


def _keep(build: Path, variants: Path) -> Path:
    """Store the variant under its id: another run may build other sources before this one loads."""
    (built,) = (path.parent for path in build.glob(f"*/{METADATA_FILE}"))
    kept = variants / variant_id(built)
    variant = kept / built.name
    if not (variant / METADATA_FILE).is_file():
        storage.discard(kept)
        variants.mkdir(exist_ok=True)
        build.rename(kept)
    kept.touch()
    for other in variants.iterdir():
        if kept.stat().st_mtime - other.stat().st_mtime > _KEPT_SECONDS:
            # Renamed first, so that an interruption cannot leave half a variant to be loaded.
            storage.discard(build)
            storage.discard(other.rename(build))
    return variant
