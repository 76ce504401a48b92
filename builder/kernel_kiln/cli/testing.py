"""`kiln test`: build, and run pytest on that build; once, or on each save."""

import argparse
import importlib.util
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from kernel_kiln.build import build_kernel
from kernel_kiln.console import say
from kernel_kiln.errors import KilnError
from kernel_kiln.project.files import HEADER_SUFFIXES, list_files
from kernel_kiln.project.reader import read_project
from kernel_kiln.settings import Settings, read_settings
from kernel_kiln.testing import PLUGIN

_POLL_SECONDS = 0.2
_WATCHED = (*HEADER_SUFFIXES, ".cpp", ".cc", ".cxx", ".cu", ".py", ".toml", "CMakeLists.txt")


def test(arguments: argparse.Namespace) -> int:
    root, settings = read_project(arguments.dir).root, read_settings(os.environ)
    if importlib.util.find_spec("pytest") is None:
        raise KilnError(f"there is no pytest; run `{sys.executable} -m pip install pytest kernels`")
    if not arguments.watch:
        return _build_and_test(root, settings, arguments.pytest_arguments)
    while True:
        # Taken first, so that a save during the run starts another.
        seen = _snapshot(root)
        try:
            _build_and_test(root, settings, arguments.pytest_arguments)
        except (KilnError, OSError) as error:
            say(f"error: {error}")
        say("watching for changes; Ctrl-C stops")
        while _snapshot(root) == seen:
            time.sleep(_POLL_SECONDS)
        # An editor may save in several steps.
        time.sleep(_POLL_SECONDS)


def _build_and_test(root: Path, settings: Settings, pytest_arguments: list[str]) -> int:
    if ":" in str(root):
        raise KilnError(f"LOCAL_KERNELS cannot take the ':' in {root}; rename the folder")
    build_kernel(root, settings)
    project = read_project(root)
    # The loader takes the last entry for a repository.
    entries = [os.environ.get("LOCAL_KERNELS", "").strip(":")]
    entries.append(f"{project.repo_id or project.name}={root}/build")
    env = {**os.environ, "LOCAL_KERNELS": ":".join(filter(None, entries))}
    command = [sys.executable, "-m", "pytest", "-p", PLUGIN, *pytest_arguments]
    return subprocess.run(command, cwd=root, env=env, check=False).returncode


def _snapshot(root: Path) -> dict[str, int]:
    listed: list[str] = []
    folders: list[str] = []
    suffixes: tuple[str, ...] = _WATCHED
    with suppress(KilnError, OSError):
        project = read_project(root)
        suffixes += tuple(f".{extension.lstrip('.')}" for extension in project.pyext)
        for section in (project.binding, *project.sections):
            listed += section.src
            folders += section.include
    times = {}
    for path in (*listed, *list_files(root, folders, suffixes)):
        with suppress(OSError):
            times[path] = (root / path).stat().st_ctime_ns
    return times
