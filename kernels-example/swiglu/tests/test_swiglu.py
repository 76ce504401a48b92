import pytest
import torch
import torch.nn.functional as F

from kernels import get_kernel

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPES = [torch.float32, torch.float16, torch.bfloat16]

# Kiln's pytest plugin makes this the local build.
kernel = get_kernel("kiln-examples/swiglu", version=1, backend=DEVICE)
pytestmark = pytest.mark.kernels_ci


def check(gate, up):
    expected = (F.silu(gate.float()) * up.float()).to(gate.dtype)
    torch.testing.assert_close(kernel.swiglu(gate, up), expected, equal_nan=True)


def pair(shape, dtype):
    torch.manual_seed(0)
    return [4 * torch.randn(shape, dtype=dtype, device=DEVICE) for _ in range(2)]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(), (0,), (3, 0), (7,), (8,), (2049,), (3, 127, 1031)])
def test_matches_pytorch(shape, dtype):
    check(*pair(shape, dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_non_contiguous_input(dtype):
    fused, _ = pair((33, 256), dtype)
    check(*fused.chunk(2, dim=-1))
    check(fused.t(), fused.t().contiguous())


@pytest.mark.parametrize("dtype", DTYPES)
def test_unaligned_input(dtype):
    gate, up = pair((4097,), dtype)
    check(gate[1:], up[:-1])


@pytest.mark.parametrize("dtype", DTYPES)
def test_extreme_values(dtype):
    values = [-torch.inf, -1e4, -100.0, -88.0, 0.0, 100.0, 1e4, torch.inf, torch.nan]
    gate = torch.tensor(values, dtype=dtype, device=DEVICE)
    check(gate, torch.ones_like(gate))


def test_bad_input_is_refused():
    gate, up = pair((4,), torch.float32)
    with pytest.raises(RuntimeError, match="shapes differ"):
        kernel.swiglu(gate, up[:2])
    with pytest.raises(RuntimeError, match="dtypes differ"):
        kernel.swiglu(gate, up.half())
    with pytest.raises(RuntimeError, match="not Double"):
        kernel.swiglu(gate.double(), up.double())
