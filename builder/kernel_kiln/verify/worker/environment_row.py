"""Describe what the kernels run on."""

import platform
import re
from datetime import UTC, datetime
from pathlib import Path

import torch

from kernel_kiln import __version__
from kernel_kiln.util import KilnError
from kernel_kiln.verify.messages import CheckOptions
from kernel_kiln.verify.report.rows import FORMAT, Environment
from kernel_kiln.verify.worker.timing import copy_bandwidth


def describe(options: CheckOptions, gpu_uuid: str | None, compare_to: str) -> Environment:
    if options.device == "cuda" and not torch.cuda.is_available():
        hint = "run `kiln doctor`, or pass --device cpu"
        raise KilnError(f"Torch cannot use the GPU; {hint}", "no-gpu")
    versions = {"kiln": __version__, "python": platform.python_version()}
    versions["torch"] = str(torch.__version__)
    if torch.version.cuda:
        versions["cuda"] = torch.version.cuda
    environment = Environment(
        type="environment",
        format=FORMAT,
        timestamp=datetime.now(UTC).isoformat(timespec="seconds"),
        device=options.device,
        hardware=torch.cuda.get_device_name() if options.device == "cuda" else _processor(),
        gpu_uuid=gpu_uuid,
        threads=torch.get_num_threads(),
        versions=versions,
        seed=options.seed,
        compare_to=compare_to,
        cold_l2=options.cold_l2,
    )
    if options.timed:
        environment["bandwidth_gb_s"] = copy_bandwidth(options.device)
    return environment


def _processor() -> str:
    model = re.search(r"(?m)^model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return model[1] if model else platform.machine()
