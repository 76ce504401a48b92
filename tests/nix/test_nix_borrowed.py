"""Toolchains that borrow the Torch of another major version of CUDA."""

import json

import pytest

from helpers import REPO, Kernel, error_code, kiln, warning_codes
from kernel_kiln.binary.symbols import SharedLibrary
from kernel_kiln.pins.lockfile import read_lock
from nix_store import CUDA_ROW, KILN, gpu_downloads, whole_checkout, with_flake

pytestmark = pytest.mark.nix

PROBE = REPO / "tests/support/kernels/device-probe"


def test_the_default_takes_no_library_of_cuda_13_for_cuda_12(bare_store, tiny, tmp_path_factory):
    with_flake(tiny, whole_checkout(tmp_path_factory.mktemp("checkout")))
    variant = ".#redistributable.torch216-cxx11-cu126-x86_64-linux"
    downloads = gpu_downloads(bare_store, variant, tiny.root)
    wheels = [name for name in downloads if name.startswith("nvidia")]
    assert len(wheels) > 5
    assert all("-cu12-" in name for name in wheels)
    assert "torch-2.16.0" in downloads
    shell = bare_store.evaluate(".#devShells.x86_64-linux.default.name", tiny.root)
    assert shell == "kiln-shell-torch216-cxx11-cu132-x86_64-linux"


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (["--torch=2.16", "--cuda=13.0"], "cannot-resolve"),
        (["--torch=2.13", "--cuda=12.6"], "cannot-resolve"),
        (["--cuda=cu126"], "usage"),
        (["--cuda=12.6", "--index=cu126"], "usage"),
        (["--cuda=12.6", "--system=aarch64-linux"], "usage"),
    ],
)
def test_without_a_torch_to_borrow_nothing_is_pinned(tiny, options, code):
    assert error_code(kiln("lock", tiny.root, *options, status=1)) == code
    assert not (tiny.root / "kiln.lock").exists()


def test_a_lock_has_all_the_layers_that_it_borrows(tiny):
    kiln("lock", tiny.root, "--torch=2.11", "--cuda=12.6")
    lock = read_lock(tiny.root / "kiln.lock")
    assert set(lock["layers"]) == {"torch211-cu130", "gcc12", "cuda126", "cuda126-libraries"}
    del lock["layers"]["cuda126-libraries"]
    tiny.write("kiln.lock", json.dumps(lock))
    assert error_code(kiln("lock", tiny.root, status=1)) == "bad-lock"


@pytest.mark.extended
def test_a_variant_has_only_the_toolkits_headers_and_libraries(store, checkout, tmp_path):
    kernel = with_flake(Kernel.copy(PROBE, tmp_path / "probe"), checkout)
    kernel.variables = store.variables
    variant = CUDA_ROW.replace("cu130", "cu126")
    kernel.run(*KILN, "lock", "--torch=2.11", "--cuda=12.6")
    kernel.run(*KILN, "build", "--variant", variant)
    (library,) = (kernel.root / "result" / variant).glob("*.so")
    assert [n for n in SharedLibrary(library).needed() if "libcu" in n] == ["libcudart.so.12"]

    kernel.run(*KILN, "fetch", "--variant", variant)
    checks = ("pytest", "tests/probe_checks.py", "-k", "headers")
    output = kernel.run("nix", "develop", f".#testShells.{variant}", "-c", *checks)
    assert "1 passed" in output
    assert "shell" in warning_codes(output)

    kernel.edit("csrc/probe.cu", "std::vector<int64_t> majors", "#include <cudnn.h>\nint majors")
    output = kernel.run(*KILN, "build", "-L", "--variant", variant, status=1)
    assert "`kiln lock --index cu126`" in output
