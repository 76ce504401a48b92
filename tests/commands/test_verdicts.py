"""Every wrong kernel of the corpus fails, and every right one passes."""

import shlex

import pytest

from helpers import CUDA_PYTHON, kiln
from operator_folders import Backend
from traces import read_rows
from verdict_corpus import corpus_project, misjudged

FLAT = """
def flat(x):
    room = x.untyped_storage().nbytes() // x.element_size() - x.storage_offset()
    return x.as_strided((x.numel(),), (1,)).view(x.shape) if 0 < x.numel() <= room else x
"""
# Each folder's function, and a word of the trial that it must fail.
OPERATORS = {
    "addmm__default": (
        "def (c, a, b, *, beta=1, alpha=1): return c.addmm(a, flat(b), beta=beta, alpha=alpha)",
        "transposed mat2",
    ),
    "sum__dim_IntList": (
        "def (x, dim, keep=False, *, dtype=None):\n"
        "    return x[(slice(1024),) * x.dim()].sum(dim, keep, dtype=dtype)",
        "1031",
    ),
    "sigmoid__default": ("def (x): return x.exp() / (1 + x.exp())", "large"),
    "relu__default": ("def (x): return torch.fmax(x, torch.zeros(()))", "NaN"),
    "round__default": ("def (x): return (x + 0.5).floor()", "halves"),
    # It is given float32 alone, although OpInfo has samples that convert to float64.
    "_softmax__default": (
        "def (x, dim, _):\n    assert x.dtype == torch.float32\n    return x.softmax(dim)",
        None,
    ),
    "neg__default": (
        "def (x):\n    if x.numel() > 1 and x.data_ptr() % 16: raise ValueError('align x')\n"
        "    return -x",
        None,
    ),
}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    kernel = corpus_project(tmp_path_factory.mktemp("corpus"), "python_kernels")
    rows, kernel.misjudged = misjudged(kernel, "--device=cpu")
    kernel.rows = {row["definition"]: row for row in rows}
    return kernel


def test_the_python_kernels(python):
    assert python.misjudged == {}
    assert len(python.rows) > 90


def test_a_check_that_could_not_fail_is_no_pass(python):
    inconclusive = [name for name, row in python.rows.items() if row["status"] == "INCONCLUSIVE"]
    assert inconclusive == [name for name in python.rows if "loose" in name or "of_zeros" in name]


def test_a_failure_has_its_smallest_input_and_a_command(python):
    row = python.rows["wrong_one_block_a_row"]
    assert (row["trial"], row["smallest_input"]) == ("size 96 as 1031", "inputs_0=float32[1, 1025]")
    assert f"to reproduce: {row['reproduce']}\n" in python.output
    kiln(*shlex.split(row["reproduce"])[1:], "--report=again.jsonl", cwd=python.root, status=1)
    assert read_rows(python.root / "again.jsonl") == [row]


def test_a_pass_says_what_was_refused_and_not_checked(python):
    assert "must be contiguous" in python.rows["right_refuses_views"]["refused"]["sliced inputs_0"]
    assert "refused" not in python.rows["right_makes_it_contiguous"]
    gaps = [line for line in python.output.splitlines() if line.startswith("not checked: ")]
    for words in ("no backward pass", "other sizes than 96", "2^31", "streams"):
        assert any(words in line for line in gaps)


def test_a_kind_of_trial_can_be_skipped(python):
    flags = ("--workload=wrong_ignores_strides/", "--skip=layouts", "--report=skipped.jsonl")
    kiln("verify", "--device=cpu", *flags, cwd=python.root)
    (row,) = read_rows(python.root / "skipped.jsonl")
    assert (row["status"], row["unchecked"][0]) == ("PASSED", "layouts (skipped)")


def test_the_operators(tmp_path):
    backend = Backend(tmp_path / "backend")
    for folder, (source, _) in OPERATORS.items():
        backend.implement(folder, FLAT + source)
    rows = {row["solution"]: row for row in backend.check("--device=cpu", status=1)[0]}
    for folder, (_, trial) in OPERATORS.items():
        row = rows[folder]
        assert trial in row.get("trial", "") if trial else row["status"] == "PASSED", row
    assert rows["neg__default"]["refused"] == {"misaligned self": "ValueError: align x"}
    assert rows["relu__default"]["reproduce"].endswith("--device=cpu --op=relu.default")


@pytest.mark.compile
def test_the_cxx_kernels(tmp_path):
    rows, wrongly = misjudged(corpus_project(tmp_path, "native_kernels"), "--device=cpu")
    assert (len(rows), wrongly) == (12, {})


@pytest.mark.extended
def test_the_triton_kernels(tmp_path):
    kernel = corpus_project(tmp_path, "triton_kernels", CUDA_PYTHON, TRITON_INTERPRET=1)
    rows, wrongly = misjudged(kernel, "--device=cpu")
    assert (len(rows), wrongly) == (8, {})
