import pytest
import torch


@pytest.fixture(autouse=True)
def needs_gpu():
    assert torch.cuda.is_available(), "these tests need a CUDA Torch and a GPU"


@pytest.fixture
def cuda(tmp_path):
    """Flags for a run on the GPU. No test judges a time, so none need wait for another."""
    return "--device=cuda", f"--lock-directory={tmp_path}"
