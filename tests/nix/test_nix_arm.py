"""Variants for aarch64: cross-built, and loaded under QEMU."""

import json
import shutil

import pytest

from helpers import LITTER, REPO, Kernel, kiln
from kernel_kiln.binary.elf import read_library
from kernel_kiln.pins.lockfile import read_lock
from nix_store import KILN, empty_store, new_project, nix_error_code, whole_checkout, with_flake

pytestmark = pytest.mark.nix

FOR_ARM = 'crossSystems = [ "aarch64-linux" ];'
SMALL = "torch210-cxx11-cpu-aarch64-linux"
ONLY_SMALL = f'{FOR_ARM} torchVersions = builtins.filter (entry: entry.torchVersion == "2.10");'


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return whole_checkout(tmp_path_factory.mktemp("checkout"))


def test_one_line_gives_each_variant_of_the_bundle_a_twin(bare_store, whole, tiny):
    (tiny.root / "tests").mkdir(exist_ok=True)
    tiny.write("tests/test_it.py", "")
    with_flake(tiny, whole, FOR_ARM)
    names = bare_store.evaluate(".#bundleVariants", tiny.root)
    native = [name for name in names if "x86_64" in name]
    twins = [name.replace("x86_64", "aarch64") for name in native if "cu126" not in name]
    assert (names, len(twins)) == (native + twins, 6)
    checks = bare_store.evaluate(
        ".#checks.x86_64-linux", tiny.root, "--apply", "builtins.attrNames"
    )
    assert checks == ["build", "tests", "tests-aarch64-linux"]

    variant = "torch216-cxx11-cu130-aarch64-linux"
    layers = bare_store.evaluate(f".#redistributable.{variant}.manifest", tiny.root)
    files = [source["pin"]["file"] for layer in layers for source in layer["sources"]]
    of_torch = [file for file in files if file.startswith(("torch-", "nvidia_"))]
    assert len(of_torch) > 10
    assert all("aarch64" in file for file in of_torch)


def test_a_noarch_kernel_gains_no_variant(bare_store, whole, noarch):
    with_flake(noarch, whole, FOR_ARM)
    assert bare_store.evaluate(".#bundleVariants", noarch.root) == ["torch-cpu", "torch-cuda"]


@pytest.mark.parametrize("value", ['[ "arm64" ]', '"aarch64-linux"'])
def test_another_value_is_refused(bare_store, whole, tiny, value):
    with_flake(tiny, whole, f"crossSystems = {value};")
    output = bare_store.run("nix", "build", cwd=tiny.root, status=1)
    assert nix_error_code(output) == "flake-setting"


def test_a_compiled_package_must_be_pinned_for_it_too(bare_store, whole, tiny):
    kiln("lock", tiny.root, "--python=ujson")
    with_flake(tiny, whole, f"{FOR_ARM} pythonCheckInputs = ps: [ ps.ujson ps.einops ];")
    shell = f".#devShells.x86_64-linux.testShells.{SMALL}.manifest"
    output = bare_store.run("nix", "eval", "--json", shell, cwd=tiny.root, status=1)
    assert "`kiln lock --python ujson --system aarch64-linux`" in output

    kiln("lock", tiny.root, "--python=ujson", "--system=aarch64-linux")
    (pin,) = read_lock(tiny.root / "kiln.lock")["layers"]["aarch64-python-ujson"]
    assert "aarch64" in pin["file"]
    assert pin["file"] in json.dumps(bare_store.evaluate(shell, tiny.root))


@pytest.fixture(scope="module")
def arm_store(tmp_path_factory, whole):
    with empty_store(tmp_path_factory.mktemp("nix"), whole, sandbox=True) as store:
        yield store


@pytest.mark.extended
def test_a_new_project_builds_and_passes_its_tests_under_emulation(arm_store, whole, tmp_path):
    kernel = with_flake(new_project(tmp_path, whole, "cpu"), whole, ONLY_SMALL)
    kernel.variables = arm_store.variables
    kernel.run(*KILN, "build", "--variant", SMALL)
    (library,) = (kernel.root / "result" / SMALL).glob("*.so")
    assert read_library(library).machine == "aarch64"
    kernel.run("nix", "run", ".#fetch", "--", "--variant", SMALL)
    kernel.run("nix", "build", ".#checks.x86_64-linux.tests-aarch64-linux")
    assert 'failures="0"' in (kernel.root / "result/my-op.xml").read_text()

    kernel.edit("csrc/relu_cpu.cpp", "input[i] < 0.0f", "input[i] < char(-1)")
    kernel.run("nix", "build", ".#checks.x86_64-linux.tests-aarch64-linux", status=1)


@pytest.mark.extended
def test_new_parts_of_the_cxx_runtime_run_there(arm_store, whole, tmp_path):
    root = shutil.copytree(REPO / "tests/support/kernels/portable", tmp_path / "k", ignore=LITTER)
    kernel = with_flake(Kernel(root), whole, ONLY_SMALL)
    kernel.variables = arm_store.variables
    kernel.run(*KILN, "build", "--variant", SMALL)
    code = f"""if True:
        import kernels, os, pytest
        kernel = kernels.get_kernel("portable", version=1)
        with pytest.raises(RuntimeError, match="thrown"):
            kernel.ops.fail()
        print(os.uname().machine, kernel.ops.use_the_runtime({str(tmp_path)!r}))
    """
    output = kernel.run("nix", "develop", f".#testShells.{SMALL}", "-c", "python", "-c", code)
    assert output.splitlines()[-1] == "aarch64 a#b 0.30000000000000004 1.50 5 1 crossed 3"
