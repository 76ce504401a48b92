"""Drive Kiln as its users do, and look at what comes out."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
import time
import zipfile
from functools import partial
from pathlib import Path

from kernel_kiln.scaffold.pyproject import create_pyproject
from kernel_kiln.settings import VARIABLES

REPO = Path(__file__).resolve().parents[2]
EXAMPLES = ("swiglu", "rms-norm", "soft-cap", "softmax")
# No release takes these.
DEVELOPMENT_EXAMPLES = ("ema",)
CUDA_PYTHON = REPO / ".venv-cuda/bin/python"
CUDA_WHEELS = next(REPO.glob(".venv-cuda/lib/*/site-packages"), REPO) / "nvidia/cu13"
OLD_LOADER = REPO / ".venv/old-loader"
OLD_LIBRARIES = REPO / ".venv/old-libraries"
# `environment` drops these, which the tests that need a GPU put back.
ON_GPU = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}
TOOLKIT = {name: os.environ.get(name) for name in ("CUDA_HOME", "CXX")}
LITTER = shutil.ignore_patterns(
    "build", "_cmake_build*", "compile_commands.json", "result", ".*", "__pycache__"
)


def environment(**variables):
    """This process's environment, less everything that steers a build."""
    steering = {*VARIABLES, "LOCAL_KERNELS", "PYTEST_PLUGINS", "CMAKE_GENERATOR", "MAKEFLAGS"}
    env = {name: value for name, value in os.environ.items() if name not in steering}
    env |= {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "KILN_CACHE": "none",
        "KILN_NO_BACKGROUND": "1",
        "HF_HUB_OFFLINE": "1",
        "CUDA_VISIBLE_DEVICES": "",
        # As most users have it, and each of thousands of starts is quicker.
        "PYTHONDONTWRITEBYTECODE": None,
    }
    return {name: str(value) for name, value in (env | variables).items() if value is not None}


def run(*command, cwd=None, status=0, **variables):
    """Return all that the command prints. `status=None` takes any failure."""
    result = subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env=environment(**variables),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    as_expected = result.returncode != 0 if status is None else result.returncode == status
    assert as_expected, f"status {result.returncode}:\n{result.stdout}"
    return result.stdout


def kiln(*arguments, **options):
    return run(sys.executable, "-m", "kernel_kiln", *arguments, **options)


def git(root, *arguments):
    return run(
        "git", "-c", "user.name=Test", "-c", "user.email=test@localhost", *arguments, cwd=root
    )


def compiled(output):
    return sorted(re.findall(r"compiled (.+) \([\d.]+ s\)", output))


def explained(source, output):
    """What --explain says of `source`."""
    (entry,) = re.findall(rf"(?m)^{re.escape(source)}: [\d.]+ s, .*(?:\n  .*)*", output)
    return entry


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def error_line(output):
    assert "Traceback (most recent call last)" not in output
    (line,) = [line for line in output.splitlines() if line.startswith("kiln: error: ")]
    return line


def error_code(output):
    return re.match(r"kiln: error: \[([^]]+)\]", error_line(output))[1]


def warning_codes(output):
    return re.findall(r"(?m)^(?:kiln: | *)warning: \[([^]]+)\]", output)


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("#!/bin/sh\n" + textwrap.dedent(body))
    path.chmod(0o755)
    return path


def wheel(folder, name, version, requires="", code="", script=None):
    path = folder / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        info = f"{name}-{version}.dist-info"
        metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}"
        archive.writestr(f"{name}/__init__.py", code)
        if script:
            archive.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{script}\n")
        archive.writestr(f"{info}/METADATA", metadata)
        archive.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        archive.writestr(f"{info}/RECORD", "")
    return path


class Kernel:
    def __init__(self, root, python=sys.executable, **variables):
        self.root = root
        self.python = python
        self.variables = variables

    @classmethod
    def copy(cls, source, root, python=sys.executable, **variables):
        shutil.copytree(source, root, ignore=LITTER)
        create_pyproject(root, force=True)
        return cls(root, python, **variables)

    def run(self, *command, **options):
        return run(*command, cwd=self.root, **(self.variables | options))

    def build(self, *flags, **options):
        return self.run(self.python, "setup.py", "build_kernel", *flags, **options)

    def start(self, *command, **variables):
        """Start a build, or `command`, whose output can be read while it runs."""
        return subprocess.Popen(
            command or [self.python, "setup.py", "build_kernel"],
            cwd=self.root,
            env=environment(**(self.variables | variables)),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            # A suite that runs in the background would pass on its deafness to Ctrl-C.
            preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
        )

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(textwrap.dedent(text))

    def edit(self, name, old, new, keep_mtime=False):
        path = self.root / name
        before, text = path.stat(), path.read_text()
        assert old in text
        path.write_text(text.replace(old, new))
        if keep_mtime:
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def variant(self, pattern="*"):
        (folder,) = (self.root / "build").glob(pattern)
        return folder

    def metadata(self, pattern="*"):
        return json.loads((self.variant(pattern) / "metadata.json").read_text())

    @property
    def id(self):
        return self.metadata()["id"]

    @property
    def library(self):
        (library,) = self.variant().glob("*.so")
        return library

    def answer(self):
        """What the `tiny` kernel's library prints when it is loaded."""
        load = "import ctypes, sys; ctypes.CDLL(sys.argv[1])"
        return run(self.python, "-c", load, self.library, LD_LIBRARY_PATH=CUDA_WHEELS / "lib")

    def loaded(self, expression, backend=None, **options):
        """Evaluate `expression` with `kernel` as the real loader gives it."""
        code = (
            "import kernels, torch\n"
            f"kernel = kernels.get_kernel('test/kernel', version=1, backend={backend!r})\n"
            f"print({expression})"
        )
        local = f"test/kernel={self.root / 'build'}"
        return self.run(self.python, "-c", code, LOCAL_KERNELS=local, **options).splitlines()[-1]


def command_for(source, output):
    """The words of the compiler command that --show-commands printed for `source`."""
    (line,) = [line for line in output.splitlines() if f" -c {source} " in line]
    return shlex.split(line)
