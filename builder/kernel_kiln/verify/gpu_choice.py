"""Choose the GPU that a run uses."""

import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from kernel_kiln.backends.cuda.gpus import NO_DEVICE
from kernel_kiln.toolchain.torch import find_torch
from kernel_kiln.util import KilnError, process, warn

_ASK_DRIVER = """
import json, sys
sys.path.insert(0, sys.argv[1])
from kernel_kiln.backends.cuda.gpus import ask_driver
driver = ask_driver()
print(json.dumps([driver.status, [(gpu.uuid, gpu.name) for gpu in driver.gpus]]))
"""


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
