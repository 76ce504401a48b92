"""Choose the GPU of a run, and lock it so that two runs do not disturb each other."""

import errno
import fcntl
import getpass
import json
import os
import shlex
import stat
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.backends.cuda.gpus import NO_DEVICE
from kernel_kiln.toolchain.torch import find_torch
from kernel_kiln.util import KilnError, process, say, warn
from kernel_kiln.verify.report.table import printable

_ASK_DRIVER = """
import json, sys
sys.path.insert(0, sys.argv[1])
from kernel_kiln.backends.cuda.gpus import ask_driver
driver = ask_driver()
print(json.dumps([driver.status, [(gpu.uuid, gpu.name) for gpu in driver.gpus]]))
"""
# Not TMPDIR, which differs between users.
_SHARED = Path("/tmp")
_LONGEST_NOTE = 1000


class VisibleGpu(NamedTuple):
    # As CUDA_VISIBLE_DEVICES takes it.
    uuid: str
    name: str


def pick_gpu(device: str | None, wanted: str | None, *, prefers_gpu: bool) -> VisibleGpu | None:
    """From --device and --gpu. None means the CPU, which is the default if no GPU can be used."""
    torch = find_torch()
    if device == "cpu" and wanted is not None:
        raise KilnError("--gpu and --device cpu exclude each other; choose one", "usage")
    is_required = device == "cuda" or wanted is not None
    if device == "cpu" or not (is_required or (torch.cuda and prefers_gpu)):
        return None
    if not torch.cuda:
        problem = f"this Torch is for {torch.built_for}; install one for CUDA, or use the CPU"
        raise KilnError(problem, "no-gpu")
    gpu = choose_gpu(wanted, os.environ)
    if is_required and gpu is None:
        raise KilnError("no GPU is visible; run `kiln doctor`, or pass --device cpu", "no-gpu")
    return gpu


def choose_gpu(wanted: str | None, environment: Mapping[str, str]) -> VisibleGpu | None:
    gpus = _visible_gpus(environment)
    if wanted is None:
        return gpus[0] if gpus else None
    if wanted.isascii() and wanted.isdigit():
        found = gpus[int(wanted) :][:1]
    else:
        prefixes = tuple(kind + wanted.lower() for kind in ("", "gpu-", "mig-"))
        found = [gpu for gpu in gpus if wanted and gpu.uuid.lower().startswith(prefixes)]
    if len(found) == 1:
        return found[0]
    listed = ", ".join(f"{index} ({gpu.name}, {gpu.uuid})" for index, gpu in enumerate(gpus))
    hint = f"choose from {listed}" if gpus else "none is visible, so drop --gpu"
    if (visible := environment.get("CUDA_VISIBLE_DEVICES")) is not None:
        hint += f"; CUDA_VISIBLE_DEVICES is {visible!r}"
    count = "several GPUs" if found else "no GPU"
    raise KilnError(f"--gpu {wanted!r} names {count}; {hint}", "no-gpu")


@contextmanager
def locked(gpu: VisibleGpu, directory: Path | None) -> Iterator[None]:
    """The lock ends with the process. Its file stays, and says who holds it."""
    path = (directory or _SHARED) / f"kiln-{gpu.uuid}.lock"
    while True:
        descriptor = _open_lock(path)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                note = os.pread(descriptor, _LONGEST_NOTE, 0).decode(errors="replace")
                holder = printable(note.strip()) or "another run"
                say(f"waiting for {gpu.name} ({gpu.uuid}), held by {holder}")
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if not _is_at(descriptor, path):
                # It was deleted during the wait, so later runs would lock another file.
                continue
            os.ftruncate(descriptor, 0)
            os.pwrite(descriptor, os.fsencode(_lock_note()), 0)
            try:
                yield
            finally:
                os.ftruncate(descriptor, 0)
                # Closing alone would leave it to any forked child.
                fcntl.flock(descriptor, fcntl.LOCK_UN)
            return
        finally:
            os.close(descriptor)


def _open_lock(path: Path) -> int:
    """Anyone may have put anything at `path`, so only a plain file with no other link is used."""
    hint = "choose another --lock-directory"
    flags = os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            descriptor = os.open(path, flags | os.O_CREAT | os.O_EXCL, 0o666)
            # The umask must not shut other users out. Some file systems have no modes.
            with suppress(OSError):
                os.fchmod(descriptor, 0o666)
        except FileExistsError:
            # In /tmp, Linux refuses O_CREAT for another user's file.
            descriptor = os.open(path, flags)
    except OSError as error:
        cause = error.strerror
        if error.errno == errno.ELOOP:
            cause, hint = "it is a link", f"remove it, or {hint}"
        raise KilnError(f"cannot open the lock {path} ({cause}); {hint}", "gpu-lock") from None
    found = os.fstat(descriptor)
    if not stat.S_ISREG(found.st_mode) or found.st_nlink > 1:
        os.close(descriptor)
        problem = f"the lock {path} is a link, or not a plain file; remove it, or {hint}"
        raise KilnError(problem, "gpu-lock")
    return descriptor


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.lstat())
    except FileNotFoundError:
        return False


def _lock_note() -> str:
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = f"user {os.getuid()}"
    since = time.strftime("%Y-%m-%d %H:%M:%S %Z")
    return f"{user}, pid {os.getpid()}, since {since}: {shlex.join(sys.orig_argv)}\n"


def _visible_gpus(environment: Mapping[str, str]) -> list[VisibleGpu]:
    """A child asks, since the driver reads its variables only once and does not survive a fork."""
    command = [sys.executable, "-P", "-c", _ASK_DRIVER, str(Path(__file__).parents[2])]
    child = process.run(command, env=environment, timeout=process.QUERY_LIMIT)
    if child.status:
        cause = (child.stderr.strip().splitlines() or [f"status {child.status}"])[-1]
        raise KilnError(f"NVIDIA's driver listed no GPUs ({cause}); try `nvidia-smi`", "no-gpu")
    status, gpus = json.loads(child.stdout.splitlines()[-1])
    if status not in (0, NO_DEVICE):
        warn(f"NVIDIA's driver does not start (status {status}); see `kiln doctor`", "no-gpu")
    if not all(uuid for uuid, _ in gpus):
        raise KilnError("NVIDIA's driver gives no UUID for a GPU; update the driver", "no-gpu")
    return [VisibleGpu(*gpu) for gpu in gpus]
