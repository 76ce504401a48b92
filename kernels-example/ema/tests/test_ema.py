import pytest
import torch

from kernels import get_kernel

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

# Kiln's pytest plugin makes this the local build.
kernel = get_kernel("kiln-examples/ema", version=1, backend=DEVICE)
pytestmark = pytest.mark.kernels_ci


def check(x, decay):
    expected = x.clone()
    for step in range(1, len(x)):
        expected[step] = x[step].lerp(expected[step - 1], decay)
    torch.testing.assert_close(kernel.ema(x, decay), expected)


@pytest.mark.parametrize("decay", [0.0, 0.9])
@pytest.mark.parametrize("shape", [(0,), (3, 0), (1, 5), (9,), (50, 3, 129)])
def test_matches_pytorch(shape, decay):
    torch.manual_seed(0)
    check(torch.randn(shape, device=DEVICE), decay)


def test_non_contiguous_input():
    check(torch.arange(35.0, device=DEVICE).view(5, 7).t(), 0.5)


def test_bad_input_is_refused():
    with pytest.raises(RuntimeError, match="not Double"):
        kernel.ema(torch.ones(2, dtype=torch.float64, device=DEVICE))
    with pytest.raises(TypeError, match="incompatible function arguments"):
        kernel.ema([1.0, 2.0])
