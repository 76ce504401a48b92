"""The steps of `kiln ops check`."""

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

import torch

from kernel_kiln.operators.messages import SCRIPT, CheckJob, Survey
from kernel_kiln.operators.user_process import schemas
from kernel_kiln.operators.user_process.aten_names import AtenName, operator_count, read_name
from kernel_kiln.operators.user_process.implementations import (
    MissingArgumentError,
    load_implementation,
)
from kernel_kiln.operators.user_process.layout import FolderLayout, OperatorFolder, read_layout
from kernel_kiln.operators.user_process.routing import Routing, route, routed
from kernel_kiln.operators.user_process.watermarks import marked_like, watermarks_of
from kernel_kiln.operators.worker.opinfo import samples_of
from kernel_kiln.operators.worker.sample_calls import SampleCall, StockResult
from kernel_kiln.operators.worker.sample_trials import (
    require_any_conclusive,
    run_trials,
    shrink_failure,
)
from kernel_kiln.operators.worker.samples import Sample, call, snapshot
from kernel_kiln.operators.worker.user_script import script_samples
from kernel_kiln.util import plural
from kernel_kiln.verify import stages
from kernel_kiln.verify.model import Tolerance
from kernel_kiln.verify.report.rows import CaseResult, Correctness, VerificationError
from kernel_kiln.verify.user_process.user_code import error_summary
from kernel_kiln.verify.worker.compare import compare
from kernel_kiln.verify.worker.guards import POISONS, require_fresh
from kernel_kiln.verify.worker.inputs import describe, tensors_of
from kernel_kiln.verify.worker.references import turn_off_default_tf32

_UNCHECKABLE = "left out, as Kiln cannot check them"


def survey(job: CheckJob) -> Survey:
    layout = _layout(job)
    folders = {f.path.name: layout.overloads_of(f) for f in layout.in_use(watermark=job.watermark)}
    layout.raise_problems(*layout.unserved(name for names in folders.values() for name in names))
    return Survey(
        {folder: list(map(str, names)) for folder, names in folders.items()},
        [folder.path.name for folder in layout.folders if not folder.files],
        [f"{each.path.name}/{file.name}" for each in layout.folders for file in each.files[1:]],
        operator_count(),
    )


def unsupported(job: CheckJob, name: str) -> dict[str, str]:
    """The overloads that a folder leaves to PyTorch, and why."""
    stages.enter(stages.LOADING)
    folder = _folder(job, name)
    left = load_implementation(folder, _layout(job).overloads_of(folder), job.device).left
    return {str(overload): cause for overload, cause in left.items()}


@torch.no_grad()
def check_overload(job: CheckJob, folder_name: str, name: str, source: str) -> CaseResult | None:
    """None if there is no sample that both PyTorch and the implementation take."""
    turn_off_default_tf32()
    overload, folder = read_name(name), _folder(job, folder_name)
    stages.enter(stages.LOADING)
    function = load_implementation(folder, [overload], job.device).served[overload]

    @contextmanager
    def reached() -> Iterator[None]:
        with route(job.device, {overload: (folder, function)}, {}) as routing:
            yield
        _require_reached(routing, folder_name, overload)

    results, remarks, passed = [], Counter[str](), []
    for sample, expected in _with_stock_results(job, overload, source, remarks):
        stages.enter(stages.KERNEL)
        try:
            with _naming_the_sample(sample):
                earlier: dict[str, torch.Tensor] = {}
                for poison in POISONS:
                    ours = SampleCall(overload.op, sample, job.device, poison, reached)
                    result = expected.check(ours)
                    require_fresh(ours.returned, earlier)
                    earlier = ours.returned
        except MissingArgumentError:
            remarks["left out for an argument that it lacks"] += 1
            continue
        except VerificationError as error:
            if error.result["status"] == "INCORRECT_NUMERICAL":
                shrink_failure(job, overload, sample, reached, error)
            raise
        results.append(result)
        passed.append(expected)
        if expected.undefined:
            remarks["checked for shape only, as random or uninitialised"] += 1
    notes = [f"{count} {remark}" for remark, count in remarks.items()]
    if not results:
        if not any(remark.startswith(_UNCHECKABLE) for remark in remarks):
            return None
        return CaseResult(status="BAD_WORKLOAD", message="; ".join(notes))
    notes.insert(0, plural(len(results), "sample"))
    if _is_never_called(job, overload, source):
        notes.append("no PyTorch function was seen to call this overload")
    message, total = "; ".join(notes), _total(results)
    outcome = CaseResult(status="PASSED", message=message, correctness=total, samples=len(results))
    run_trials(job, overload, passed, reached).add_to(outcome)
    require_any_conclusive(passed, job.tolerance)
    return outcome


@torch.no_grad()
def check_watermark(job: CheckJob, folder: str, names: list[str], source: str) -> CaseResult | None:
    """With every folder routed, a call of each overload must give this folder's value."""
    value = watermarks_of(_layout(job).folders)[folder]
    chosen = {name: _first_with_values(job, name, source) for name in map(read_name, names)}
    samples = {name: snapshot(sample) for name, sample in chosen.items() if sample is not None}
    if not samples:
        return None
    stages.enter(stages.KERNEL)
    results, shown = {}, []
    with routed(job.root, device=job.device, operators=job.operators, watermark=True) as routing:
        for overload, sample in samples.items():
            routing.calls.clear()
            results[overload] = call(overload.op, sample)
            _require_reached(routing, folder, overload)
    for overload, result in results.items():
        if result is None:
            result = [samples[overload][name] for name in schemas.written(overload.op)]
        found = tensors_of({str(overload): result})
        marked = {name: marked_like(each, value) for name, each in found.items()}
        compare(found, marked, Tolerance(0, 0))
        note = " (through torch.ops only)" if _is_never_called(job, overload, source) else ""
        shown.append(f"{overload}{note}")
    message = f"watermark {value} from {', '.join(shown)}"
    return CaseResult(status="PASSED", message=message, watermark=value, samples=len(samples))


def _with_stock_results(
    job: CheckJob, overload: AtenName, source: str, remarks: Counter[str]
) -> Iterator[tuple[Sample, StockResult]]:
    """Skip samples that PyTorch refuses. Count in `remarks` those that only Kiln cannot handle."""
    stages.enter(stages.PREPARING)
    if source == SCRIPT:
        samples = script_samples(job, overload)
    else:
        samples = samples_of(overload.operator, job.device, source, job.seed).of[overload]
    for sample in samples:
        stages.enter(stages.REFERENCE)
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = StockResult(overload.op, sample, job.device, job.tolerance)
        except Exception as error:
            if _is_accepted(overload, sample):
                remarks[f"{_UNCHECKABLE} ({error_summary(error)})"] += 1
        else:
            yield sample, expected


def _is_accepted(overload: AtenName, sample: Sample) -> bool:
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        call(overload.op, snapshot(sample))
        return True
    return False


def _first_with_values(job: CheckJob, overload: AtenName, source: str) -> Sample | None:
    """An empty result would show no watermark."""
    pairs = _with_stock_results(job, overload, source, Counter())
    return next((sample for sample, expected in pairs if expected.size), None)


def _is_never_called(job: CheckJob, overload: AtenName, source: str) -> bool:
    if source == SCRIPT or schemas.destinations(overload.op):
        return False
    return overload in samples_of(overload.operator, job.device, source, job.seed).borrowed


def _require_reached(routing: Routing, folder: str, overload: AtenName) -> None:
    if not routing.calls[folder]:
        other = next((f"{name}/" for name in routing.calls), "PyTorch, above the dispatcher")
        raise VerificationError("NOT_REACHED", f"a call of {overload} was answered by {other}")


@contextmanager
def _naming_the_sample(sample: Sample) -> Iterator[None]:
    try:
        yield
    except VerificationError as error:
        error.result["message"] += f"; given {describe(sample)}"
        raise
    except Exception as error:
        error.add_note(f"given {describe(sample)}")
        raise


def _total(results: list[Correctness]) -> Correctness:
    return Correctness(
        max_absolute_error=max(each["max_absolute_error"] for each in results),
        max_relative_error=max(each["max_relative_error"] for each in results),
        elements=sum(each["elements"] for each in results),
        wrong=sum(each["wrong"] for each in results),
    )


@lru_cache(maxsize=1)
def _layout(job: CheckJob) -> FolderLayout:
    return read_layout(job.root, job.operators)


def _folder(job: CheckJob, name: str) -> OperatorFolder:
    return next(folder for folder in _layout(job).folders if folder.path.name == name)
