"""Planning, with made-up toolchains: nothing is compiled."""

from pathlib import Path

import pytest

from kernel_kiln.backends.cuda.architectures import parse_arch_list, show
from kernel_kiln.backends.cuda.compiler import CudaCompiler
from kernel_kiln.backends.cuda.toolkit import CudaToolkit
from kernel_kiln.backends.discover import Toolchain, backend_named
from kernel_kiln.plan.ops_name import TORCH_MACRO, WRAPPERS, name_flag, needs_real_name
from kernel_kiln.plan.planner import make_plan
from kernel_kiln.project.reader import read_project
from kernel_kiln.settings import read_settings
from kernel_kiln.toolchain.host import HostCompiler
from kernel_kiln.toolchain.torch import Torch
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.util.versions import Version
from kernel_kiln.variant.names import arch_name, outranks

CODES = {
    "12.6": "70 72 75 80 86 87 89 90 90a",
    "13.0": "75 80 86 87 89 90 90a 100 100a 100f 103 103a 110 120 120a 120f 121 121a",
}


def toolchain(cuda="13.0", torch="2.11.0", gpus="", torchs_cuda=None, **variables):
    host = HostCompiler(Path("/g++"), True, (), "gcc")
    version = Version.leading(cuda) if cuda else None
    installed = Torch(Path("/torch"), torch, "", torchs_cuda or version, True, (), ())
    device = None
    if cuda:
        codes = frozenset(CODES.get(cuda, "").split())
        toolkit = CudaToolkit(Path("/nvcc"), host, version, codes, (), Path("/cudart"), "nvcc")
        device = CudaCompiler(toolkit, parse_arch_list(gpus), read_settings(variables))
    backend = backend_named("cuda" if cuda else "cpu")
    return Toolchain(backend, device, host, installed, Path("/py"), None, Path("/cmake"))


def plan(kernel, cuda="13.0", torch="2.11.0", gpus="", **variables):
    tools = toolchain(cuda, torch, gpus, **variables)
    return make_plan(read_project(kernel.root), tools, read_settings(variables))


def assert_refused(kernel, code, facts, **variables):
    with pytest.raises(KilnError) as raised:
        plan(kernel, **variables)
    assert raised.value.diagnostic.code == code
    for fact in facts:
        assert fact in str(raised.value)


def test_one_source_is_planned_the_same_without_the_others(tiny):
    tiny.edit("build.toml", '"src/answer.cpp"', '"src/answer.cpp", "src/more.cpp", "other/*"')
    others = ["src/more.cpp", "other/last.cpp"]
    for name in others:
        tiny.write(name, "")
    whole = plan(tiny, cuda=None)
    for name in others:
        (tiny.root / name).unlink()
    arguments = (read_project(tiny.root), toolchain(cuda=None), read_settings({}))
    alone = make_plan(*arguments, "src/answer.cpp")
    assert alone.units == tuple(unit for unit in whole.units if unit.source == "src/answer.cpp")
    assert alone.unreported_inputs == whole.unreported_inputs
    assert_refused(tiny, "missing-source", ["src/more.cpp", "other/*"], cuda=None)


def declare(kernel, capabilities):
    kernel.edit(
        "build.toml", "cuda-flags", f"cuda-capabilities = {capabilities.split()}\ncuda-flags"
    )


@pytest.mark.parametrize(
    ("declared", "target", "built"),
    [
        ("", "9.0", "9.0"),
        ("", "9.0a;8.6+PTX", "8.6+PTX 9.0a"),
        ("", "Hopper", "9.0+PTX"),
        ("8.0 9.0 10.0 12.0", "9.0", "9.0"),
        ("8.0 9.0 10.0 12.0", "8.9 12.1", "8.0 12.0"),
        ("8.0 8.6", "8.9", "8.6"),
        ("9.0 9.0a", "9.0", "9.0a"),
        ("9.0a 10.0f", "10.3", "10.0f"),
        ("10.0a 10.0f", "10.0", "10.0a"),
        ("10.0a 10.0f", "10.0f", "10.0f"),
        ("8.0+PTX", "9.0", "8.0+PTX"),
        ("8.0+PTX 9.0", "9.0+PTX", "9.0+PTX"),
        ("12.0a 10.0a", "9.0", "10.0a"),
        ("7.0 10.0a", "10.3", "10.0a"),
    ],
)
def test_a_development_build_narrows_each_section(tiny, declared, target, built):
    declare(tiny, declared)
    assert show(plan(tiny, TORCH_CUDA_ARCH_LIST=target).archs) == built


@pytest.mark.parametrize(
    ("declared", "cuda", "built", "note"),
    [
        ("", "13.0", "7.5 8.0 8.6 8.7 8.9 9.0 10.0 11.0 12.0 12.1+PTX", None),
        ("", "12.6", "7.0 7.2 7.5 8.0 8.6 8.7 8.9 9.0+PTX", None),
        ("8.0 9.0 10.0 12.0", "12.6", "8.0 9.0", "cannot compile for 10.0 12.0"),
        ("7.0 8.0+PTX", "13.0", "8.0+PTX", "cannot compile for 7.0"),
        ("8.0 10.3 11.8", "13.0", "8.0 10.3", "cannot compile for 11.8"),
        ("9.0 9.0a", "13.0", "9.0a", "replaces it"),
        ("9.0a 9.0+PTX", "13.0", "9.0+PTX 9.0a", None),
        ("10.0 10.0a", "13.0", "10.0 10.0a", None),
    ],
)
def test_a_release_names_each_architecture_that_it_drops(tiny, declared, cuda, built, note):
    declare(tiny, declared)
    made = plan(tiny, cuda, gpus="9.0", KILN_RELEASE="1", TORCH_CUDA_ARCH_LIST="8.0")
    assert show(made.archs) == built
    assert [note in said for said in made.notes] == ([True] if note else [])


def test_the_list_wins_over_the_local_gpu(tiny):
    assert show(plan(tiny, gpus="8.6").archs) == "8.6"
    assert show(plan(tiny, gpus="8.6", TORCH_CUDA_ARCH_LIST="9.0").archs) == "9.0"


@pytest.mark.parametrize(
    ("text", "code", "facts"),
    [
        ("Hopper+Tegra", "bad-setting", ["'Hopper+Tegra'"]),
        ("native 9.0", "bad-setting", ["'native'", "alone"]),
        ("Maxwell", "gpu-architecture", ["5.0 5.2+PTX", "nvcc 13.0"]),
    ],
)
def test_a_list_that_cannot_be_built_is_refused(tiny, text, code, facts):
    assert_refused(tiny, code, ["TORCH_CUDA_ARCH_LIST", *facts], TORCH_CUDA_ARCH_LIST=text)


@pytest.mark.parametrize(
    ("declared", "gpus", "built"),
    [
        ("", "8.6 9.0", "8.6 9.0+PTX"),
        ("", "", "8.0+PTX"),
        ("8.0 9.0", "8.6", "8.0+PTX"),
    ],
)
def test_native_is_the_local_gpus_with_ptx_for_the_newest(tiny, declared, gpus, built):
    declare(tiny, declared)
    assert show(plan(tiny, gpus=gpus, TORCH_CUDA_ARCH_LIST="native").archs) == built


def test_a_gpu_newer_than_nvcc_gets_ptx(tiny):
    assert show(plan(tiny, "12.6", gpus="12.0").archs) == "9.0+PTX"


def test_without_a_gpu_the_default_is_stated(tiny):
    assert plan(tiny).notes[0].startswith("no GPU found; building 8.0+PTX")


def test_no_match_is_stated(tiny):
    declare(tiny, "10.0a")
    (note,) = plan(tiny, gpus="9.0").notes
    assert note.endswith("nothing that runs on 9.0; building 10.0a so that it links")


def test_an_empty_set_shows_both_lists(tiny):
    both = [" 7.0", "7.5 8.0 8.6 8.7 8.9 9.0 9.0a 10.0 10.0a"]
    variable = "TORCH_CUDA_ARCH_LIST"
    assert_refused(tiny, "gpu-architecture", [variable, *both], **{variable: "7.0"})
    declare(tiny, "7.0")
    assert_refused(tiny, "gpu-architecture", ["kernel.cuda", *both])


def test_a_file_in_two_sections_is_compiled_once_with_both(tiny):
    declare(tiny, "8.0")
    with (tiny.root / "build.toml").open("a") as toml:
        toml.write(
            '[kernel.more]\nlanguage = "cpp-cuda"\ndepends = []\nsrc = ["src/answer.cu"]\n'
            'cuda-capabilities = ["9.0a"]\ncuda-flags = ["-std=c++20"]\n'
        )
    (flags,) = [unit.flags for unit in plan(tiny).units if unit.is_device_code]
    assert [flag for flag in flags if flag.startswith(("-gencode", "-std"))] == [
        "-gencode=arch=compute_80,code=sm_80",
        "-gencode=arch=compute_90a,code=sm_90a",
        "-std=c++20",
    ]


def test_flags_stay_with_their_section_and_language(tiny):
    tiny.edit("build.toml", "cuda-flags = []", 'cuda-flags = ["-DDEVICE"]\ncxx-flags = ["-DHOST"]')
    binding, kernel = plan(tiny).units
    assert {"-DDEVICE", f"-I{tiny.root}/include", "-DCUDA_KERNEL"} <= set(kernel.flags)
    assert "-DHOST" not in kernel.flags
    assert not {"-DDEVICE", "-DHOST", f"-I{tiny.root}/include"} & set(binding.flags)


@pytest.mark.parametrize(("torch", "standard"), [("2.11.0", "17"), ("2.12.1", "20")])
def test_the_standard_follows_torch(tiny, torch, standard):
    binding, kernel = plan(tiny, torch=torch).units
    assert f"-std=gnu++{standard}" in binding.flags
    assert f"-std=c++{standard}" in kernel.flags


def test_jobs_are_divided_only_where_nvcc_runs(tiny):
    assert plan(tiny, MAX_JOBS="9", NVCC_THREADS="4").jobs == 2
    assert plan(tiny, MAX_JOBS="2", NVCC_THREADS="4").jobs == 1
    assert plan(tiny, None, MAX_JOBS="9", NVCC_THREADS="4").jobs == 9


def test_stable_abi(tiny):
    tiny.edit("build.toml", "[torch]", '[torch]\nstable-abi = { cuda = "2.10" }')
    project = read_project(tiny.root)
    assert all("-DTORCH_TARGET_VERSION=0x20a000000000000" in u.flags for u in plan(tiny).units)
    assert arch_name(project, toolchain()) == "torch-stable-abi210-cu130-x86_64-linux"
    assert arch_name(project, toolchain(None)) == "torch211-cxx11-cpu-x86_64-linux"


def test_a_newer_toolkit_gets_a_name_that_torch_loads(tiny):
    newer = toolchain("13.2", torchs_cuda=Version(13, 0))
    assert arch_name(read_project(tiny.root), newer) == "torch211-cxx11-cu130-x86_64-linux"


def test_maxver_admits_patch_releases(tiny):
    tiny.edit("build.toml", "[torch]", '[torch]\nmaxver = "2.9"')
    assert plan(tiny, torch="2.9.1").units


@pytest.mark.parametrize(
    ("old", "new", "code", "facts"),
    [
        ("[torch]", '[torch]\nminver = "2.12"', "version-bounds", ["2.12 or later", "2.11.0"]),
        ("[torch]", '[torch]\nstable-abi = "2.12"', "version-bounds", ["stable-abi", "2.12"]),
        ("[torch]", '[general.cuda]\nmaxver = "12.9"\n[torch]', "version-bounds", ["CUDA 12.9"]),
        ("cuda-flags = []", 'cuda-minver = "13.2"', "version-bounds", ["kernel.cuda", "13.2"]),
        ("src/answer.cu", "src/gone.cu", "missing-source", ["'src/gone.cu'"]),
        ("src/answer.cu", "/answer.cu", "config", ["'/answer.cu'", "relative"]),
    ],
)
def test_what_cannot_be_built_is_refused_before_compiling(tiny, old, new, code, facts):
    tiny.edit("build.toml", old, new)
    assert_refused(tiny, code, facts)


@pytest.mark.parametrize(
    ("other", "wins"),
    [
        ("torch-stable-abi210-cu130", True),
        ("torch211-cu130", True),
        ("torch-stable-abi212-cu130", False),
        ("torch213-cxx11-cu130", False),
        ("torch211-cxx11-cu132", False),
        ("torch-stable-abi210-cu126", False),
        ("torch-stable-abi210-cpu", False),
    ],
)
def test_which_other_variants_the_loader_would_prefer(other, wins):
    ours = "torch211-cxx11-cu130-x86_64-linux"
    assert outranks(f"{other}-x86_64-linux", ours, "cuda", toolchain().torch) == wins


@pytest.mark.parametrize(
    ("text", "needed"),
    [
        ("TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {}", False),
        ("STABLE_TORCH_LIBRARY_IMPL_EXPAND(\n  TORCH_EXTENSION_NAME, CPU, m) {}", False),
        ("  // PYBIND11_MODULE(TORCH_EXTENSION_NAME, m)", False),
        ("STRINGIFY(TORCH_EXTENSION_NAME)", True),
        ("TORCH_LIBRARY_EXPAND(CONCAT(TORCH_EXTENSION_NAME, _cache), m) {}", True),
        ('f("http://x", STRINGIFY(TORCH_EXTENSION_NAME));', True),
        ("#define REGISTER_EXTENSION(N) own\nREGISTER_EXTENSION(TORCH_EXTENSION_NAME)", True),
    ],
)
def test_which_sources_need_the_real_name(text, needed):
    assert needs_real_name([name_flag(TORCH_MACRO)], [text]) == needed


@pytest.mark.parametrize("macro", ["TORCH_LIBRARY_FRAGMENT", "TORCH_LIBRARY_IMPL"])
def test_torchs_own_macros_need_the_real_name_only_without_kilns_wrapper(macro):
    flags, text = [name_flag(TORCH_MACRO)], f"{macro}(TORCH_EXTENSION_NAME, m) {{}}"
    read = [f"{WRAPPERS}/torch/library.h"]
    assert not needs_real_name(flags, [text], read)
    assert needs_real_name(flags, [text], [])
    assert needs_real_name(flags, [f"STABLE_{text}"], read)
    assert needs_real_name(flags, [f"#define {macro} mine\n{text}"], read)


def test_a_flag_can_need_the_real_name():
    assert needs_real_name([name_flag(TORCH_MACRO), "-DNS=TORCH_EXTENSION_NAME"], [""])


def test_a_block_comment_does_not_need_the_name_but_a_raw_string_hides_nothing():
    assert not needs_real_name(
        [name_flag(TORCH_MACRO)], ["/*\nTORCH_LIBRARY(TORCH_EXTENSION_NAME, m)\n*/"]
    )
    assert needs_real_name([name_flag(TORCH_MACRO)], ['R"(\n/*)"; TORCH_EXTENSION_NAME; /* */'])


def test_a_release_gives_each_file_a_definition_where_nvcc_takes_no_seed(tiny):
    tiny.write("src/more.cu", "")
    tiny.edit("build.toml", '"src/answer.cu"', '"src/answer.cu", "src/more.cu"')
    units = plan(tiny, "12.6", KILN_RELEASE="1").units
    assert len({flag for unit in units for flag in unit.flags if "KILN_UNIT" in flag}) == 2
