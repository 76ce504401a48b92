"""Run a `benchmarks/benchmark*.py` that was written for the `kernels` package."""

import importlib
import importlib.util
import pkgutil
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from kernels.benchmark import Benchmark

from kernel_kiln.util import KilnError
from kernel_kiln.verify import stages
from kernel_kiln.verify.messages import BuiltProject, CheckOptions
from kernel_kiln.verify.model import Tolerance, Workload
from kernel_kiln.verify.report.rows import CaseResult, VerificationError
from kernel_kiln.verify.user_process.declaration import load_file
from kernel_kiln.verify.user_process.outputs import name_outputs
from kernel_kiln.verify.worker.compare import compare, require_comparable, require_conclusive
from kernel_kiln.verify.worker.guards import POISONS, Guards
from kernel_kiln.verify.worker.load_candidate import load_project, refuse_debug_builds
from kernel_kiln.verify.worker.references import full_precision
from kernel_kiln.verify.worker.timing import TimedCall, profile, synchronize, time_calls

# What `kernels benchmark` allows, and so what these scripts count on.
SCRIPT_TOLERANCE = Tolerance(atol=1e-2)
_PREFIX = "benchmark_"
_STOCK, _MOVED = "kernels.benchmarks", "kernels._internals.benchmarks"


def benchmark_methods(path: Path) -> Iterator[tuple[str, str]]:
    for name, owner in _classes(path).items():
        for method in dir(owner):
            if method.startswith(_PREFIX) and callable(getattr(owner, method)):
                yield name, method.removeprefix(_PREFIX)


def check_script(workload: Workload, built: BuiltProject, options: CheckOptions) -> CaseResult:
    name, definition = workload.uuid, workload.definition
    assert isinstance(definition.reference, Path)
    benchmark = _classes(definition.reference)[definition.name]()
    call, verify = getattr(benchmark, _PREFIX + name), getattr(benchmark, f"verify_{name}", None)
    if verify is None and not options.profile:
        raise KilnError(f"{definition.name} has no verify_{name}; add it", "bad-workload")
    stages.enter(stages.LOADING)
    benchmark.kernel, benchmark.device = load_project(built, options.device), options.device
    stages.enter(stages.PREPARING)
    seed = options.seed if benchmark.seed is None else benchmark.seed
    torch.manual_seed(seed)
    random.seed(seed)
    guards = Guards(options.device, POISONS[0], margins=not options.sanitize)
    with guards.allocating():
        getattr(benchmark, f"setup_{name}", benchmark.setup)()
    if verify is None or options.profile:
        return profile(call)
    stages.enter(stages.KERNEL)
    with guards.allocating():
        call()
    synchronize(options.device)
    for attribute, value in vars(benchmark).items():
        if isinstance(value, torch.Tensor) and (overrun := guards.overrun(value)):
            raise VerificationError("OUT_OF_BOUNDS", f"wrote {overrun} of self.{attribute}")
    stages.enter(stages.REFERENCE)
    with full_precision():
        expected = name_outputs(verify(), None)
    if not expected:
        raise KilnError(f"verify_{name} must return what self.out should hold", "bad-workload")
    require_comparable(expected)
    # Some scripts set `out` only while verifying.
    correctness = compare(name_outputs(benchmark.out, None), expected, definition.tolerance)
    result = CaseResult(status="PASSED", correctness=correctness)
    require_conclusive(expected, definition.tolerance)
    result["unchecked"] = ["other inputs than a benchmark script's own"]
    if options.timed:
        refuse_debug_builds()
        # No CUDA graph is used: Kiln cannot change a script's inputs to check a replay.
        timed = {
            "solution": TimedCall(call, stages.KERNEL),
            "reference": TimedCall(verify, stages.REFERENCE, context=full_precision),
        }
        result["timings"] = time_calls(timed, options)
    return result


def _classes(path: Path) -> dict[str, Any]:
    _restore_stock_benchmarks()
    module = load_file(path)
    classes = {name: value for name, value in vars(module).items() if isinstance(value, type)}
    own = {name: each for name, each in classes.items() if each.__module__ == module.__name__}
    return {name: each for name, each in own.items() if issubclass(each, Benchmark)}


def _restore_stock_benchmarks() -> None:
    """Published scripts import them by a name that `kernels` 0.19 no longer has."""
    if _STOCK in sys.modules or importlib.util.find_spec(_STOCK):
        return
    if importlib.util.find_spec(_MOVED):
        sys.modules[_STOCK] = package = importlib.import_module(_MOVED)
        for module in pkgutil.iter_modules(package.__path__):
            moved = importlib.import_module(f"{_MOVED}.{module.name}")
            sys.modules[f"{_STOCK}.{module.name}"] = moved
