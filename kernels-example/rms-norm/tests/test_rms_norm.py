import pytest
import torch
import torch.nn.functional as F

from kernels import get_kernel

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
DTYPES = [torch.float32, torch.float16, torch.bfloat16]

# Kiln's pytest plugin makes this the local build.
kernel = get_kernel("kiln-examples/rms-norm", version=1, backend=DEVICE)
pytestmark = pytest.mark.kernels_ci


def reference(x, weight):
    return F.rms_norm(x.double(), x.shape[-1:], weight.double(), eps=1e-6).to(x.dtype)


def inputs(shape, dtype=torch.float32):
    torch.manual_seed(0)
    sizes = (shape, shape[-1:], shape)
    return [torch.randn(size, dtype=dtype, device=DEVICE) for size in sizes]


def results(function, x, weight, grad):
    leaves = [x.detach().requires_grad_(), weight.detach().requires_grad_()]
    out = function(*leaves)
    return out, *torch.autograd.grad(out, leaves, grad)


def check(function, *arguments):
    out, *gradients = results(function, *arguments)
    expected_out, *expected_gradients = results(reference, *arguments)
    torch.testing.assert_close(out, expected_out)
    # Gradients are long sums, in which terms cancel.
    rtol = max(1e-5, 2 * torch.finfo(out.dtype).eps)
    torch.testing.assert_close(gradients, expected_gradients, atol=1e-4, rtol=rtol)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(33,), (0, 8), (1, 2), (5, 257), (3, 50, 4096)])
def test_forward_and_backward_match_pytorch(shape, dtype):
    check(kernel.rms_norm, *inputs(shape, dtype))


# On a GPU: one pack, part of a warp, several warps, and each side of the widest packed rows.
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [4, 8, 128, 1032, 1536, 7168, 16384, 16388, 32768, 32776])
def test_forward_at_any_width(width, dtype):
    x, weight, _ = inputs((3, width), dtype)
    torch.testing.assert_close(kernel.rms_norm(x, weight), reference(x, weight))


@pytest.mark.parametrize("dtype", DTYPES)
def test_unaligned_input(dtype):
    x, weight, grad = inputs((129,), dtype)
    check(kernel.rms_norm, x[1:], weight[:-1], grad[:-1])
    check(kernel.rms_norm, x[:-1], weight[1:], grad[:-1])


def test_a_value_that_is_not_finite_stays_in_its_row():
    x, weight, _ = inputs((4, 40))
    x[0, -1], x[2, 0] = torch.inf, torch.nan
    # On a GPU, `reference` turns the whole of an infinity's row into NaN.
    expected = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight
    torch.testing.assert_close(kernel.rms_norm(x, weight), expected, equal_nan=True)


def test_non_contiguous_input():
    x, weight, grad = inputs((64, 64))
    check(kernel.rms_norm, x.t()[:, ::2], weight[::2], grad.t()[:, ::2])


def test_torch_compile_needs_no_graph_break():
    compiled = torch.compile(kernel.rms_norm, fullgraph=True)
    check(compiled, *inputs((4, 9, 128)))


def test_fake_kernels_and_autograd_agree_with_the_ops():
    x, weight, _ = inputs((6, 40))
    arguments = (x.requires_grad_(), weight.requires_grad_(), 1e-6)
    assert set(torch.library.opcheck(kernel.ops.forward, arguments).values()) == {"SUCCESS"}


def test_bad_input_is_refused():
    x, weight, _ = inputs((2, 8))
    with pytest.raises(RuntimeError, match="expected 8 elements"):
        kernel.rms_norm(x, weight[:4])
    with pytest.raises(RuntimeError, match="different dtypes"):
        kernel.rms_norm(x, weight.half())
