"""The trials of a workload."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kernel_kiln.verify import stages
from kernel_kiln.verify.messages import Built, BuiltProject, BuiltSolution
from kernel_kiln.verify.model import Random
from kernel_kiln.verify.report.rows import VerificationError
from kernel_kiln.verify.worker.guarded_call import CaseData, GuardedCall, with_expected
from kernel_kiln.verify.worker.inputs import Inputs, has_full_floats, tensors_of
from kernel_kiln.verify.worker.references import declared, reference_of
from kernel_kiln.verify.worker.trials import gradients
from kernel_kiln.verify.worker.trials.constants import hard_coded_sizes
from kernel_kiln.verify.worker.trials.layouts import expanded, transposed
from kernel_kiln.verify.worker.trials.plan import Trial
from kernel_kiln.verify.worker.trials.run import Prepared, Remarks, Subject, Trials
from kernel_kiln.verify.worker.trials.sizes import RAGGED, Resizer

# A Trace definition fixes some sizes, and its own tool passes only contiguous tensors.
_NOT_FOR_TRACE = ("layouts", "sizes", "gradients")
# Workloads that differ only in their sizes would have much the same trials.
_passed: dict[tuple[Any, ...], Remarks] = {}


class CaseTrials:
    def __init__(
        self, data: CaseData, function: Callable[..., Any], built: Built, *, is_captured: bool
    ) -> None:
        self._data, self._function, self._built = data, function, built
        self._definition, self._is_captured = data.workload.definition, is_captured
        own = declared(self._definition).skip if isinstance(built, BuiltProject) else _NOT_FOR_TRACE
        self._skipped = (*data.options.trials.skipped, *own)
        given = data.workload.inputs
        self._free = [
            n for n, each in given.items() if isinstance(each, Random) and not each.bounds
        ]

    @contextmanager
    def shrinking(self) -> Iterator[None]:
        try:
            yield
        except VerificationError as error:
            if error.result["status"] == "INCORRECT_NUMERICAL" and not self._is_captured:
                Trials(self._subject(), Remarks()).shrink_failure(error)
            raise

    def run(self) -> Remarks:
        if self._is_captured:
            return Remarks(unchecked=["other inputs than a capture's own"])
        # compute-sanitizer would take minutes over them.
        if self._data.options.sanitize:
            return Remarks(unchecked=["other inputs, under the sanitizer"])
        forms = [
            (each.dtype, each.dim()) if isinstance(each, Tensor) else repr(each)
            for each in self._data.inputs.values()
        ]
        key = (self._built.id, self._definition.name, *forms, *self._free)
        if key not in _passed:
            remarks = self._run()
            if not remarks.had_trials:
                return remarks
            _passed[key] = remarks
        return _passed[key]

    def require_telling_inputs(self) -> None:
        """Refuse a workload whose results are all one value, unless the reference's always are."""
        expected = self._data.expected
        assert expected
        if all(map(_is_constant, expected.outputs.values())):
            with stages.visiting(stages.REFERENCE):
                other = expected.rerun(lambda _, t: t.normal_() if has_full_floats(t) else t)
            if other and not all(map(_is_constant, other.values())):
                problem = "the expected output is one value throughout; use other inputs"
                raise VerificationError("INCONCLUSIVE", problem)

    def _run(self) -> Remarks:
        remarks, options, skipped = Remarks(), self._data.options.trials, self._skipped
        if isinstance(self._built, BuiltProject):
            remarks.unchecked += [f"{kind} (skipped)" for kind in skipped]
            for size in self._fixed_sizes if "sizes" not in skipped else ():
                remarks.unchecked.append(f"other sizes than {size} (the reference assumes it)")
        else:
            remarks.unchecked.append("layouts, sizes and gradients (Trace defines none)")
        Trials(self._subject(), remarks).run_all(options._replace(skipped=skipped))
        if "gradients" not in skipped:
            self._check_gradients(remarks, with_layouts="layouts" not in skipped)
        return remarks

    def _subject(self) -> Subject:
        is_project = isinstance(self._built, BuiltProject)
        return Subject(
            self._preparing(self._function, reference_of(self._definition)),
            self._data.inputs,
            self._free,
            self._definition.tolerance,
            self._data.options.device,
            # Trace's tool fails any infinity or NaN.
            with_specials=is_project,
            fixed=self._fixed_sizes,
        )

    @cached_property
    def _fixed_sizes(self) -> list[int]:
        inputs = self._data.inputs
        resizer = Resizer(inputs, self._free, edits_lists=False)
        if "sizes" in self._skipped:
            return list(resizer.original)
        with stages.visiting(stages.REFERENCE):
            return hard_coded_sizes(reference_of(self._definition), inputs, resizer)

    def _preparing(
        self, kernel: Callable[..., Any], reference: Callable[..., Any]
    ) -> Callable[[Inputs], Prepared]:
        built = self._built
        takes_outputs = isinstance(built, BuiltSolution) and built.solution.takes_outputs

        def prepare(inputs: Inputs) -> Prepared:
            data = with_expected(self._data._replace(inputs=inputs), reference)
            assert data.expected
            # The reference may have left an input as it was, by chance.
            usual = self._data.expected.outputs if self._data.expected else {}
            same = {name: inputs[name] for name in usual if name in inputs}
            data.expected.outputs = {**same, **data.expected.outputs}
            return Prepared(data.expected, GuardedCall(data, kernel, takes_outputs).run)

        return prepare

    def _check_gradients(self, remarks: Remarks, *, with_layouts: bool) -> None:
        subject, expected = self._subject(), self._data.expected
        assert expected
        floats = [
            name for name, each in tensors_of(subject.inputs).items() if has_full_floats(each)
        ]
        # Other inputs may be tables, such as a rotary embedding's, that get no gradient.
        wanted = [name for name in floats if name in self._free] or floats[:1]
        probe = Trials(subject, Remarks())
        outputs = []
        if wanted and not expected.outputs.keys() & subject.inputs.keys() and probe.start("usual"):
            stages.enter(f"{stages.TRIAL}gradients")
            inputs = probe.resizer.resize(probe.usual)
            outputs = gradients.differentiable_outputs(self._function, inputs, wanted)
        if not outputs:
            remarks.unchecked.append("gradients (Kiln found no backward pass)")
            return
        for layout in (torch.clone, transposed, expanded) if with_layouts else (torch.clone,):
            kernel, reference = (
                gradients.differentiated(each, list(subject.inputs), wanted, layout, outputs)
                for each in (self._function, reference_of(self._definition))
            )
            trials = Trials(replace(subject, prepare=self._preparing(kernel, reference)), remarks)
            trials.usual = probe.usual
            name = "gradients" if layout is torch.clone else f"{layout.__name__} incoming gradient"
            if not trials.start(name, "gradients"):
                remarks.unchecked.append(f"{name} (refused by the kernel or the reference)")
            elif layout is torch.clone:
                trials.run(_backward_trials(trials, wanted[:2] if with_layouts else []))


def _backward_trials(trials: Trials, to_transpose: list[str]) -> Iterator[Trial]:
    for name in to_transpose:
        yield Trial("gradients", f"gradients, transposed {name}", trials.usual, transposed, [name])
    for name, sizes in trials.resizer.variations(trials.usual):
        if RAGGED in sizes.values():
            yield Trial("gradients", f"gradients, {name}", sizes)


def _is_constant(tensor: Tensor) -> bool:
    if tensor.numel() < 2 or tensor.element_size() == 1:
        return False
    flat = tensor.reshape(-1)
    return bool((flat[:4096] == flat[0]).all() and (flat == flat[0]).all())
