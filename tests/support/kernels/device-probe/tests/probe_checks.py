"""Run `pytest tests/probe_checks.py` with LOCAL_KERNELS set. Only the first needs no GPU."""

import torch

from kernels import get_kernel

ops = get_kernel("acme/device-probe", version=1).ops


def test_the_headers_were_of_torchs_major_version():
    assert set(ops.majors()) == {int(torch.version.cuda.split(".")[0])}


def test_it_reads_the_properties_that_torch_does():
    gpu = torch.cuda.get_device_properties()
    sizes = [gpu.L2_cache_size, gpu.shared_memory_per_block_optin]
    assert ops.properties() == [gpu.major, gpu.multi_processor_count, *sizes]


def test_it_calls_cublas_with_torchs_handle_and_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.randn(300, 300, device="cuda")
        torch.testing.assert_close(ops.square_plus_one(x), x @ x + 1, atol=1e-3, rtol=1e-3)
