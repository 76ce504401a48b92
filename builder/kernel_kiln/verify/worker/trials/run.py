"""Run the trials of one call, and find the smallest input that shows a fault."""

import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from kernel_kiln.util import KilnError
from kernel_kiln.verify import stages
from kernel_kiln.verify.messages import TrialOptions
from kernel_kiln.verify.model import Tolerance
from kernel_kiln.verify.report.rows import CaseResult, VerificationError
from kernel_kiln.verify.user_process.user_code import error_summary
from kernel_kiln.verify.worker.device_asserts import raising_for_asserts
from kernel_kiln.verify.worker.inputs import Inputs, changed, describe
from kernel_kiln.verify.worker.slack import Expectation, Outputs
from kernel_kiln.verify.worker.timing import synchronize
from kernel_kiln.verify.worker.trials.attention import sound_attention
from kernel_kiln.verify.worker.trials.judging import judge
from kernel_kiln.verify.worker.trials.plan import (
    Around,
    Trial,
    layout_trials,
    oblong_trials,
    value_trials,
)
from kernel_kiln.verify.worker.trials.sizes import MOST, USUAL, Resizer, Sizes
from kernel_kiln.verify.worker.trials.streams import late_inputs

# No author raises these to refuse an input.
_ACCIDENTS = (AttributeError, KeyError, NameError, ZeroDivisionError)
_GPU_FAULTS = ("CUDA error", "[CUDA]")
_NO_HUGE = "too little memory, or the reference takes no such size"
_SHIELDED = "misaligned inputs to PyTorch's own attention (it gets them wrong on a GPU)"
# Inputs that cannot be made smaller than this get no trials.
_TOO_LARGE = 16 * MOST


class Prepared(NamedTuple):
    expected: Expectation
    # Calls the kernel on guarded copies of the inputs, and raises if it writes where it may not.
    run: Callable[[Around], Outputs]


@dataclass(frozen=True)
class Subject:
    """A kernel and its reference, with inputs for which the two agree."""

    # Runs the reference, and raises if that refuses the inputs.
    prepare: Callable[[Inputs], Prepared]
    inputs: Inputs
    # The tensors that may have any values.
    free: Collection[str]
    tolerance: Tolerance
    device: str
    # Whether an argument that is a list of sizes follows the tensors.
    edits_lists: bool = False
    with_specials: bool = True
    # The sizes that must not change.
    fixed: Collection[int] = ()


@dataclass
class Remarks:
    """What a pass does not cover."""

    # The kernel's error, by trial.
    refused: dict[str, str] = field(default_factory=dict)
    unchecked: list[str] = field(default_factory=list)
    # If not, another workload of the same kernel may still be small enough for trials.
    had_trials: bool = True

    def add_to(self, result: CaseResult) -> None:
        if self.refused:
            result["refused"] = dict(self.refused)
        if self.unchecked:
            result["unchecked"] = list(dict.fromkeys(self.unchecked))


class Trials:
    def __init__(self, subject: Subject, remarks: Remarks) -> None:
        self._subject, self._remarks = subject, remarks
        self.resizer = Resizer(subject.inputs, subject.free, edits_lists=subject.edits_lists)
        for size in subject.fixed:
            self.resizer.original.pop(size, None)
        self.usual: Sizes = self.resizer.reduced(self.resizer.original, USUAL)
        self._usual_outputs: Outputs = {}

    def run_all(self, options: TrialOptions) -> None:
        """Raise a VerificationError for the first that fails."""
        if not self.start("usual values"):
            self._remarks.unchecked.append("other inputs (the workload cannot be made small)")
            self._remarks.had_trials = False
            return
        trials = list(self._planned(options))
        ran = self.run(trial for trial in trials if trial.kind not in options.skipped)
        asked = ["sizes", *(trial.kind for trial in trials), *["huge"] * options.huge]
        for kind in dict.fromkeys(asked):
            if kind not in ran and kind not in options.skipped:
                why = _NO_HUGE if kind == "huge" else "Kiln found none that the reference takes"
                self._remarks.unchecked.append(f"{kind} ({why})")

    def start(self, name: str, kind: str = "sizes") -> bool:
        """Say whether both the reference and the kernel take the inputs that trials start from."""
        for sizes in (self.usual, self.resizer.original):
            self.usual = sizes
            if self.resizer.elements(self.usual) <= _TOO_LARGE:
                trial = Trial(kind, name, self.usual)
                if prepared := self._prepare(trial):
                    self._usual_outputs = prepared.expected.outputs
                    if self._check_or_shrink(trial, prepared) is None:
                        return True
        return False

    def run(self, trials: Iterable[Trial]) -> set[str]:
        """Return the kinds of which the reference took any."""
        ran = set()
        for trial in trials:
            if prepared := self._prepare(trial):
                ran.add(trial.kind)
                if refusal := self._check_or_shrink(trial, prepared):
                    self._remarks.refused[trial.name] = refusal
        return ran

    def shrink_failure(self, error: VerificationError) -> None:
        """For a fault that the subject's own inputs show."""
        error.result["smallest_input"] = describe(self._subject.inputs)
        trial = Trial("sizes", "smaller sizes", self.usual)
        if self.usual and self.resizer.elements(self.usual) <= _TOO_LARGE and self._fails(trial):
            error.result["smallest_input"] = describe(self._inputs(self._smallest(trial)))

    def _planned(self, options: TrialOptions) -> Iterator[Trial]:
        subject, inputs = self._subject, self.resizer.resize(self.usual)
        yield from layout_trials(inputs, self.usual, written=self._usual_outputs.keys())
        for name, sizes in self.resizer.variations(self.usual):
            yield Trial("sizes", name, sizes)
        yield from oblong_trials(inputs, self.usual)
        yield from value_trials(
            inputs, self.usual, subject.free, with_specials=subject.with_specials
        )
        if subject.device == "cuda":
            yield Trial("streams", "another stream", self.usual, around=late_inputs)
        if options.huge and (sizes := self.resizer.huge(self.usual) or {}):
            yield Trial("huge", "more than 2^31 elements", sizes)

    def _inputs(self, trial: Trial) -> Inputs:
        return changed(
            self.resizer.resize(trial.sizes),
            lambda name, each: trial.change(_own_copy(each)) if name in trial.targets else each,
        )

    def _prepare(self, trial: Trial) -> Prepared | None:
        stages.enter(stages.REFERENCE)
        device = self._subject.device
        try:
            inputs = self._inputs(trial)
            with (
                warnings.catch_warnings(action="ignore"),
                self._shielding(trial, []),
                raising_for_asserts(device == "cuda"),
            ):
                return self._subject.prepare(inputs)
        except Exception:
            _require_working(device, trial)
            return None

    def _shielding(self, trial: Trial, unchecked: list[str]) -> AbstractContextManager[Any]:
        if self._subject.device != "cuda":
            return nullcontext()
        return sound_attention(trial, on_copy=lambda: unchecked.append(_SHIELDED))

    def _check(self, trial: Trial, prepared: Prepared) -> str | None:
        """Return the kernel's error, if it refuses the inputs."""
        stages.enter(f"{stages.TRIAL}{trial.name}, given {describe(prepared.expected.inputs)}")
        try:
            with self._shielding(trial, self._remarks.unchecked):
                actual = prepared.run(trial.around)
        except VerificationError:
            raise
        except Exception as error:
            if any(words in str(error) for words in _GPU_FAULTS):
                # The process may have lost the GPU.
                raise
            if isinstance(error, _ACCIDENTS):
                raise VerificationError("RUNTIME_ERROR", error_summary(error)) from None
            return error_summary(error)
        judge(trial, actual, prepared.expected, self._usual_outputs, self._subject.tolerance)
        return None

    def _check_or_shrink(self, trial: Trial, prepared: Prepared) -> str | None:
        try:
            return self._check(trial, prepared)
        except VerificationError as error:
            # After a stray write, this process cannot be trusted to try more.
            if error.result["status"] != "OUT_OF_BOUNDS" and trial.kind != "huge":
                trial = self._smallest(trial)
            shown = self._fails(trial) if error.result["status"] != "OUT_OF_BOUNDS" else None
            result = (shown or error).result
            result["trial"] = trial.name
            result["message"] += f" (in the trial: {trial.name})"
            result["smallest_input"] = describe(self._inputs(trial))
            raise (shown or error) from None

    def _fails(self, trial: Trial) -> VerificationError | None:
        try:
            if prepared := self._prepare(trial):
                self._check(trial, prepared)
        except VerificationError as error:
            return error
        return None

    def _smallest(self, trial: Trial) -> Trial:
        """Search each size in turn, by halves, for the least that still fails."""
        for size in trial.sizes:
            passes, fails = 0, trial.sizes[size]
            while fails - passes > 1:
                # Most faults need only a few elements.
                middle = min((passes + fails) // 2, 2 * passes + 1)
                smaller = trial._replace(sizes={**trial.sizes, size: middle})
                if self.resizer.allows(size, middle) and self._fails(smaller):
                    trial, fails = smaller, middle
                else:
                    passes = middle
        return trial


def _require_working(device: str, trial: Trial) -> None:
    try:
        synchronize(device)
    except RuntimeError as error:
        problem = f"the GPU failed in the trial '{trial.name}' ({error_summary(error)})"
        fix = f"make the reference raise for such inputs, or pass --skip {trial.kind}"
        raise KilnError(f"{problem}; {fix}", "bad-workload") from None


def _own_copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)
