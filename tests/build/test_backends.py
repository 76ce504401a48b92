"""Sections that Kiln does not build."""

import json

import pytest

from helpers import REPO, Kernel, error_code, error_line, kiln
from kernel_kiln.project.built_backends import split_backends
from kernel_kiln.project.reader import read_project
from kernel_kiln.testing.devices import backend_to_test

OTHERS = """
[kernel.hip]
language = "cpp-rocm"
depends = ["torch"]
src = ["absent.hip"]

[kernel.sycl]
language = "cpp-xpu"
depends = ["torch", "sycl_tla"]
src = ["absent.cpp"]

[kernel.oxide]
language = "rust-cuda-oxide"
cargo-manifest = "Cargo.toml"
src = ["absent.rs"]
"""
NOT_BUILT = "not built by Kiln: cuda (kernel.oxide is Rust), rocm, xpu"


@pytest.fixture
def mixed(tmp_path):
    kernel = Kernel.copy(REPO / "tests/support/kernels/tiny-ffi", tmp_path / "mixed")
    kernel.edit("build.toml", '"cuda"]', '"cuda", "rocm", "xpu"]')
    kernel.edit("build.toml", "[kernel.cpu]", f"{OTHERS}\n[kernel.cpu]")
    return kernel


def torch_built_for(gpu, site):
    real = next(REPO.glob(".venv/lib/*/site-packages/torch"))
    (site / "torch").mkdir(parents=True)
    (site / "torch/__init__.py").touch()
    (site / "torch/version.py").write_text(f"__version__ = '2.13.0'\ncuda = None\n{gpu} = '7.2'\n")
    for name in ("include", "lib", "share"):
        (site / "torch" / name).symlink_to(real / name)
    return site


def test_a_rust_section_rules_out_its_whole_backend(mixed):
    built, not_built = split_backends(read_project(mixed.root))
    assert (built, list(not_built)) == (("cpu",), ["cuda", "rocm", "xpu"])


def test_a_noarch_kernel_is_built_for_every_backend(noarch):
    noarch.edit("build.toml", '"cuda"]', '"cuda", "rocm"]')
    assert split_backends(read_project(noarch.root)) == (("cpu", "cuda", "rocm"), {})


def test_check_and_doctor_name_them_and_pass(mixed):
    assert kiln("check", mixed.root).splitlines() == [NOT_BUILT, "cpu: found nothing missing"]
    assert NOT_BUILT in kiln("doctor", mixed.root)


@pytest.mark.parametrize("native", ["cuda", "rocm"])
def test_the_backend_under_test_is_one_that_is_built(mixed, monkeypatch, native):
    monkeypatch.delenv("KILN_BACKEND", raising=False)
    monkeypatch.setattr("kernel_kiln.testing.devices.native_backend", lambda: native)
    assert backend_to_test(read_project(mixed.root)) == "cpu"


def test_asking_for_one_is_refused(mixed):
    output = mixed.build("--backend=cuda", status=1)
    assert error_code(output) == "unsupported-backend"
    assert "kernel.oxide" in error_line(output)
    assert error_line(output).endswith("choose cpu")


def test_a_kernel_with_nothing_to_build_gets_one_error(mixed):
    mixed.edit("build.toml", '["cpu", ', "[")
    output = mixed.build(status=1)
    assert error_code(output) == "unsupported-backend"
    assert all(name in error_line(output) for name in ("kernel.oxide", "rocm", "xpu"))
    assert not (mixed.root / "build").exists()
    (finding,) = json.loads(kiln("doctor", "--json", mixed.root, status=1))["findings"]
    assert (finding["check"], finding["code"]) == ("project", "unsupported-backend")
    assert finding["cause"] in error_line(output)


@pytest.mark.parametrize(("key", "gpu"), [("hip", "ROCm"), ("xpu", "XPU")])
def test_another_gpus_torch_makes_no_cuda_variant(tiny, tmp_path, key, gpu):
    tiny.edit("build.toml", '["cpu", "cuda"]', '["cuda", "rocm", "xpu"]')
    output = tiny.build(status=1, PYTHONPATH=torch_built_for(key, tmp_path / "site"))
    assert error_code(output) == "cpu-torch"
    assert gpu in error_line(output)
    # pip's CUDA Torch would replace the one that this GPU needs.
    assert "pip install" not in error_line(output)
    assert not (tiny.root / "build").exists()


@pytest.mark.compile
def test_they_block_nothing_and_are_named_once(mixed):
    assert mixed.build().count(f"kiln: {NOT_BUILT}\n") == 1
    assert mixed.metadata()["backend"]["type"] == "cpu"
    assert "kiln:" not in mixed.build()


@pytest.mark.compile
def test_a_rocm_torch_gets_the_cpu_variant(tiny, tmp_path):
    tiny.edit("build.toml", '"cuda"]', '"cuda", "rocm"]')
    output = tiny.build(PYTHONPATH=torch_built_for("hip", tmp_path / "site"))
    assert "ROCm" in output
    assert 'get_kernel(..., backend="cpu")' in output
    assert tiny.variant().name.startswith("torch213-cxx11-cpu-")


@pytest.mark.compile
def test_the_stable_abi_shim_matters_only_if_it_is_included(tiny):
    tiny.edit("build.toml", '["torch"]', '["torch", "torch-stable-abi-shim"]')
    assert "built build/" in tiny.build()
    tiny.write("src/answer.cpp", "#include <shim/tensor.h>")
    output = tiny.build(status=1)
    assert error_code(output) == "compile-failed"
    (hint,) = [line for line in output.splitlines() if line.startswith("kiln: hint: ")]
    assert "shim/tensor.h" in hint
    assert "torch-stable-abi-shim" in hint
