"""In a worker: the steps of `kiln ops check`."""

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

import torch

from kernel_kiln.operators.user_process import schemas
from kernel_kiln.operators.user_process.adapter import LackingArgumentError
from kernel_kiln.operators.user_process.implementations import offer_of
from kernel_kiln.operators.messages import SCRIPT, Job, Survey
from kernel_kiln.operators.user_process.layout import Folder, Layout, read_layout
from kernel_kiln.operators.user_process.aten_names import Name, operator_count, read_name
from kernel_kiln.operators.worker.opinfo import samples_of
from kernel_kiln.operators.user_process.routing import Routing, route, routed
from kernel_kiln.operators.worker.samples import Sample, call, describe, kept, tensors_of
from kernel_kiln.operators.worker.user_script import script_samples
from kernel_kiln.operators.worker.sample_calls import Call, Expected
from kernel_kiln.operators.user_process.watermarks import marked_like, watermarks_of
from kernel_kiln.verify import stages as verdicts
from kernel_kiln.verify.worker.compare import compare
from kernel_kiln.verify.worker.guards import POISONS
from kernel_kiln.verify.model import Tolerance
from kernel_kiln.verify.report.rows import Correctness, Outcome
from kernel_kiln.verify.stages import Failure

_UNHANDLED = "left out, as Kiln cannot check them"


def survey(job: Job) -> Survey:
    layout = _layout(job)
    folders = {f.path.name: layout.overloads_of(f) for f in layout.in_use(watermark=job.watermark)}
    layout.refuse(*layout.unserved(name for names in folders.values() for name in names))
    return Survey(
        {folder: list(map(str, names)) for folder, names in folders.items()},
        [folder.path.name for folder in layout.folders if not folder.files],
        [f"{each.path.name}/{file.name}" for each in layout.folders for file in each.files[1:]],
        operator_count(),
    )


def misfits(job: Job, name: str) -> dict[str, str]:
    """The overloads that a folder leaves to PyTorch, and why."""
    verdicts.enter(verdicts.LOADING)
    folder = _folder(job, name)
    left = offer_of(folder, _layout(job).overloads_of(folder), job.device).left
    return {str(overload): cause for overload, cause in left.items()}


@torch.no_grad()
def check_overload(job: Job, folder_name: str, name: str, source: str) -> Outcome | None:
    """None if there is no sample that both PyTorch and the implementation take."""
    overload, folder = read_name(name), _folder(job, folder_name)
    verdicts.enter(verdicts.LOADING)
    claim = {overload: (folder, offer_of(folder, [overload], job.device).served[overload])}

    @contextmanager
    def reached() -> Iterator[None]:
        with route(job.device, claim) as routing:
            yield
        _require_reached(routing, folder_name, overload)

    results, remarks = [], Counter[str]()
    for sample, expected in _expectations(job, overload, source, remarks):
        verdicts.enter(verdicts.SOLUTION)
        try:
            with _placing(sample):
                for poison in POISONS:
                    result = expected.judge(Call(overload.op, sample, job.device, poison, reached))
        except LackingArgumentError:
            remarks["left out for an argument that it lacks"] += 1
            continue
        results.append(result)
        if expected.undefined:
            remarks["held to shape only, as random or uninitialised"] += 1
    notes = [f"{count} {remark}" for remark, count in remarks.items()]
    if not results:
        is_beyond_kiln = any(remark.startswith(_UNHANDLED) for remark in remarks)
        return Outcome(status="BAD_WORKLOAD", message="; ".join(notes)) if is_beyond_kiln else None
    notes.insert(0, "1 sample" if len(results) == 1 else f"{len(results)} samples")
    if _is_unusual(job, overload, source):
        notes.append("no PyTorch function was seen to call this overload")
    return Outcome(
        status="PASSED", message="; ".join(notes), correctness=_total(results), samples=len(results)
    )


@torch.no_grad()
def check_watermark(job: Job, folder: str, names: list[str], source: str) -> Outcome | None:
    """With every folder routed, a call of each overload must give this folder's value."""
    value = watermarks_of(_layout(job).folders)[folder]
    chosen = {name: _first_with_values(job, name, source) for name in map(read_name, names)}
    samples = {overload: kept(sample) for overload, sample in chosen.items() if sample is not None}
    if not samples:
        return None
    verdicts.enter(verdicts.SOLUTION)
    results = {}
    with routed(job.root, device=job.device, operators=job.operators, watermark=True) as routing:
        for overload, sample in samples.items():
            routing.calls.clear()
            results[overload] = call(overload.op, sample)
            _require_reached(routing, folder, overload)
    for overload, result in results.items():
        if result is None:
            result = [samples[overload][name] for name in schemas.written(overload.op)]
        found = tensors_of({str(overload): result})
        compare(
            found, {name: marked_like(each, value) for name, each in found.items()}, Tolerance(0, 0)
        )
    shown = [
        f"{name} (through torch.ops only)" if _is_unusual(job, name, source) else str(name)
        for name in samples
    ]
    message = f"watermark {value} from {', '.join(shown)}"
    return Outcome(status="PASSED", message=message, watermark=value, samples=len(samples))


def _expectations(
    job: Job, overload: Name, source: str, remarks: Counter[str]
) -> Iterator[tuple[Sample, Expected]]:
    """A sample that PyTorch refuses is none. One that only Kiln cannot handle is remarked on."""
    verdicts.enter(verdicts.PREPARING)
    if source == SCRIPT:
        samples = script_samples(job, overload)
    else:
        samples = samples_of(overload.operator, job.device, source, job.seed).of[overload]
    for sample in samples:
        verdicts.enter(verdicts.REFERENCE)
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = Expected(overload.op, sample, job.device, job.tolerance)
        except Exception as error:
            if _is_accepted(overload, sample):
                remarks[f"{_UNHANDLED} ({verdicts.headline(error)})"] += 1
        else:
            yield sample, expected


def _is_accepted(overload: Name, sample: Sample) -> bool:
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        call(overload.op, kept(sample))
        return True
    return False


def _first_with_values(job: Job, overload: Name, source: str) -> Sample | None:
    """An empty result would show no watermark."""
    expectations = _expectations(job, overload, source, Counter())
    return next((sample for sample, expected in expectations if expected.size), None)


def _is_unusual(job: Job, overload: Name, source: str) -> bool:
    if source == SCRIPT or schemas.destinations(overload.op):
        return False
    return overload in samples_of(overload.operator, job.device, source, job.seed).borrowed


def _require_reached(routing: Routing, folder: str, overload: Name) -> None:
    if not routing.calls[folder]:
        other = next((f"{name}/" for name in routing.calls), "PyTorch, above the dispatcher")
        raise Failure("NOT_REACHED", f"a call of {overload} was answered by {other}")


@contextmanager
def _placing(sample: Sample) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        failure.outcome["message"] += f"; given {describe(sample)}"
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
def _layout(job: Job) -> Layout:
    return read_layout(job.root, job.operators)


def _folder(job: Job, name: str) -> Folder:
    return next(folder for folder in _layout(job).folders if folder.path.name == name)
