"""Compare a Trace sampler with its reference by what they draw, as Trace's own tool does."""

from collections.abc import Callable

import torch
from torch import Tensor

from kernel_kiln.verify import stages
from kernel_kiln.verify.model import Tolerance
from kernel_kiln.verify.report.rows import CaseResult, Correctness, VerificationError
from kernel_kiln.verify.worker.compare import compare
from kernel_kiln.verify.worker.guarded_call import CaseData, GuardedCall
from kernel_kiln.verify.worker.references import reference_of

_DRAWS = 100
# In total variation distance, beyond that between two runs of the reference.
_LIMIT = 0.2


def check_sampler(data: CaseData, new_call: Callable[[], GuardedCall]) -> CaseResult:
    assert data.expected
    expected = data.expected.outputs
    torch.manual_seed(data.options.seed)
    stages.enter(stages.REFERENCE)
    reference = GuardedCall(data, reference_of(data.workload.definition))
    first, second = ([reference.outputs(reference.call()) for _ in range(_DRAWS)] for _ in "12")
    ours = []
    for _ in range(_DRAWS):
        stages.enter(stages.KERNEL)
        ours.append(new_call().run())
    compare(ours[0], expected, Tolerance(), dict.fromkeys(expected, float("inf")))
    worst = 0.0
    for name in expected:
        drawn, one, other = (
            torch.stack([each[name] for each in run]) for run in (ours, first, second)
        )
        distance, by_chance = _distance(drawn, one), _distance(other, one)
        worst = max(worst, distance)
        if by_chance + _LIMIT >= 1:
            problem = f"{_DRAWS} draws of {name} hardly repeat; use peaked probabilities"
            raise VerificationError("INCONCLUSIVE", problem)
        if distance > by_chance + _LIMIT:
            problem = (
                f"the draws of {name} are {distance:.2f} from the reference's in total variation, "
                f"and its own are {by_chance:.2f} apart"
            )
            raise VerificationError("INCORRECT_NUMERICAL", problem)
    count = sum(each.numel() for each in expected.values())
    found = Correctness(max_absolute_error=worst, max_relative_error=0, elements=count, wrong=0)
    unchecked = ["other inputs of a sampler, and its time"]
    return CaseResult(status="PASSED", correctness=found, unchecked=unchecked)


def _distance(one: Tensor, other: Tensor) -> float:
    """The mean over the elements. Each tensor has one row for each draw."""
    own, shared = ((one[:, None] == each[None]).sum(1) for each in (one, other))
    return float(1 - (shared / own).clamp(max=1).mean())
