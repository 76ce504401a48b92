"""Which variants the flake makes of the whole matrix. These tests only evaluate."""

import json
import shutil
import sys

import pytest

from helpers import REPO
from nix_sources import source_builds
from nix_store import CPU_ROW, gpu_downloads, nix_error_code, whole_checkout, with_flake

pytestmark = pytest.mark.nix

CPU = ["216-cpu", "215-cpu", "214-cpu"]
CUDA_130, CUDA_132 = ["216-cu130", "215-cu130", "214-cu130"], ["216-cu132", "215-cu132"]
CUDA_126 = ["216-cu126", "215-cu126", "214-cu126"]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    return whole_checkout(tmp_path_factory.mktemp("checkout"))


@pytest.fixture
def names(bare_store, tiny):
    def names(attribute, *options):
        found = bare_store.evaluate(f".#{attribute}", tiny.root, *options)
        shorten = ("torch-", "torch", "-cxx11", "-x86_64-linux")
        for part in shorten:
            found = [name.replace(part, "") for name in found]
        return found

    return names


@pytest.mark.parametrize(
    ("old", "new", "bundled", "others"),
    [
        (
            "# Includes",
            "\ufeff# Includes",
            CPU + CUDA_130 + CUDA_126,
            [*CUDA_132, "213-cpu", "211-cu130", "210-cu128"],
        ),
        (
            "[torch]",
            '[torch]\nminver = "2.16"',
            ["216-cpu", "216-cu130", "216-cu126"],
            ["216-cu132"],
        ),
        ("[torch]", '[torch]\nmaxver = "2.11"', ["211-cu130"], ["210-cu128"]),
        (
            "[torch]",
            '[general.cuda]\nmaxver = "12.9"\n[torch]',
            CPU + CUDA_126,
            ["213-cpu", "210-cu128"],
        ),
        (
            "cuda-flags",
            'cuda-capabilities = ["10.0a", "12.0"]\ncuda-flags',
            CPU + CUDA_130,
            [*CUDA_132, "213-cpu", "211-cu130", "210-cu128"],
        ),
        ("cuda-flags", 'cuda-minver = "13.1"\ncuda-flags', CPU + CUDA_132, ["213-cpu"]),
        (
            "[torch]",
            '[kernel.new]\nlanguage = "cpp-cuda"\ncuda-minver = "13.2"\nsrc = []\ndepends = []\n'
            '[torch]\nminver = "2.16"',
            ["216-cpu", "216-cu130", "216-cu132", "216-cu126"],
            [],
        ),
        (
            "[torch]",
            '[torch]\nstable-abi = "2.10"',
            ["stable-abi210-cpu", "stable-abi210-cu130", "stable-abi210-cu126"],
            ["stable-abi210-cu128"],
        ),
        (
            "[torch]",
            '[kernel.new]\nlanguage = "cpp-cuda"\ncuda-minver = "13.2"\nsrc = []\ndepends = []\n'
            '[torch]\nstable-abi = { cuda = "2.12" }',
            [*CPU, "stable-abi212-cu130", "stable-abi212-cu132", "stable-abi212-cu126"],
            ["213-cpu"],
        ),
    ],
)
def test_build_toml_selects_toolchains(names, whole, tiny, old, new, bundled, others):
    tiny.edit("build.toml", old, new)
    with_flake(tiny, whole)
    assert names("bundleVariants") == bundled
    assert sorted(names("variants")) == sorted(bundled + others)


@pytest.mark.parametrize(
    ("table", "plain", "other"),
    [
        ("[torch]\nminver = {0}\nmaxver = {0}", "2.11", "2.11.1"),
        ("[torch]\nstable-abi = {0}", "2.10", " +02.10.0\\n"),
        ("[general.cuda]\nminver = {0}\nmaxver = {0}\n[torch]", "13.0", "13"),
        (
            '[kernel.new]\nlanguage = "cpp-cuda"\ncuda-minver = {0}\nsrc = []\ndepends = []\n'
            '[torch]\nstable-abi = {{ cuda = "2.12.0" }}',
            "13.2",
            "13.2.0",
        ),
    ],
)
def test_each_spelling_of_a_version_selects_the_same_entries(
    names, whole, tiny, table, plain, other
):
    tiny.edit("build.toml", "[torch]", table.format(f'"{plain}"'))
    with_flake(tiny, whole)
    expected = names("variants")
    assert any("-cu" in name for name in expected)
    path = tiny.root / "build.toml"
    path.write_text(path.read_text().replace(f'"{plain}"', f'"{other}"'))
    assert names("variants") == expected


def test_a_stable_variant_has_the_newest_torch_and_the_oldest_toolkit(bare_store, whole, tiny):
    tiny.edit("build.toml", "[torch]", '[torch]\nstable-abi = "2.10"')
    with_flake(tiny, whole)
    variant = ".#redistributable.torch-stable-abi210-cu130-x86_64-linux"
    layers = {
        each["path"].partition("-kiln-")[2]
        for each in bare_store.evaluate(f"{variant}.manifest", tiny.root)
    }
    assert {name for name in layers if name.startswith(("torch", "cuda"))} == {
        "torch216-cu132",
        "cuda130",
    }


def test_nothing_for_the_cpu_downloads_nvidias_wheels(bare_store, whole, tiny):
    assert gpu_downloads(bare_store, f".#testShells.{CPU_ROW}", whole) == []
    tiny.edit("build.toml", '["cpu", "cuda"]', '["cpu"]')
    with_flake(tiny, whole)
    assert gpu_downloads(bare_store, ".#default", tiny.root) == [
        "torch-2.14.1",
        "torch-2.15.0",
        "torch-2.16.0",
    ]
    assert gpu_downloads(bare_store, ".#testShells", tiny.root) == ["torch-2.16.0"]


def test_torch_versions_takes_and_gives_kernel_builders_entries(names, whole, tiny):
    choose = """all: map (entry: entry // {
        systems = builtins.filter (_: entry ? cpu || entry.cudaVersion == "12.8") entry.systems;
        bundleBuild = entry.torchVersion != "2.15";
    }) all ++ [ { torchVersion = "2.12"; xpuVersion = "2025.3"; systems = [ "x86_64-linux" ]; } ]"""
    with_flake(tiny, whole, f"torchVersions = {choose};")
    assert names("bundleVariants") == ["216-cpu", "214-cpu", "213-cpu", "210-cu128"]
    assert names("archVariants") == [*CPU, "213-cpu", "210-cu128"]


@pytest.mark.parametrize(
    ("argument", "fix"),
    [
        ("pythonCheckInputs = ps: with ps; [ einops numpy scipy ];", "kiln lock --python scipy"),
        ("pythonNativeCheckInputs = p: [ p.pytest-timeout ];", "kiln lock --python pytest-timeout"),
        (
            'torchVersions = _: [ { torchVersion = "2.9"; cudaVersion = "12.6"; } ];',
            "kiln lock --torch 2.9 --index cu126",
        ),
    ],
)
def test_what_is_not_pinned_is_named_with_its_fix(bare_store, whole, tiny, argument, fix):
    with_flake(tiny, whole, argument)
    output = bare_store.run("nix", "develop", ".#test", cwd=tiny.root, status=1)
    assert nix_error_code(output) == "not-pinned"
    assert f"`{fix}`" in output
    manifests = bare_store.evaluate(".#manifests", tiny.root)
    assert manifests["kiln"] and not manifests["default"]


def test_the_outputs_of_kernel_builder_are_there(bare_store, whole, tiny):
    with_flake(tiny, whole, "pythonCheckInputs = ps: with ps; [ transformers torch tvm-ffi ];")
    assert "error" not in bare_store.run("nix", "flake", "check", "--no-build", cwd=tiny.root)

    def holds(attribute):
        spec = bare_store.evaluate(f".#{attribute}.spec", tiny.root)
        (part,) = json.loads(spec)["parts"]
        return [name.replace("-cxx11", "").split("-x86")[0] for name in part["variants"]]

    assert holds("bundle") == sorted(f"torch{name}" for name in CPU + CUDA_130 + CUDA_126)
    assert holds("backendBundle.cuda") == sorted(f"torch{name}" for name in CUDA_130 + CUDA_126)
    assert holds("ci") == ["torch216-cpu", "torch216-cu130"]
    assert holds("redistributable.torch216-cxx11-cu132-x86_64-linux") == ["torch216-cu132"]
    assert holds("backendCi.cpu") == ["torch216-cpu"]
    assert holds("redistributable.torch210-cxx11-cu128-x86_64-linux") == ["torch210-cu128"]
    for program in ("ci-test", "ciTests.torch213-cxx11-cpu-x86_64-linux", "build-and-upload"):
        assert bare_store.evaluate(f".#{program}.type", tiny.root) == "derivation"


def test_it_shows_who_is_served(bare_store, whole, tiny):
    with_flake(tiny, whole)
    command = '"$0" -m kernel_kiln list-variants --served --json 2> ../log'
    options = {"cwd": tiny.root, "PYTHONPATH": whole / "builder"}
    answer = json.loads(bare_store.run("sh", "-c", command, sys.executable, **options))
    served = {(r["system"], r["torch"], r["flavour"]): r["variant"] for r in answer["served"]}
    assert served["x86_64-linux", "2.15", "cu132"] == "torch215-cxx11-cu130-x86_64-linux"
    assert served["x86_64-linux", "2.14", "cu126"] == "torch214-cxx11-cu126-x86_64-linux"
    assert all(served[key] for key in served if key[0] == "x86_64-linux")
    assert not any(served[key] for key in served if key[0] == "aarch64-linux")


def test_a_lock_of_format_1_is_for_x86(bare_store, whole, tiny, names):
    shutil.copy(REPO / "tests/support/released/data/kiln.lock", tiny.root)
    with_flake(tiny, whole, 'crossSystems = [ "aarch64-linux" ];')
    assert [name for name in names("bundleVariants") if "299" in name] == ["299-cpu"]


def test_a_lock_of_a_later_format_is_refused(bare_store, whole, tiny):
    tiny.write("kiln.lock", '{"format": 3}')
    with_flake(tiny, whole)
    assert nix_error_code(bare_store.run("nix", "build", cwd=tiny.root, status=1)) == "bad-lock"


def test_the_bundle_passes_device_code_on_between_variants_of_one_toolkit(bare_store, whole, tiny):
    chosen = 'builtins.elem entry.torchVersion [ "2.16" "2.14" ]'
    with_flake(tiny, whole, f"torchVersions = map (entry: entry // {{ bundleBuild = {chosen}; }});")
    first, second = (f"torch{torch}-cxx11-cu130-x86_64-linux" for torch in (216, 214))
    bundle = source_builds(bare_store, tiny.root)
    taken = {key: build.spec["earlierDeviceCode"] for key, build in bundle.items()}
    for toolkit in ("cu130", "cu126"):
        giver, taker = (name.replace("cu130", toolkit) for name in (first, second))
        assert taken.pop((taker, "src/answer.cu")) == bundle[giver, "src/answer.cu"].device_code
    assert set(taken.values()) == {None}

    alone = source_builds(bare_store, tiny.root, f"redistributable.{first}")
    assert alone.items() < bundle.items()
    alone = source_builds(bare_store, tiny.root, f"redistributable.{second}")
    assert {variant for variant, _ in alone} == {second}
    assert alone[second, "torch-ext/report.cpp"] == bundle[second, "torch-ext/report.cpp"]
