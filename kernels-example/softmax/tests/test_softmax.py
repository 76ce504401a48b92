import pytest
import torch

from kernels import get_kernel

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

# Kiln's pytest plugin makes this the local build.
kernel = get_kernel("kiln-examples/softmax", version=1, backend=DEVICE)
pytestmark = pytest.mark.kernels_ci


def check(x):
    out = kernel.softmax(x, out=torch.empty_like(x))
    torch.testing.assert_close(out, x.softmax(-1), rtol=1e-5, atol=1e-6, equal_nan=True)


@pytest.mark.parametrize("shape", [(0,), (3, 0), (0, 3), (1,), (5, 31), (2, 3, 33), (7, 4099)])
def test_matches_pytorch(shape):
    torch.manual_seed(0)
    check(4 * torch.randn(shape, device=DEVICE))


# On a GPU: one pack, one warp, several warps, and each side of the widest packed row.
@pytest.mark.parametrize("width", [4, 512, 516, 4096, 16384, 16388])
def test_widths_that_are_whole_packs(width):
    torch.manual_seed(0)
    check(torch.randn(3, width, device=DEVICE) - 50)


@pytest.mark.parametrize("start", [0, 65])
def test_out_may_be_unaligned_or_the_input_itself(start):
    storage = torch.arange(129.0, device=DEVICE).sin()
    x, out = storage[:64], storage[start : start + 64]
    expected = x.softmax(-1)
    torch.testing.assert_close(kernel.softmax(x, out=out), expected)


def test_a_slice_that_starts_inside_its_storage():
    check(torch.arange(65.0, device=DEVICE).sin()[1:])


def test_large_values_do_not_overflow():
    check(torch.tensor([[1e4, 0.0, -1e4], [-1e4, -1e4, float("-inf")]], device=DEVICE))


@pytest.mark.parametrize("width", [7, 8, 1028])
def test_extreme_values(width):
    x = torch.zeros(6, width, device=DEVICE)
    x[:5, -1] = torch.tensor([3e38, -3e38, torch.inf, -torch.inf, torch.nan])
    x[5] = -torch.inf
    check(x)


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
