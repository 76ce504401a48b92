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


# On a GPU a thread takes several channels where it can, and loads several steps at once.
PACKED_SHAPES = [(1, 4), (64, 4), (65, 516), (130, 4100)]


@pytest.mark.parametrize("shape", [(0,), (3, 0), (1, 5), (9,), (50, 3, 129), *PACKED_SHAPES])
def test_matches_pytorch(shape):
    torch.manual_seed(0)
    x = torch.randn(shape, device=DEVICE)
    check(x, 0.0)
    check(x, 0.9)


def test_unaligned_input():
    check(torch.arange(81.0, device=DEVICE).sin()[1:].view(10, 8), 0.9)


def test_non_contiguous_input():
    check(torch.arange(35.0, device=DEVICE).view(5, 7).t(), 0.5)


def test_bad_input_is_refused():
    with pytest.raises(RuntimeError, match="not Double"):
        kernel.ema(torch.ones(2, dtype=torch.float64, device=DEVICE))
    with pytest.raises(TypeError, match="incompatible function arguments"):
        kernel.ema([1.0, 2.0])
