import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from helpers import CUDA_PYTHON, CUDA_WHEELS, REPO, Kernel

TINY = REPO / "tests/kernels/tiny"


@pytest.fixture
def tiny(tmp_path):
    return Kernel.copy(TINY, tmp_path / "tiny")


@pytest.fixture
def tiny_cuda(tmp_path):
    """The same kernel, under a CUDA Torch and the bare nvcc of NVIDIA's wheels."""
    assert CUDA_PYTHON.exists(), "run the suite with `make test`"
    variables = {"CUDA_HOME": CUDA_WHEELS, "TORCH_CUDA_ARCH_LIST": "9.0"}
    return Kernel.copy(TINY, tmp_path / "tiny", CUDA_PYTHON, **variables)


@pytest.fixture
def noarch(tmp_path):
    return Kernel.copy(REPO / "kernels-example/soft-cap", tmp_path / "soft-cap")


@pytest.fixture
def serve():
    """Serve a folder over HTTP on the loopback address, and return its URL."""
    servers = []

    def serve(folder):
        handler = partial(SimpleHTTPRequestHandler, directory=folder)
        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=servers[-1].serve_forever).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()
