"""In a worker: run a user's script, count what it calls, and keep some of those calls."""

import os
import runpy
import sys
from collections import Counter, defaultdict
from pathlib import Path

import torch

from kernel_kiln.operators.messages import Job
from kernel_kiln.operators.user_process.aten_names import Name, read_name
from kernel_kiln.operators.worker.observer import Observer
from kernel_kiln.operators.worker.samples import Sample, describe, kept, watching
from kernel_kiln.verify import stages as verdicts

_KEPT_CALLS = 8


def run_script(job: Job, command: list[str], served: list[str]) -> dict[str, int]:
    """It runs on PyTorch's kernels, so that a wrong implementation cannot change its course."""
    calls, seen = Counter[Name](), defaultdict[Name, set[str]](set)

    def see(overload: Name, sample: Sample) -> None:
        calls[overload] += 1
        if len(known := seen[overload]) < _KEPT_CALLS and (form := describe(sample)) not in known:
            torch.save(kept(sample), job.scratch / f"{overload}-{len(known)}.pt")
            known.add(form)

    sys.argv = command
    sys.path.insert(0, os.fspath(Path(command[0]).resolve().parent))
    torch.manual_seed(job.seed)
    verdicts.enter(verdicts.SOLUTION)
    with watching(job.device, map(read_name, served), see), Observer(job.device) as observer:
        try:
            runpy.run_path(command[0], run_name="__main__")
        except SystemExit as leaving:
            if leaving.code:
                raise
    # Only the first sees a call that one of PyTorch's kernels makes.
    return {str(name): count for name, count in (calls | observer.calls).most_common()}


def script_samples(job: Job, overload: Name) -> list[Sample]:
    files = sorted(job.scratch.glob(f"{overload}-*.pt"))
    return [torch.load(file, weights_only=False) for file in files]
