import pytest

from helpers import error_line
from kernel_kiln.settings import OPTIONS, read_settings


def test_defaults_and_empty_values():
    settings = read_settings(dict.fromkeys([option.variable for option in OPTIONS], ""))
    assert settings == read_settings({})
    assert (settings.build_folder, settings.nvcc_threads, settings.cache) == (
        "_cmake_build",
        1,
        "auto",
    )


def test_cmake_args_keep_their_quoting():
    settings = read_settings({"CMAKE_ARGS": "-DA='x y' -D B=2 --trace"})
    assert settings.cmake_args == ("-DA=x y", "-D", "B=2", "--trace")


def test_cmake_variables_with_a_setting_become_that_setting():
    settings = read_settings(
        {"CMAKE_ARGS": "-D CMAKE_BUILD_TYPE=Debug -DCMAKE_CXX_COMPILER:PATH=c++"}
    )
    assert (settings.build_folder, settings.variables["CXX"]) == ("_cmake_build_debug", "c++")


@pytest.mark.parametrize(
    ("variable", "value", "mend"),
    [
        ("MAX_JOBS", "many", "use a whole number"),
        ("MAX_JOBS", "0", "1 or more"),
        ("NVCC_THREADS", "-2", "1 or more"),
        ("KILN_MAX_MEMORY", "8", "such as 500M or 8G"),
        ("KILN_CACHE_SIZE", "0G", "such as 500M or 8G"),
        ("DEBUG", "maybe", "use 1 or 0"),
        ("KILN_CACHE", "distcc", "auto, ccache, sccache, none"),
        ("KILN_BACKEND", "gpu", "use one of"),
        ("KILN_BACKEND", "rocm", "build.toml lists only cpu, cuda"),
        ("TORCH_CUDA_ARCH_LIST", "8.0 sm_90", "'sm_90' is not an architecture"),
        ("CMAKE_ARGS", "-DA='x", "quote it as in a shell"),
        ("CMAKE_ARGS", "-DA=x y", "quote a value with spaces"),
        ("CMAKE_ARGS", "-GXcode", "remove -G"),
        ("CXX", "no-such-compiler", "not a program"),
        ("CXX", "true", "not a working C++ compiler"),
    ],
)
def test_a_bad_value_gets_one_line(tiny, variable, value, mend):
    (flag,) = [option.flag for option in OPTIONS if option.variable == variable]
    output = tiny.build(status=1, **{variable: value})
    assert f"{variable} (--{flag})" in error_line(output)
    assert mend in error_line(output)
    assert len(output.replace("running build_kernel\n", "").splitlines()) == 1


def test_a_flag_wins_over_its_variable(noarch):
    noarch.build("--backend", "cuda", KILN_BACKEND="cpu")
    assert noarch.variant().name == "torch-cuda"


def test_debug_excludes_a_release(tiny):
    assert "exclude each other" in error_line(tiny.build("--debug", "--release", status=1))
