"""Run a `benchmarks/benchmark*.py` that was written for the `kernels` package."""

import importlib
import importlib.util
import pkgutil
import random
import sys
from pathlib import Path
from typing import Any

import torch
from kernels.benchmark import Benchmark

from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.verify import stages as verdicts
from kernel_kiln.verify.worker.compare import compare, laxness, require_telling
from kernel_kiln.verify.worker.guards import POISONS, Guards
from kernel_kiln.verify.model import Tolerance, Workload
from kernel_kiln.verify.messages import BuiltProject, Method
from kernel_kiln.verify.worker.references import full_precision, load_file
from kernel_kiln.verify.report.rows import Outcome
from kernel_kiln.verify.worker.load_candidate import load_project, refuse_debug_builds
from kernel_kiln.verify.worker.tensors import name_outputs
from kernel_kiln.verify.worker.timing import Side, profile, synchronize, time_sides

# What `kernels benchmark` allows, and so what these scripts count on.
SCRIPT_TOLERANCE = Tolerance(atol=1e-2)
_PREFIX = "benchmark_"
_STOCK, _MOVED = "kernels.benchmarks", "kernels._internals.benchmarks"


def benchmark_methods(path: Path) -> list[tuple[str, str]]:
    return [
        (name, method.removeprefix(_PREFIX))
        for name, owner in _classes(path).items()
        for method in dir(owner)
        if method.startswith(_PREFIX) and callable(getattr(owner, method))
    ]


def check_script(workload: Workload, built: BuiltProject, method: Method) -> Outcome:
    name, definition = workload.uuid, workload.definition
    assert isinstance(definition.reference, Path)
    benchmark = _classes(definition.reference)[definition.name]()
    call, verify = getattr(benchmark, _PREFIX + name), getattr(benchmark, f"verify_{name}", None)
    if verify is None and not method.profile:
        raise KilnError(f"{definition.name} has no verify_{name}; add it, as all work is verified")
    verdicts.enter(verdicts.LOADING)
    benchmark.kernel, benchmark.device = load_project(built, method.device), method.device
    verdicts.enter(verdicts.PREPARING)
    seed = method.seed if benchmark.seed is None else benchmark.seed
    torch.manual_seed(seed)
    random.seed(seed)
    guards = Guards(method.device, POISONS[0], margins=not method.sanitize)
    with guards.allocating():
        getattr(benchmark, f"setup_{name}", benchmark.setup)()
    if verify is None or method.profile:
        return profile(call)
    verdicts.enter(verdicts.SOLUTION)
    with guards.allocating():
        call()
    synchronize(method.device)
    for attribute, value in vars(benchmark).items():
        if isinstance(value, torch.Tensor) and (breach := guards.breach(value)):
            raise verdicts.Failure("OUT_OF_BOUNDS", f"wrote {breach} of self.{attribute}")
    verdicts.enter(verdicts.REFERENCE)
    with full_precision():
        expected = name_outputs(verify(), None)
    if not expected:
        raise KilnError(f"verify_{name} returned nothing; return what self.out should hold")
    require_telling(expected)
    # Some scripts set `out` only while verifying.
    correctness = compare(name_outputs(benchmark.out, None), expected, definition.tolerance)
    outcome = Outcome(status="PASSED", correctness=correctness)
    if note := laxness(expected, definition.tolerance):
        outcome["message"] = note
    if method.timed:
        refuse_debug_builds()
        # A script's state is its own, so nothing could show that a graph holds all its work.
        sides = {
            "solution": Side(call, verdicts.SOLUTION),
            "reference": Side(verify, verdicts.REFERENCE, setting=full_precision),
        }
        outcome["timings"] = time_sides(sides, method)
    return outcome


def _classes(path: Path) -> dict[str, Any]:
    _restore_stock_benchmarks()
    module = load_file(path)
    return {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Benchmark)
        if value.__module__ == module.__name__
    }


def _restore_stock_benchmarks() -> None:
    """Published scripts import them by a name that `kernels` 0.19 no longer has."""
    if _STOCK in sys.modules or importlib.util.find_spec(_STOCK):
        return
    if importlib.util.find_spec(_MOVED):
        sys.modules[_STOCK] = package = importlib.import_module(_MOVED)
        for module in pkgutil.iter_modules(package.__path__):
            sys.modules[f"{_STOCK}.{module.name}"] = importlib.import_module(
                f"{_MOVED}.{module.name}"
            )
