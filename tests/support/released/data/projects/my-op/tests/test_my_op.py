import pytest
import torch

pytestmark = pytest.mark.kernels_ci


@pytest.mark.parametrize("shape", [(0,), (1,), (257, 129)])
def test_matches_pytorch(kernel, device, shape):
    x = torch.randn(shape, device=device)
    torch.testing.assert_close(kernel.relu(x), torch.relu(x))


def test_non_contiguous_input(kernel, device):
    x = torch.randn(16, 32, device=device).t()
    torch.testing.assert_close(kernel.relu(x), torch.relu(x))


def test_shape_is_known_without_running(kernel):
    assert kernel.relu(torch.empty(3, 5, device="meta")).shape == (3, 5)
