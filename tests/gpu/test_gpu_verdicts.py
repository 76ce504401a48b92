"""The corpus of wrong and right kernels, on a GPU."""

import pytest

from helpers import ON_GPU, TOOLKIT
from verdict_corpus import corpus_project, misjudged


@pytest.mark.parametrize(("module", "count"), [("native_kernels", 13), ("triton_kernels", 8)])
def test_every_verdict_is_right(tmp_path, cuda, module, count):
    rows, wrongly = misjudged(corpus_project(tmp_path, module, **ON_GPU, **TOOLKIT), *cuda)
    assert (len(rows), wrongly) == (count, {})
