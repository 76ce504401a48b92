"""Settings and odd text, as they reach the real compiler."""

import json

import pytest

from helpers import REPO, Kernel, command_for, compiled, error_code, error_line, run, script
from vendored import vendor

pytestmark = pytest.mark.compile

ANSWER = "src/answer.cpp"


def assert_refused(kernel, *facts):
    output = kernel.build(status=1)
    assert error_code(output) == "special-character"
    for fact in facts:
        assert fact in error_line(output)


def test_profiles_have_their_own_folders_so_switching_back_compiles_nothing(tiny):
    ids = {}
    for flags, present, absent in [
        ((), {"-O3", "-DNDEBUG"}, {"-g", "-g1"}),
        (("--debug",), {"-g"}, {"-O3", "-DNDEBUG"}),
        (("--lineinfo",), {"-O3", "-g1"}, {"-g"}),
    ]:
        words = set(command_for(ANSWER, tiny.build(*flags, "--show-commands")))
        assert present <= words
        assert not absent & words
        assert (".debug_line" in run("readelf", "-S", tiny.library)) == bool(flags)
        ids[flags] = tiny.id
    assert len(set(ids.values())) == 3
    for flags, expected in ids.items():
        assert (compiled(tiny.build(*flags)), tiny.id) == ([], expected)
    assert compiled(tiny.build(DEBUG="1")) == []
    assert tiny.metadata()["kiln"]["profile"] == "debug"


@pytest.mark.parametrize("jobs", [1, 2])
def test_max_jobs_bounds_the_compilers_that_run_at_once(tiny, tmp_path, jobs):
    log = tmp_path / "log"
    # Each compile gives the other one time to start.
    body = f"""\
        case "$*" in *"-MT object"*)
          echo start >> {log}
          for i in $(seq {200 if jobs > 1 else 10}); do
            [ "$(grep -c start {log})" = 2 ] || sleep 0.1
          done
          echo end >> {log} ;;
        esac
        exec g++ "$@"
    """
    tiny.build(MAX_JOBS=jobs, CXX=script(tmp_path / "cxx", body))
    assert log.read_text().split()[1] == ("start" if jobs > 1 else "end")


def test_another_name_of_the_same_python_configures_nothing(tiny):
    tiny.run("python3", "setup.py", "build_kernel")
    tiny.edit("include/value.h", "one", "two")
    output = tiny.run("python", "setup.py", "build_kernel")
    assert compiled(output) == [ANSWER]
    assert "configuring" not in output


def test_command_lines_hold_neither_the_id_nor_the_checkout(tiny):
    command = " ".join(command_for(ANSWER, tiny.build("--show-commands")))
    assert tiny.id.rpartition("_")[2] not in command
    assert str(tiny.root) not in command


def test_the_library_exports_only_its_module_and_has_no_rpath(tiny):
    tiny.build()
    assert run("nm", "-D", "--defined-only", "-j", tiny.library).split() == [f"PyInit_{tiny.id}"]
    assert "PATH" not in run("readelf", "-d", tiny.library)


def test_editors_get_commands_that_work(tiny):
    tiny.build()
    entries = json.loads((tiny.root / "compile_commands.json").read_text())
    assert sorted(entry["file"] for entry in entries) == [
        str(tiny.root / name) for name in (ANSWER, "torch-ext/report.cpp")
    ]
    for entry in entries:
        run("sh", "-c", entry["command"] + " -fsyntax-only", cwd=entry["directory"])


@pytest.mark.parametrize("text", ["a b;c", "$HOME ${x} $<1:y> @z@", "it's [#] é `id` \\\\ \\\" &"])
def test_flags_stay_text(tiny, text):
    flags = json.dumps([f'-DTEXT="{text}"', "-D", "FIRST", "-D", "SECOND"])
    tiny.edit("build.toml", "cxx-flags = []", f"cxx-flags = {flags}")
    tiny.write("include/value.h", "#if FIRST && SECOND\n#define VALUE TEXT\n#endif\n")
    tiny.build()
    assert tiny.answer() == json.loads(f'"{text}"')


@pytest.mark.parametrize("name", ["a b é", "it's $x", "(a) [b] #c &d,e=f"])
def test_paths_stay_text(tmp_path, name):
    kernel = Kernel.copy(REPO / "tests/support/kernels/tiny", tmp_path / name)
    (kernel.root / "include").rename(kernel.root / name)
    (kernel.root / ANSWER).rename(kernel.root / f"src/{name}.cpp")
    kernel.edit("build.toml", '"include"', f'"{name}"')
    kernel.edit("build.toml", ANSWER, f"src/{name}.cpp")
    kernel.build()
    kernel.edit(f"{name}/value.h", "one", "two")
    kernel.run("ninja", "-C", "_cmake_build", "local_install")
    assert kernel.answer() == "two"
    assert "up to date" in kernel.build()


@pytest.mark.parametrize("operator", [">", ">>", "2>", "&&", "|"])
def test_a_flag_is_never_an_operator_of_the_shell(tiny, tmp_path, operator):
    flags = json.dumps([operator, str(tmp_path / "outside")])
    tiny.edit("build.toml", "cxx-flags = []", f"cxx-flags = {flags}")
    assert_refused(tiny, "CMake", repr(operator))
    assert not (tmp_path / "outside").exists()


@pytest.mark.parametrize(
    ("old", "new", "sign"),
    [
        ("src/answer.cu", "src/`touch ran`.cu", "`"),
        ("src/answer.cu", "src/$HOME.cu", "$"),
        ("src/answer.cu", "src/a,b.cu", ","),
        ("include", "`touch ran`", "`"),
        ("include", "it's", "'"),
    ],
)
def test_what_nvcc_would_misread_in_a_path_is_named(tiny_cuda, old, new, sign):
    (tiny_cuda.root / old).rename(tiny_cuda.root / new)
    tiny_cuda.edit("build.toml", f'"{old}"', f'"{new}"')
    assert_refused(tiny_cuda, "nvcc", repr(sign), new)
    assert list(tiny_cuda.root.rglob("ran")) == []


def test_one_include_folder_is_enough_for_a_vendored_library_of_400_files(tiny):
    vendor(tiny)
    tiny.build()
    assert tiny.answer() == "one"
    tiny.edit("third_party/lib/part19/file19.hpp", "one", "two")
    assert (compiled(tiny.build()), tiny.answer()) == ([ANSWER], "two")


def test_what_cmake_cannot_take_is_named(tiny, tmp_path):
    odd = Kernel.copy(tiny.root, tmp_path / "a;b")
    assert_refused(odd, "CMake", "';'", str(odd.root))
    tiny.edit("build.toml", "cxx-flags = []", 'cxx-flags = ["-DA=$(id)"]')
    assert_refused(tiny, "CMake", "'$('", "-DA=$(id)")
