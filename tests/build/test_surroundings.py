"""What lies outside a project: headers that come and go, ambient flags, and the C++ runtime."""

import json
import shutil
import sys
from importlib import metadata
from pathlib import Path

import pytest

from helpers import command_for, compiled, error_code, error_line, explained, run, script

pytestmark = pytest.mark.compile

ANSWER = "src/answer.cpp"
TORCH = Path(metadata.distribution("torch").locate_file("torch"))


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture(params=["none", "ccache"])
def cached(request, tiny, tmp_path):
    tiny.variables |= {"KILN_CACHE": request.param, "CCACHE_DIR": tmp_path / "cache"}
    return tiny


def answers_after(kernel, *changes):
    answers = []
    for change in changes:
        change()
        kernel.build()
        answers.append(kernel.answer())
    return answers


def test_a_link_in_a_system_include_path_is_redirected(cached, tmp_path):
    def point_at(name):
        write(tmp_path / name / "v.h", f'#define VALUE "{name}"')
        run("ln", "-sfn", name, tmp_path / "current")

    cached.write("include/value.h", "#include <v.h>")
    cached.variables["CXXFLAGS"] = f"-isystem {tmp_path}/current"
    assert answers_after(cached, lambda: point_at("a"), lambda: point_at("b")) == ["a", "b"]


def test_a_header_is_installed_and_removed_outside_the_project(cached, tmp_path):
    # The probe is in a header of the system's, and the first folder does not exist yet.
    probe = (
        '#if __has_include(<x/opt.h>)\n#define VALUE "with"\n#else\n#define VALUE "without"\n#endif'
    )
    write(tmp_path / "usr/lib.h", probe)
    cached.write("include/value.h", "#include <lib.h>")
    cached.variables["CPLUS_INCLUDE_PATH"] = f"{tmp_path}/local:{tmp_path}/usr"
    assert answers_after(
        cached,
        lambda: None,
        lambda: write(tmp_path / "local/x/opt.h", ""),
        lambda: write(tmp_path / "local/lib.h", '#define VALUE "shadow"'),
        lambda: shutil.rmtree(tmp_path / "local"),
    ) == ["without", "with", "shadow", "without"]
    assert compiled(cached.build()) == []


def test_inputs_that_no_compiler_lists(cached):
    code = """\
        asm(".section .rodata; word: .incbin \\"word.txt\\"; .byte 0; .text");
        extern "C" __attribute__((visibility("hidden"))) const char word[];
        #include <string>
        #include <odd.suffix>
        const char* answer() { static auto s = std::string(word) + FLAG + ODD; return s.c_str(); }
    """
    cached.write(ANSWER, code)
    cached.edit("build.toml", "cxx-flags = []", 'cxx-flags = ["@outer.rsp"]')
    cached.write("outer.rsp", "@inner.rsp")
    cached.write("inner.rsp", "-DFLAG='\"b\"'")
    cached.write("csrc/odd.suffix", '#define ODD "c"')
    assert answers_after(
        cached,
        lambda: cached.write("word.txt", "a"),
        lambda: cached.write("word.txt", "A"),
        lambda: cached.write("inner.rsp", "-DFLAG='\"B\"'"),
        lambda: cached.write("include/odd.suffix", '#define ODD "C"'),
    ) == ["abc", "Abc", "ABc", "ABC"]


def test_other_bytes_get_another_id(tiny):
    tiny.write("include/value.h", "#define VALUE __DATE__")
    tiny.build(SOURCE_DATE_EPOCH=0)
    first = tiny.id
    shutil.rmtree(tiny.root / "_cmake_build")
    tiny.build(SOURCE_DATE_EPOCH=10**6)
    assert (tiny.answer(), tiny.id != first) == ("Jan 12 1970", True)


def test_ambient_settings_lose_to_the_chosen_profile_and_compiler(tiny):
    tiny.write("include/value.h", '#ifdef __OPTIMIZE__\n#error\n#endif\n#define VALUE "plain"')
    ambient = "-DCMAKE_BUILD_TYPE=Release -D CMAKE_CXX_COMPILER=no-such-compiler"
    tiny.build("--debug", "--cxx=g++", CMAKE_ARGS=ambient, CXXFLAGS="-O2")
    assert (tiny.metadata()["kiln"]["profile"], tiny.answer()) == ("debug", "plain")
    assert "up to date" in tiny.run("ninja", "-C", "_cmake_build_debug", "local_install")


@pytest.mark.parametrize(
    ("variable", "value"), [("CXXFLAGS", "-isystem {}"), ("CXXFLAGS", "-I{}"), ("CPATH", "{}")]
)
def test_another_torch_in_an_ambient_folder_loses(tiny, tmp_path, variable, value):
    write(tmp_path / "other/torch/version.h", '#define TORCH_VERSION "other"')
    write(tmp_path / "other/wanted.h", "#define VALUE TORCH_VERSION")
    tiny.write("include/value.h", "#include <torch/version.h>\n#include <wanted.h>")
    tiny.build(**{variable: value.format(tmp_path / "other")})
    assert tiny.answer() == metadata.version("torch").partition("+")[0]


def test_another_torch_that_a_wrapper_brings_is_refused(tiny, tmp_path):
    write(tmp_path / "other/torch/version.h", "")
    tiny.edit(ANSWER, "#include", "#include <torch/version.h>\n#include")
    output = tiny.build(CXX=script(tmp_path / "cxx", f'exec g++ -I{tmp_path}/other "$@"'), status=1)
    assert error_code(output) == "compile-failed"
    assert f"kiln: {ANSWER} read {tmp_path}/other/torch/version.h" in output


def test_fast_math_leaves_the_process_alone(tiny):
    tiny.build(CXXFLAGS="-Ofast", LDFLAGS="-ffast-math")
    code = "import ctypes, sys; ctypes.CDLL(sys.argv[1]); print('', sys.float_info.min / 2 > 0)"
    assert run(sys.executable, "-c", code, tiny.library).split() == ["one", "True"]
    output = tiny.build(LDFLAGS="-fuse-ld=gold -Wl,-z,execstack", status=1)
    assert error_code(output) == "executable-stack"


def test_ccaches_own_settings_are_respected(tiny, tmp_path):
    tiny.variables |= {"KILN_CACHE": "auto", "CCACHE_DIR": tmp_path / "cache"}
    output = tiny.build("--show-commands", CCACHE_DISABLE=1)
    assert Path(command_for(ANSWER, output)[0]).name == "g++"
    prefix = script(tmp_path / "distcc", f'echo "$*" >> {tmp_path}/sent; exec "$@"')
    write(tmp_path / "cache/ccache.conf", f"prefix_command = {prefix}\n")
    tiny.edit("include/value.h", "one", "two")
    tiny.build()
    assert (ANSWER in (tmp_path / "sent").read_text(), tiny.answer()) == (True, "two")


def test_a_runtime_version_that_python_lacks_is_named(tiny, tmp_path):
    # A copy with one version renamed stands in for a newer gcc's library.
    real = Path(run("g++", "-print-file-name=libstdc++.so").strip()).read_bytes()
    newer = tmp_path / "newer/libstdc++.so"
    newer.parent.mkdir()
    newer.write_bytes(real.replace(b"GLIBCXX_3.4.21\0", b"GLIBCXX_3.4.99\0"))
    tiny.variables["CXX"] = script(tmp_path / "cxx", f'exec g++ -B{newer.parent} "$@"')
    tiny.write(ANSWER, '#include <stdexcept>\nconst char* answer() { throw std::range_error(""); }')
    output = tiny.build(status=1)
    assert error_code(output) == "c++-runtime"
    assert "GLIBCXX_3.4.99" in error_line(output)
    assert f"export LD_LIBRARY_PATH={newer.parent}" in error_line(output)
    report = json.loads(tiny.run(sys.executable, "-m", "kernel_kiln", "doctor", "--json"))
    (finding,) = report["findings"]
    assert (finding["check"], "GLIBCXX_3.4.99" in finding["cause"]) == ("c++-runtime", True)


def linked_torch(folder, headers):
    """The installed Torch, whose `include` is a link, or holds only `headers`."""
    (folder / "torch").mkdir(parents=True)
    for entry in TORCH.iterdir():
        if entry.name != "include" or headers is None:
            (folder / "torch" / entry.name).symlink_to(entry)
    return folder / "torch"


def test_trimming_works_through_a_linked_include_folder(tiny, tmp_path):
    linked_torch(tmp_path / "a/much/longer/path/than/the/real/one", None)
    tiny.edit(ANSWER, "#include", "#include <torch/all.h>\n#include")
    output = tiny.build("--explain", PYTHONPATH=tmp_path / "a/much/longer/path/than/the/real/one")
    assert explained(ANSWER, output).splitlines()[0].endswith("MB, trimmed")


def test_an_older_standard_is_raised_only_where_torch_demands_it(tiny, tmp_path):
    include = linked_torch(tmp_path / "site", ()) / "include"
    write(include / "torch/library.h", "")
    demand = (
        "#if __cplusplus < 202002L\n#error C++20 or later compatible compiler is required\n#endif"
    )
    write(include / "ATen/ATen.h", demand)
    tiny.edit("build.toml", "cxx-flags = []", 'cxx-flags = ["-std=c++17"]')
    tiny.variables |= {"PYTHONPATH": tmp_path / "site", "KILN_NO_TRIM": 1}
    tiny.write("include/value.h", 'int requires;\n#define VALUE "old"')
    assert "in place of" not in tiny.build()
    tiny.write("include/value.h", '#include <ATen/ATen.h>\n#define VALUE "new"')
    assert "kernel.cpu: Torch 2.13 needs C++20" in tiny.build()
    assert tiny.answer() == "new"
