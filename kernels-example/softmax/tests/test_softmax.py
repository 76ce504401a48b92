import pytest
import torch

from kernels import get_kernel

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

# Kiln's pytest plugin makes this the local build.
kernel = get_kernel("kiln-examples/softmax", version=1, backend=DEVICE)
pytestmark = pytest.mark.kernels_ci


def check(x):
    torch.testing.assert_close(kernel.softmax(x, out=torch.empty_like(x)), x.softmax(-1))


@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 3), (1,), (5, 31), (2, 3, 33), (7, 4099)])
def test_matches_pytorch(shape):
    torch.manual_seed(0)
    check(4 * torch.randn(shape, device=DEVICE))


def test_a_slice_that_starts_inside_its_storage():
    check(torch.arange(65.0, device=DEVICE).sin()[1:])


def test_large_values_do_not_overflow():
    check(torch.tensor([[1e4, 0.0, -1e4], [-1e4, -1e4, float("-inf")]], device=DEVICE))


def test_non_contiguous_input_is_refused():
    x = torch.ones(4, 4, device=DEVICE)
    with pytest.raises(ValueError, match="not contiguous"):
        kernel.softmax(x.t(), out=x.clone())


def test_bad_input_is_refused():
    x = torch.ones(4, device=DEVICE)
    with pytest.raises(ValueError, match="shapes differ"):
        kernel.softmax(x, out=x[:2].clone())
    with pytest.raises(TypeError, match="not float64"):
        kernel.softmax(x.double(), out=x.clone())
