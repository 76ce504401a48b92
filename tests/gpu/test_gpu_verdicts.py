"""The corpus of wrong and right kernels, on a GPU."""

import pytest
import torch

from helpers import ON_GPU, TOOLKIT
from verdict_corpus import corpus_project, misjudged


@pytest.mark.parametrize(
    ("module", "count"), [("python_kernels", 96), ("native_kernels", 13), ("triton_kernels", 8)]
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
