"""tvm-ffi kernels. Unless a test says otherwise, there is no Torch."""

import json
import shutil

import pytest

from helpers import CUDA_PYTHON, CUDA_WHEELS, REPO, Kernel, error_code, error_line, kiln
from kernel_kiln.toolchain.torch import find_torch
from kernel_kiln.toolchain.tvm_ffi import find_tvm_ffi
from kernel_kiln.variant.names import outranks, shadows

SOURCE = REPO / "tests/support/kernels/tiny-ffi"
CPU = "tvm-ffi01-cpu-x86_64-linux"


def without(*modules, site):
    site.mkdir(exist_ok=True)
    hide = f"import sys\nsys.modules.update(dict.fromkeys({modules}))\n"
    (site / "sitecustomize.py").write_text(hide)
    return site


def new_kernel(folder):
    return Kernel.copy(SOURCE, folder / "ffi", PYTHONPATH=without("torch", site=folder / "site"))


def evaluate(kernel, expression, **options):
    code = (
        "import kernels, pathlib\n"
        "kernel = kernels.get_local_kernel(pathlib.Path('build'), backend='cpu')\n"
        f"print({expression})"
    )
    return kernel.run(kernel.python, "-c", code, **options).splitlines()[-1]


@pytest.fixture
def ffi(tmp_path):
    return new_kernel(tmp_path)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    kernel = new_kernel(tmp_path_factory.mktemp("built"))
    kernel.build("--backend=cpu")
    return kernel


@pytest.mark.compile
def test_it_is_a_plain_library_that_loads(built):
    assert (built.variant().name, built.library.name) == (CPU, f"{built.id}.so")
    exports = built.run("nm", "-D", "--defined-only", "-j", built.library).split()
    assert exports == ["__tvm_ffi_count", "__tvm_ffi_own_name"]
    assert evaluate(built, "*kernel.answer()") == f"3 {built.id}"


@pytest.mark.compile
def test_the_names_in_ops(built):
    calls = "o.torch_add_op_namespace_prefix('f'), o.jax_add_ffi_target_name_prefix('f')"
    calls += ", o.has_torch, o.has_jax, o.jax_register_ffi_target('f', print)"
    said = evaluate(built, f"*(lambda o: ({calls}))(kernel._ops)")
    assert said == f"{built.id}::f {built.id}.f False False None"
    refusal = evaluate(built, "kernel._ops.jax_ffi_call('f')", status=1)
    assert refusal.startswith("RuntimeError: calling f needs JAX")


@pytest.mark.compile
def test_jax_gets_prefixed_names(built, tmp_path):
    site = without("torch", site=tmp_path / "site")
    echo = "lambda *words, **options: (*words, options)"
    (site / "jax.py").write_text(f"class ffi: ffi_call = {echo}")
    (site / "jax_tvm_ffi.py").write_text(f"register_ffi_target = {echo}")
    calls = "kernel._ops.jax_register_ffi_target('f', 1, a=2), kernel._ops.jax_ffi_call('f', 3)"
    expected = f"('{built.id}.f', 1, {{'a': 2}}) ('{built.id}.f', 3, {{}})"
    assert evaluate(built, calls, PYTHONPATH=site) == expected


@pytest.mark.compile
def test_torch_does_not_affect_it(built):
    assert f"up to date: build/{CPU} ({built.id})" in built.build(PYTHONPATH=None)


@pytest.mark.compile
def test_kiln_test_passes_over_another_tvm_ffis_variant(built):
    built.write("tests/test_it.py", "def test(kernel, device): assert kernel.answer()[0] == 3")
    other = built.root / "build/tvm-ffi00-cpu-x86_64-linux"
    other.mkdir()
    try:
        output = kiln("test", built.root, KILN_BACKEND="cpu", **built.variables)
    finally:
        other.rmdir()
    assert f"is build/{CPU}" in output
    assert "1 passed" in output


@pytest.mark.compile
def test_the_version_and_headers_of_tvm_ffi_enter_the_id(ffi):
    copy = ffi.variables["PYTHONPATH"] / "tvm_ffi"
    real = find_tvm_ffi()
    shutil.copytree(real.root / "include", copy / "include")
    (copy / "lib").symlink_to(real.root / "lib")
    (copy / "__init__.py").write_text("raise RuntimeError('tvm-ffi was imported')")
    ids = set()
    for version, addition in (("0.2.0", ""), ("0.2.1", ""), ("0.2.1", "// More.\n")):
        (copy / "_version.py").write_text(f"__version__ = version = '{version}'")
        with (copy / "include/dlpack/dlpack.h").open("a") as header:
            header.write(addition)
        ffi.build("--backend=cpu")
        ids.add(ffi.id)
    assert (len(ids), ffi.variant().name) == (3, "tvm-ffi02-cpu-x86_64-linux")


@pytest.mark.compile
def test_a_zipped_release_loads_and_is_audited(ffi):
    ffi.edit("build.toml", "edition = 6", 'edition = 6\nbuild-layout = "zip"')
    ffi.build("--backend=cpu", "--release")
    assert (ffi.variant() / f"{ffi.id}.zip").is_file()
    assert evaluate(ffi, "*kernel.answer()") == f"3 {ffi.id}"
    assert "libtvm_ffi" not in kiln("check-abi", "-m", "manylinux_2_39", ffi.root)

    ffi.edit("tvm-ffi-ext/tiny_ffi/__init__.py", "ops.count", "ops.cuont")
    output = ffi.build("--backend=cpu", "--release", status=1)
    assert error_code(output) == "audit-failed"
    for fact in ("[dispatcher]", "ops.cuont", "count, own_name"):
        assert fact in output

    ffi.write("src/count.cpp", "")
    assert "[missing-definition] count: 0 of 1" in ffi.build("--backend=cpu", status=1)


@pytest.mark.compile
def test_cuda_goes_by_the_toolkit_alone(ffi):
    ffi.python = CUDA_PYTHON
    ffi.variables |= {"CUDA_HOME": CUDA_WHEELS, "TORCH_CUDA_ARCH_LIST": "9.0"}
    assert "warning" not in ffi.build()
    assert ffi.variant().name == "tvm-ffi01-cu130-x86_64-linux"
    assert ffi.loaded("*kernel.answer()", PYTHONPATH=None) == f"13000 {ffi.id}"
    report = json.loads(ffi.run(CUDA_PYTHON, "-m", "kernel_kiln", "doctor", "--json"))
    assert (report["torch"], report["toolkit_parts"]["nvcc"]) == (None, "13.0")
    assert report["tvm_ffi"]["version"].startswith("0.1.")


def test_without_tvm_ffi_the_fix_is_named(ffi, tmp_path):
    site = without("tvm_ffi", site=tmp_path / "bare")
    output = ffi.build(status=1, PYTHONPATH=site)
    assert error_code(output) == "tvm-ffi"
    assert "pip install apache-tvm-ffi" in error_line(output)
    assert "pip install apache-tvm-ffi" in kiln("doctor", ffi.root, status=1, PYTHONPATH=site)


def test_check_finds_a_missing_kernel_and_a_fixed_namespace(tmp_path):
    kernel = Kernel.copy(REPO / "kernels-example/softmax", tmp_path / "softmax")
    kernel.edit("csrc/softmax_cuda.cu", "softmax_cuda(", "softmax_gpu(")
    kernel.write("tvm-ffi-ext/softmax/op.py", "torch.library.custom_op('fixed::f')")
    output = kiln("check", kernel.root, status=None)
    assert "cpu: found nothing missing" in output
    assert "[missing-definition] softmax_cuda: 0 of 1" in output
    assert "[op-names]" in output
    assert "torch_add_op_namespace_prefix(...)" in output


def test_check_finds_an_exported_function_that_nothing_defines(ffi):
    binding = "void scale(int n);\nTVM_FFI_DLL_EXPORT_TYPED_FUNC(scale_op, scale);\n"
    ffi.write("tvm-ffi-ext/binding.cpp", binding)
    assert "error: [missing-definition] scale: 0 of 1" in kiln("check", ffi.root, status=1)
    ffi.write("src/count.cpp", "void scale(int n) {}")
    assert "found nothing missing" in kiln("check", "--strict", "--backend=cpu", ffi.root)


@pytest.mark.parametrize(
    ("other", "ours", "wins"),
    [
        ("torch213-cxx11-cpu", "tvm-ffi01-cpu", True),
        ("torch-stable-abi210-cpu", "tvm-ffi01-cpu", True),
        ("tvm-ffi01-cpu", "torch213-cxx11-cpu", False),
        ("tvm-ffi02-cpu", "tvm-ffi01-cpu", False),
        ("tvm-ffi01-cu132", "tvm-ffi01-cu130", True),
        ("tvm-ffi01-cu130", "tvm-ffi01-cu128", False),
    ],
)
def test_which_variant_shadows(other, ours, wins):
    other, ours = f"{other}-x86_64-linux", f"{ours}-x86_64-linux"
    assert shadows(other, ours) == wins
    assert outranks(other, ours, "cpu" if "cpu" in ours else "cuda", None) == wins


def test_which_variant_shadows_under_a_torch():
    assert outranks(CPU, "torch-cpu", "cpu", find_torch())
    assert not outranks(CPU, "torch213-cxx11-cpu-x86_64-linux", "cpu", find_torch())
    assert not outranks("torch211-cxx11-cpu-x86_64-linux", CPU, "cpu", find_torch())
