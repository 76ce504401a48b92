"""The trials of an overload, which start from a few of its samples."""

import torch

from kernel_kiln.operators.messages import CheckJob
from kernel_kiln.operators.user_process import schemas
from kernel_kiln.operators.user_process.aten_names import AtenName
from kernel_kiln.operators.worker.sample_calls import Context, SampleCall, StockResult
from kernel_kiln.verify.model import Tolerance
from kernel_kiln.verify.report.rows import VerificationError
from kernel_kiln.verify.worker.compare import require_conclusive
from kernel_kiln.verify.worker.guards import POISONS
from kernel_kiln.verify.worker.inputs import Inputs, tensors_of
from kernel_kiln.verify.worker.slack import Outputs
from kernel_kiln.verify.worker.trials.plan import Around
from kernel_kiln.verify.worker.trials.run import Prepared, Remarks, Subject, Trials

_MOST_STARTS = 2


def run_trials(
    job: CheckJob, overload: AtenName, passed: list[StockResult], reached: Context
) -> Remarks:
    remarks = Remarks(unchecked=[f"{kind} (skipped)" for kind in job.trials.skipped])
    starts = _starts([each.expected.inputs for each in passed if each.size and not each.undefined])
    # An `out` overload usually shares its code with the plain one.
    for sample in starts[: 1 if schemas.destinations(overload.op) else _MOST_STARTS]:
        Trials(_subject(job, overload, sample, reached), remarks).run_all(job.trials)
    if not starts:
        remarks.unchecked.append("other inputs (no sample has tensors and a defined result)")
    return remarks


def shrink_failure(
    job: CheckJob, overload: AtenName, sample: Inputs, reached: Context, error: VerificationError
) -> None:
    if _is_dense(sample):
        Trials(_subject(job, overload, sample, reached), Remarks()).shrink_failure(error)


def require_any_conclusive(passed: list[StockResult], tolerance: Tolerance) -> None:
    """Samples whose results are exactly one value, as an empty tensor's are, count for neither."""
    first = None
    for expected in (each.expected for each in passed):
        try:
            require_conclusive(expected.outputs, tolerance, expected.slack_used)
        except VerificationError as error:
            first = first or error
        else:
            if any(bool(each.any()) for each in expected.outputs.values() if each.itemsize > 1):
                return
    if first:
        raise first


def _starts(samples: list[Inputs]) -> list[Inputs]:
    """Those with the most tensors and sizes to vary, and then the most unlike the first."""

    def richness(sample: Inputs) -> tuple[int, ...]:
        shapes = [tensor.shape for tensor in tensors_of(sample).values()]
        matrices = sum(sum(size > 1 for size in shape) > 1 for shape in shapes)
        sizes = {size for shape in shapes for size in shape if size > 1}
        return min(matrices, 3), min(len(shapes), 3), min(len(sizes), 3)

    def settings(sample: Inputs) -> str:
        return repr([value for value in sample.values() if not tensors_of({"": value})])

    usable = [each for each in samples if _is_dense(each) and richness(each)[2]]
    by_settings: dict[str, Inputs] = {}
    for sample in sorted(usable, key=richness, reverse=True):
        by_settings.setdefault(settings(sample), sample)
    return list(by_settings.values())


def _is_dense(sample: Inputs) -> bool:
    return all(
        t.layout == torch.strided and not t.is_quantized for t in tensors_of(sample).values()
    )


def _subject(job: CheckJob, overload: AtenName, sample: Inputs, reached: Context) -> Subject:
    def prepare(inputs: Inputs) -> Prepared:
        # Only of empty inputs does PyTorch leave unwritten what it wrote for the sample.
        is_defined = all(each.numel() for each in tensors_of(inputs).values())
        stock = StockResult(
            overload.op, dict(inputs), job.device, job.tolerance, is_defined=is_defined
        )

        def run(around: Around) -> Outputs:
            ours = SampleCall(overload.op, dict(inputs), job.device, POISONS[0], reached, around)
            return stock.outputs_of(ours)

        return Prepared(stock.expected, run)

    tensors = tensors_of(sample)
    destinations = tensors_of(
        {name: sample.get(name) for name in schemas.destinations(overload.op)}
    )
    is_pointwise = torch.Tag.pointwise in overload.op.tags
    free = [
        n for n, t in tensors.items() if is_pointwise or t.is_floating_point() or n in destinations
    ]
    # LAPACK may hang on an infinity, and a gradient's formulas differ in what they make of one.
    with_specials = not any(word in overload.operator for word in ("linalg", "backward"))
    return Subject(
        prepare, sample, free, job.tolerance, job.device, True, with_specials=with_specials
    )
