"""The corpus of wrong and right kernels, on a GPU."""

import pytest
import torch

from helpers import ON_GPU, TOOLKIT
from verdict_corpus import corpus_project, misjudged

ASSERTING_REFERENCE = """
from kernel_kiln.workloads import random, reference

@reference()
def marks(x):
    x.new_zeros(9).index_fill(0, x.abs().long().flatten(), 1)
    return x.abs().long()[:, :1]

marks.workload(random(64, 96))
"""


@pytest.mark.parametrize(
    ("module", "count"), [("python_kernels", 102), ("native_kernels", 13), ("triton_kernels", 8)]
)
def test_every_verdict_is_right(tmp_path, cuda, module, count):
    rows, wrongly = misjudged(corpus_project(tmp_path, module, **ON_GPU, **TOOLKIT), *cuda)
    assert (len(rows), wrongly) == (count, {})


def test_the_huge_trial_finds_an_index_that_overflows(tmp_path, cuda):
    if torch.cuda.get_device_properties().total_memory < 38 << 30:
        pytest.skip("the tensors need a GPU with 40 GB")
    kernel = corpus_project(tmp_path, "huge_kernels", **ON_GPU)
    (right, wrong), wrongly = misjudged(kernel, *cuda, "--huge")
    assert (wrongly, wrong["trial"]) == ({}, "more than 2^31 elements")
    assert "huge" not in str(right.get("unchecked")) and "refused" not in right


def test_a_reference_that_breaks_the_gpu_names_its_trial(tmp_path, cuda):
    kernel = corpus_project(tmp_path, "huge_kernels", **ON_GPU)
    kernel.write("torch-ext/corpus/__init__.py", "def marks(x): return x.abs().long()[:, :1] + 0")
    kernel.write("benchmarks/references.py", ASSERTING_REFERENCE)
    (row,), _ = misjudged(kernel, *cuda)
    assert row["status"] == "BAD_WORKLOAD"
    assert "large values" in row["message"] and "--skip values" in row["message"]
