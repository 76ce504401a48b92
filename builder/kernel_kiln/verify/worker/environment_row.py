"""In a worker: describe what the kernels run on."""

import platform
import re
from datetime import UTC, datetime
from pathlib import Path

import torch

from kernel_kiln import __version__
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.verify.messages import Method
from kernel_kiln.verify.report.rows import FORMAT, Environment
from kernel_kiln.verify.worker.timing import copy_bandwidth


def describe(method: Method, gpu_uuid: str | None, compare_to: str) -> Environment:
    if method.device == "cuda" and not torch.cuda.is_available():
        raise KilnError("Torch cannot use the GPU; run `kiln doctor`, or pass --device cpu")
    versions = {"kiln": __version__, "python": platform.python_version()}
    versions["torch"] = str(torch.__version__)
    if torch.version.cuda:
        versions["cuda"] = torch.version.cuda
    environment = Environment(
        type="environment",
        format=FORMAT,
        timestamp=datetime.now(UTC).isoformat(timespec="seconds"),
        device=method.device,
        hardware=torch.cuda.get_device_name() if method.device == "cuda" else _processor(),
        gpu_uuid=gpu_uuid,
        threads=torch.get_num_threads(),
        versions=versions,
        seed=method.seed,
        compare_to=compare_to,
        cold_l2=method.cold_l2,
    )
    if method.timed:
        environment["bandwidth_gb_s"] = copy_bandwidth(method.device)
    return environment


def _processor() -> str:
    model = re.search(r"(?m)^model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return model[1] if model else platform.machine()
