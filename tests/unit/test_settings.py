import pytest

from helpers import error_code, error_line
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
    ("variable", "value", "code", "fact"),
    [
        ("MAX_JOBS", "many", "bad-setting", "'many'"),
        ("MAX_JOBS", "0", "bad-setting", "'0'"),
        ("NVCC_THREADS", "-2", "bad-setting", "'-2'"),
        ("KILN_MAX_MEMORY", "8", "bad-setting", "500M"),
        ("KILN_CACHE_SIZE", "0G", "bad-setting", "500M"),
        ("DEBUG", "maybe", "bad-setting", "'maybe'"),
        ("KILN_CACHE", "distcc", "bad-setting", "auto, ccache, sccache, none"),
        ("KILN_BACKEND", "gpu", "bad-setting", "rocm"),
        ("KILN_BACKEND", "rocm", "bad-setting", "build.toml"),
        ("TORCH_CUDA_ARCH_LIST", "8.0 sm_90", "bad-setting", "'sm_90'"),
        ("CMAKE_ARGS", "-DA='x", "bad-setting", "No closing quotation"),
        ("CMAKE_ARGS", "-DA=x y", "bad-setting", "'y'"),
        ("CMAKE_ARGS", "-GXcode", "bad-setting", " -G"),
        ("CXX", "no-such-compiler", "compiler", "'no-such-compiler'"),
        ("CXX", "true", "compiler", "/true"),
    ],
)
def test_a_bad_value_gets_one_line(tiny, variable, value, code, fact):
    (flag,) = [option.flag for option in OPTIONS if option.variable == variable]
    output = tiny.build(status=1, **{variable: value})
    assert error_code(output) == code
    assert f"{variable} (--{flag})" in error_line(output)
    assert fact in error_line(output)
    assert len(output.replace("running build_kernel\n", "").splitlines()) == 1


def test_a_flag_wins_over_its_variable(noarch):
    noarch.build("--backend", "cuda", KILN_BACKEND="cpu")
    assert noarch.variant().name == "torch-cuda"


def test_debug_excludes_a_release(tiny):
    output = tiny.build("--debug", "--release", status=1)
    assert error_code(output) == "bad-setting"
    assert all(flag in error_line(output) for flag in ("--debug", "--release"))
