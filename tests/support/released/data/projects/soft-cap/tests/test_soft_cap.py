import pytest
import torch

from kernels import get_kernel

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPES = [torch.float32, torch.float16, torch.bfloat16]

# Kiln's pytest plugin makes this the local build.
kernel = get_kernel("kiln-examples/soft-cap", version=1, backend=DEVICE)
pytestmark = pytest.mark.kernels_ci


def check(x):
    expected = (30 * torch.tanh(x.double() / 30)).to(x.dtype)
    torch.testing.assert_close(kernel.soft_cap(x, 30), expected, equal_nan=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(0,), (1,), (8192,), (8193,), (3, 1040), (17, 4099)])
def test_matches_pytorch(shape, dtype):
    torch.manual_seed(0)
    check(50 * torch.randn(shape, dtype=dtype, device=DEVICE))


@pytest.mark.parametrize("dtype", DTYPES)
def test_extreme_values(dtype):
    largest = torch.finfo(dtype).max
    x = torch.tensor([0.0, 1e-3, 0.1, largest, torch.inf, torch.nan], dtype=dtype, device=DEVICE)
    check(torch.cat([x, -x]))


def test_unaligned_input():
    check(torch.linspace(-99, 99, 4097, device=DEVICE).bfloat16()[1:])


def test_non_contiguous_input():
    check(torch.linspace(-99, 99, 64 * 48, device=DEVICE).view(64, 48).t()[::2])


def test_cap_must_be_positive():
    with pytest.raises(ValueError, match="positive"):
        kernel.soft_cap(torch.ones(1, device=DEVICE), 0)
