import os
import shlex
import shutil
import signal
import sys
import threading
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from helpers import CUDA_PYTHON, CUDA_WHEELS, LITTER, REPO, Kernel
from kernel_kiln.pins.lockfile import entry_name, read_lock, write_lock
from mirror import running_mirror
from nix_store import CPU_ROW, CUDA_ROW, commit_all, empty_store

TINY = REPO / "tests/support/kernels/tiny"
# `kiln lock` would look for a CPU-only Torch on PyTorch's index. Nothing listens on this port.
os.environ.setdefault("KILN_TORCH_INDEX", "http://127.0.0.1:1")
# These catch hangs, and judge no speed. A limit covers the fixtures that its test is first to use,
# which for Nix download gigabytes.
DEFAULT_LIMIT_MINUTES = 10
COMPILE_LIMIT_MINUTES = 20
NIX_LIMIT_MINUTES = 60


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    # `make test-gpu` may run under a Python that has neither plugin.
    has_xdist = config.pluginmanager.hasplugin("xdist")
    has_timeout = config.pluginmanager.hasplugin("timeout")
    for item in items:
        infer_markers(item)
        if has_timeout and config.getoption("timeout") is None:
            item.add_marker(pytest.mark.timeout(60 * limit_in_minutes(item)))
    if has_xdist:
        schedule(items)


def is_slow(item):
    return bool(item.get_closest_marker("compile") or item.get_closest_marker("nix"))


def infer_markers(item):
    if {"store", "bare_store"} & set(item.fixturenames):
        item.add_marker("nix")
    if item.path.is_relative_to(REPO / "tests/gpu"):
        item.add_marker("compile")
    if item.path.is_relative_to(REPO / "tests/unit") and not is_slow(item):
        item.add_marker("quick")


def limit_in_minutes(item):
    if item.get_closest_marker("nix"):
        return NIX_LIMIT_MINUTES
    if item.get_closest_marker("compile"):
        return COMPILE_LIMIT_MINUTES
    return DEFAULT_LIMIT_MINUTES


def schedule(items):
    """One worker takes each file, or all tests of the large store.

    Those, and the tests of the daemon, take longest, so they start at once. After them, the files
    that compile nothing go first.
    """
    slow = {item.path for item in items if is_slow(item)}

    def urgency(item):
        return "store" in item.fixturenames, "user" in item.fixturenames, item.path not in slow

    items.sort(key=urgency, reverse=True)
    for item in items:
        group = "store" if "store" in item.fixturenames else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.hookimpl(wrapper=True, optionalhook=True)
def pytest_timeout_set_timer():
    """End the processes that a test started when its time is up.

    pytest-timeout only raises in the test, once, and `with Popen(...)` would then wait for ever.
    """
    import psutil

    earlier = set(psutil.Process().children(recursive=True))
    result = yield
    fail_the_test = signal.getsignal(signal.SIGALRM)

    def on_alarm(*arguments):
        try:
            fail_the_test(*arguments)
        except pytest.fail.Exception:
            for child in set(psutil.Process().children(recursive=True)) - earlier:
                with suppress(psutil.Error):
                    print(f"killing {shlex.join(child.cmdline())}", file=sys.stderr)
                    child.kill()
            raise

    if callable(fail_the_test):
        signal.signal(signal.SIGALRM, on_alarm)
    return result


@pytest.fixture
def tiny(tmp_path):
    return Kernel.copy(TINY, tmp_path / "tiny")


@pytest.fixture
def tiny_cuda(tmp_path):
    """The same kernel, under a CUDA Torch and the bare nvcc of NVIDIA's wheels."""
    assert CUDA_PYTHON.exists(), "run the suite with `make test`"
    variables = {"CUDA_HOME": CUDA_WHEELS, "TORCH_CUDA_ARCH_LIST": "9.0"}
    return Kernel.copy(TINY, tmp_path / "tiny", CUDA_PYTHON, **variables)


@pytest.fixture(scope="session")
def cuda_12(tmp_path_factory):
    from toolkits import install_cuda_12

    folder = tmp_path_factory.mktemp("cuda-12")
    yield install_cuda_12(folder)
    shutil.rmtree(folder)


@pytest.fixture
def noarch(tmp_path):
    return Kernel.copy(REPO / "kernels-example/soft-cap", tmp_path / "soft-cap")


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    """This repository as it is now, committed, with only the two rows that the suite builds."""
    root = shutil.copytree(REPO, tmp_path_factory.mktemp("checkout") / "kiln", ignore=LITTER)
    pins = read_lock(root / "builder/nix/pins.json")
    pins["rows"] = [row for row in pins["rows"] if entry_name(row) in (CPU_ROW, CUDA_ROW)]
    write_lock(root / "builder/nix/pins.json", pins)
    commit_all(root)
    return root


@pytest.fixture(scope="session")
def store(tmp_path_factory, checkout):
    """The sandbox is on, so everything is fetched beforehand, by Debian's own Python."""
    with empty_store(tmp_path_factory.mktemp("nix"), checkout, sandbox=True) as store:
        store.run("nix", "run", ".#fetch", cwd=checkout, PATH=f"{store.tools}/bin:/usr/bin:/bin")
        yield store


@pytest.fixture
def bare_store(tmp_path_factory, checkout):
    with empty_store(tmp_path_factory.mktemp("nix"), checkout, sandbox=True) as store:
        yield store


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    with running_mirror(tmp_path_factory.mktemp("mirror")) as mirror:
        yield mirror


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
