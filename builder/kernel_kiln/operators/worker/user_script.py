"""Run a user's script, count what it calls, and keep some of those calls."""

import os
import runpy
import sys
from collections import Counter, defaultdict
from pathlib import Path

import torch

from kernel_kiln.operators.messages import CheckJob
from kernel_kiln.operators.user_process.aten_names import AtenName, read_name
from kernel_kiln.operators.worker.observer import Observer
from kernel_kiln.operators.worker.samples import Sample, snapshot, watching
from kernel_kiln.verify import stages
from kernel_kiln.verify.worker.inputs import describe

_KEPT_CALLS = 8


def run_script(job: CheckJob, command: list[str], served: list[str]) -> dict[str, int]:
    """It runs on PyTorch's kernels, so that a wrong implementation cannot change its course."""
    calls, seen = Counter[AtenName](), defaultdict[AtenName, set[str]](set)

    def see(overload: AtenName, sample: Sample) -> None:
        calls[overload] += 1
        known = seen[overload]
        if len(known) < _KEPT_CALLS and (form := describe(sample)) not in known:
            torch.save(snapshot(sample), job.scratch / f"{overload}-{len(known)}.pt")
            known.add(form)

    sys.argv = command
    sys.path.insert(0, os.fspath(Path(command[0]).resolve().parent))
    torch.manual_seed(job.seed)
    stages.enter(stages.KERNEL)
    with watching(job.device, map(read_name, served), see), Observer(job.device) as observer:
        try:
            runpy.run_path(command[0], run_name="__main__")
        except SystemExit as leaving:
            if leaving.code:
                raise
    # Only `watching` sees a call that one of PyTorch's kernels makes.
    return {str(name): count for name, count in (calls | observer.calls).most_common()}


def script_samples(job: CheckJob, overload: AtenName) -> list[Sample]:
    files = sorted(job.scratch.glob(f"{overload}-*.pt"))
    return [torch.load(file, weights_only=False) for file in files]
