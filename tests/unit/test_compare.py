"""Comparison, guards and random inputs, in this process."""

import math

import pytest
import torch

from kernel_kiln.verify.model import Definition, Random, TensorSpec, Tolerance, Workload
from kernel_kiln.verify.report.rows import VerificationError
from kernel_kiln.verify.user_process.outputs import name_outputs
from kernel_kiln.verify.worker import compare as comparing
from kernel_kiln.verify.worker.guards import POISONS, Guards, is_altered
from kernel_kiln.verify.worker.slack import Expectation
from kernel_kiln.verify.worker.tensors import make_inputs
from kernel_kiln.verify.worker.trials.judging import judge
from kernel_kiln.verify.worker.trials.plan import Trial
from kernel_kiln.verify.worker.trials.sizes import Resizer

FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn)


def compared(actual, expected, **tolerance):
    try:
        actual, expected = map(torch.as_tensor, (actual, expected))
        return comparing.compare({"y": actual}, {"y": expected}, Tolerance(**tolerance))
    except VerificationError as failure:
        return failure.result["correctness"]


@pytest.mark.parametrize("dtype", FLOATS[:4])
@pytest.mark.parametrize("scale", [1e-4, 1, 100])
def test_defaults_allow_rounding_and_no_more_at_any_scale(dtype, scale):
    expected = (torch.randn(999, generator=torch.manual_seed(0)) * scale).to(dtype)
    assert compared(expected.nextafter(expected * 2), expected)["wrong"] == 0
    assert compared(expected * 1.1, expected)["wrong"] > 800
    assert compared(torch.zeros_like(expected), expected)["wrong"] > 950


def test_another_order_of_summation_passes_and_half_precision_does_not():
    a, b = torch.randn(2, 64, 4096, generator=torch.manual_seed(0))
    expected = (a.double() @ b.double().T).float()
    assert compared(a @ b.T, expected)["wrong"] == 0
    assert compared(a.half().float() @ b.half().float().T, expected)["wrong"] > 0


def test_masks_do_not_widen_the_tolerance():
    expected = torch.tensor([torch.finfo().min] * 5 + [-math.inf, 1e30, 1.0, 1.0])
    assert compared(expected.index_fill(0, torch.tensor(8), 1.5), expected)["wrong"] == 1


@pytest.mark.parametrize("mask", [-1e9, -1e4, -100])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_an_output_that_is_mostly_mask_is_still_checked(mask, dtype):
    scores = torch.randn(64, 64, generator=torch.manual_seed(0))
    masks = torch.full((64, 64), mask).triu(-20)
    expected = (scores + masks).to(dtype)
    assert compared(expected.nextafter(expected * 2), expected)["wrong"] == 0
    assert compared((scores * 1.1 + masks).to(dtype), expected)["wrong"] > 800


@pytest.mark.parametrize(
    ("actual", "expected", "wrong"),
    [
        ([math.nan, math.inf, -math.inf], [math.nan, math.inf, -math.inf], 0),
        ([math.nan, math.inf, 1, -math.inf], [1, 1, math.nan, math.inf], 4),
        ([2**60 + 1, 7], [2**60, 7], 1),
        ([True, False], [True, True], 1),
        ([1 + 2j], [1 + 3j], 1),
        ([], [], 0),
    ],
)
def test_special_values(actual, expected, wrong):
    assert compared(actual, expected)["wrong"] == wrong


def test_rtol_does_not_loosen_indices():
    assert compared([1001], [1000], atol=0.01, rtol=0.01)["wrong"] == 1
    assert compared([1001], [1000], atol=1)["wrong"] == 0


def test_the_worst_element_of_a_scalar_has_no_index():
    assert compared(2.0, 1.0)["worst"]["index"] == []


def test_the_worst_element_is_found_across_chunks(monkeypatch):
    monkeypatch.setattr(comparing, "_CHUNK", 4)
    actual = torch.ones(3, 5)
    actual[0, 1], actual[1, 4], actual[2, 4] = 2, 9, 3
    result = compared(actual, torch.ones(3, 5))
    assert (result["wrong"], result["max_absolute_error"]) == (3, 8)
    assert result["worst"]["index"] == [1, 4]


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int8, torch.int64, torch.bool])
def test_no_value_equals_both_poisons(dtype):
    first, second = (Guards("cpu", poison).new((3,), dtype) for poison in POISONS)
    assert compared(first, second)["wrong"] == 3


def test_allocations_are_guarded_only_meanwhile_and_may_grow():
    guards = Guards("cpu", POISONS[0])
    with guards.allocating():
        fresh, grown = torch.empty(3), torch.empty(3).resize_(9).zero_()
    assert fresh.isnan().all()
    assert (guards.overrun(fresh), guards.overrun(grown)) == (None, None)
    fresh.as_strided((4,), (1,)).zero_()
    assert guards.overrun(fresh) == "4 bytes past the end"
    assert torch.empty(3).untyped_storage().nbytes() == 12


def test_a_margin_that_is_copied_onto_another_shows():
    for poison in POISONS:
        guards = Guards("cpu", poison)
        source, targets = guards.copy(torch.ones(3)), [guards.new((3,), torch.float32)]
        with guards.allocating():
            targets.append(torch.empty(3))
        if poison != POISONS[0]:
            targets.append(guards.copy(torch.ones(3)))
        for target in targets:
            target.as_strided((4,), (1,)).copy_(source.as_strided((4,), (1,)))
            assert guards.overrun(target) == "4 bytes past the end"


def test_a_number_is_not_rounded_into_being_right():
    specs = {"count": TensorSpec(None, "int32")}
    assert name_outputs(2, specs)["count"] == 2
    with pytest.raises(VerificationError, match=r"count.*2\.7.*int32") as caught:
        name_outputs(2.7, specs)
    assert caught.value.result["status"] == "INCORRECT_DTYPE"


def test_a_copy_keeps_strides_and_shows_any_changed_bit():
    original = torch.zeros(4, 6)[1:, ::2].T
    copy = Guards("cpu", POISONS[0]).copy(original)
    assert copy.stride() == original.stride()
    assert not is_altered(copy, original)
    copy[2, 2] = -0.0
    assert is_altered(copy, original)


@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e5m2", "float4_e2m1fn_x2", "int8", "bool"])
def test_random_inputs_follow_the_seed_and_differ_from_each_other(dtype):
    inputs = dict.fromkeys("ab", Random(TensorSpec((64,), dtype)))
    workload = Workload(Definition("d", "t", ""), "u", {}, inputs)
    first, again, other = (make_inputs(workload, "cpu", seed) for seed in (0, 0, 1))
    assert first["a"].dtype == getattr(torch, dtype)
    assert not is_altered(first["a"], again["a"])
    assert is_altered(first["a"], first["b"])
    assert is_altered(first["a"], other["a"])


def test_huge_inputs_pass_2_to_the_31_and_keep_their_other_sizes():
    resizer = Resizer({"x": torch.ones(7, 333), "w": torch.ones(333)}, ["x"], edits_lists=False)
    sizes = resizer.huge(resizer.original)
    assert sizes[333] == 333
    assert 2**31 < sizes[7] * 333 < 1.1 * 2**31


def test_the_huge_trial_allows_rounding_and_fails_a_spoiled_tail():
    x = torch.randn(65, 1024, generator=torch.Generator().manual_seed(0))

    def judged(actual):
        expected = Expectation({"x": x}, {"y": x * 2}, None)
        judge(Trial("huge", "", {}), {"y": actual}, expected, {}, Tolerance())

    actual = x * 2.0005
    actual[0, :9] = 7
    judged(actual)
    actual[64] = 0
    with pytest.raises(VerificationError):
        judged(actual)
