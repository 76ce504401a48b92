"""What is rebuilt, and that nothing stale survives. These run the real compiler."""

import os
import shutil
import signal
import sys
import time

import pytest

from helpers import Kernel, compiled, error_code, git, script, wait_for

pytestmark = pytest.mark.compile

ANSWER, REPORT = "src/answer.cpp", "torch-ext/report.cpp"


@pytest.fixture
def built(tiny):
    assert compiled(tiny.build()) == [ANSWER, REPORT]
    assert tiny.answer() == "one"
    return tiny


def test_a_commit_or_a_touch_starts_no_program_and_imports_no_torch(built):
    first = built.id
    git(built.root, "init")
    git(built.root, "add", "-A")
    git(built.root, "commit", "-m", "A commit")
    for path in (ANSWER, "include/value.h", "build.toml"):
        (built.root / path).touch()
    watched = (
        "import runpy, sys\n"
        "def watch(event, arguments):\n"
        "    assert event not in ('subprocess.Popen', 'os.posix_spawn', 'os.system'), arguments\n"
        "sys.addaudithook(watch)\n"
        "sys.argv = ['setup.py', 'build_kernel']\n"
        "runpy.run_path('setup.py')\n"
        "assert 'torch' not in sys.modules\n"
    )
    assert "up to date" in built.run(sys.executable, "-c", watched)
    assert built.id == first


@pytest.mark.parametrize("keep_mtime", [False, True])
def test_an_unlisted_header_rebuilds_just_its_user(built, keep_mtime):
    first = built.id
    (built.root / REPORT).touch()
    built.edit("include/value.h", "one", "two", keep_mtime)
    assert compiled(built.build()) == [ANSWER]
    assert (built.answer(), built.id != first) == ("two", True)
    built.edit("include/value.h", "two", "one", keep_mtime)
    built.build()
    assert (built.answer(), built.id) == ("one", first)


def test_an_old_file_that_changes_and_keeps_its_modification_time_is_noticed(tiny):
    # Only a file that is some seconds old has its hash remembered.
    time.sleep(2.1)
    tiny.build()
    tiny.edit("include/value.h", "one", "two", keep_mtime=True)
    tiny.build()
    assert tiny.answer() == "two"


def test_a_new_header_counts_only_if_it_could_be_found(built):
    first = built.id
    built.write("include/unrelated.h", "#error")
    assert (compiled(built.build()), built.id) == ([], first)
    built.write("src/value.h", '#define VALUE "shadow"')
    assert (compiled(built.build()), built.answer()) == ([ANSWER], "shadow")
    (built.root / "src/value.h").unlink()
    built.build()
    assert (built.answer(), built.id) == ("one", first)


def test_a_header_that_is_only_probed_counts(tiny):
    probe = (
        '#if __has_include("opt.h")\n#define VALUE "with"\n#else\n#define VALUE "without"\n#endif\n'
    )
    tiny.write("include/value.h", probe)
    tiny.build()
    without = tiny.id
    tiny.write("include/opt.h", "")
    tiny.build()
    assert (tiny.answer(), tiny.id != without) == ("with", True)


def test_python_files_change_the_id_and_compile_nothing(built):
    first = built.id
    for name in ("extra.py", "types.pyi", "notes.txt"):
        built.write(f"torch-ext/tiny/{name}", "")
    assert compiled(built.build()) == []
    names = {"__init__.py", "_ops.py", "extra.py", "metadata.json", f"{built.id}.abi3.so"}
    assert {path.name for path in built.variant().iterdir()} == names
    assert built.id != first
    assert built.loaded("kernel.__name__") == f"one{built.id}"


def test_a_renamed_source_leaves_no_old_object(built):
    (built.root / ANSWER).rename(built.root / "src/reply.cpp")
    built.edit("src/reply.cpp", "VALUE;", '"renamed";')
    built.edit("build.toml", ANSWER, "src/reply.cpp")
    assert (compiled(built.build()), built.answer()) == (["src/reply.cpp"], "renamed")


def test_flags_from_anywhere_rebuild_and_change_the_id(tiny):
    tiny.write(
        "include/value.h", "#define TEXT(x) #x\n#define OF(x) TEXT(x)\n#define VALUE OF(WORD)"
    )
    ids = set()
    for word, variables in [
        ("WORD", {}),
        ("a", {"CXXFLAGS": "-DWORD=a"}),
        ("b", {"CMAKE_ARGS": "-DCMAKE_CXX_FLAGS='-DOTHER -DWORD=b'"}),
        ("WORD", {}),
    ]:
        tiny.build(**variables)
        assert tiny.answer() == word
        ids.add(tiny.id)
    assert len(ids) == 3


def test_a_script_that_cmake_includes_counts(tiny):
    tiny.write("include/value.h", "")
    tiny.edit("CMakeLists.txt", "kiln_add_kernel()", "include(more.cmake)\nkiln_add_kernel()")
    for word in ("a", "b"):
        tiny.write("more.cmake", f'add_compile_definitions(VALUE="{word}")')
        tiny.build()
        assert tiny.answer() == word


def test_a_static_library_in_the_linkers_flags_counts(tiny):
    tiny.write("include/value.h", "const char* archived();\n#define VALUE archived()")
    ids = []
    for word in ("a", "b", "a"):
        tiny.write("archived.cc", f'const char* archived() {{ return "{word}"; }}')
        tiny.run("sh", "-c", "g++ -fPIC -c archived.cc && ar rcsD libarchived.a archived.o")
        tiny.build(LDFLAGS=f"-L{tiny.root} -larchived")
        assert tiny.answer() == word
        ids.append(tiny.id)
    assert ids[0] == ids[2] != ids[1]


def test_files_that_no_compiler_reports_count(tiny):
    tiny.edit("build.toml", "cxx-flags = []", 'cxx-flags = ["@flags.rsp"]')
    tiny.write("include/value.h", "")
    for word in ("a", "b"):
        tiny.write("flags.rsp", f"-DVALUE='\"{word}\"'")
        tiny.build()
        assert tiny.answer() == word


@pytest.mark.parametrize(
    ("variable", "value"), [("CXXFLAGS", "@{}"), ("CMAKE_ARGS", "'-DCMAKE_CXX_FLAGS=@{} -w'")]
)
def test_a_file_of_flags_in_a_variable_counts(tiny, variable, value):
    tiny.write("include/value.h", "")
    for word in ("a", "b"):
        tiny.write("flags.rsp", f"-DVALUE='\"{word}\"'")
        tiny.build(**{variable: value.format(tiny.root / "flags.rsp")})
        assert tiny.answer() == word


def test_a_file_of_the_linkers_flags_counts(tiny):
    for word in ("first", "second"):
        tiny.write("link.rsp", f"-Wl,-soname,the_{word}_name")
        tiny.build(LDFLAGS=f"@{tiny.root / 'link.rsp'}")
        assert f"the_{word}_name".encode() in tiny.library.read_bytes()


def test_a_header_behind_a_linked_folder_can_shadow(tiny, tmp_path):
    (tmp_path / "linked").mkdir()
    (tiny.root / "src/sub").symlink_to(tmp_path / "linked")
    (tiny.root / "src/loop").symlink_to(".")
    tiny.write("include/sub/inner.h", '#define VALUE "far"')
    tiny.write(ANSWER, '#include "sub/inner.h"\nconst char* answer() { return VALUE; }')
    tiny.build()
    tiny.write("src/sub/inner.h", '#define VALUE "near"')
    tiny.build()
    assert tiny.answer() == "near"


def test_a_header_above_a_linked_folder_is_the_one_that_counts(tiny):
    tiny.write("vendor/inner/a.h", '#include "../common.h"')
    (tiny.root / "src/sub").symlink_to("../vendor/inner")
    tiny.write("src/common.h", "#error")
    tiny.write(ANSWER, '#include "sub/a.h"\nconst char* answer() { return VALUE; }')
    for word in ("a", "b"):
        tiny.write("vendor/common.h", f'#define VALUE "{word}"')
        tiny.build()
        assert tiny.answer() == word


def test_a_compiler_replaced_in_place_rebuilds_everything(tiny, tmp_path):
    compiler = script(tmp_path / "cxx", 'exec g++ "$@"')
    tiny.build("--cxx", compiler)
    first = tiny.id
    script(compiler, 'exec g++ -O1 "$@"')
    assert compiled(tiny.build("--cxx", compiler)) == [ANSWER, REPORT]
    assert tiny.id != first


def test_a_copy_elsewhere_has_the_same_id_and_its_own_sources(built, tmp_path):
    copy = Kernel(shutil.copytree(built.root, tmp_path / "copy", symlinks=True))
    assert (compiled(copy.build()), copy.id) == ([], built.id)
    copy.edit(ANSWER, "VALUE;", '"copy";')
    copy.build()
    assert (copy.answer(), built.answer()) == ("copy", "one")


def test_a_damaged_object_or_library_is_made_again(built):
    for path in (*built.root.glob("_cmake_build/**/answer.cpp.o"), built.library):
        path.write_bytes(b"damaged")
    (built.root / "_cmake_build/kiln_cpu.so").write_bytes(b"damaged")
    assert (compiled(built.build()), built.answer()) == ([ANSWER], "one")


def test_a_save_during_the_compile_is_not_lost(tiny, tmp_path):
    # This compiler saves the header just after it has read it.
    body = """\
        g++ "$@" || exit
        case "$*" in *answer.cpp*)
          grep -q late include/value.h || echo '#define VALUE "late"' > include/value.h ;;
        esac
    """
    output = tiny.build(CXX=script(tmp_path / "cxx", body))
    assert "changed while it was being compiled" in output
    assert tiny.answer() == "late"


def test_a_compile_error_is_shown_once_and_keeps_the_last_variant(built):
    built.edit(ANSWER, "VALUE;", "typo;")
    output = built.build(status=1)
    assert output.count("src/answer.cpp:3:") == 1
    assert error_code(output) == "compile-failed"
    assert built.answer() == "one"


def test_a_source_that_spells_out_the_name_gets_the_real_one(tiny):
    code = """\
        #include "../torch-ext/registration.h"
        const char* answer() { return STRINGIFY(TORCH_EXTENSION_NAME); }
        REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
    """
    tiny.write(ANSWER, code)
    tiny.build()
    first = tiny.id
    assert tiny.answer() == first
    tiny.write("torch-ext/tiny/extra.py", "")
    assert compiled(tiny.build()) == [ANSWER]
    assert tiny.answer() == tiny.id != first
    assert "up to date" in tiny.build()


def test_an_older_variant_that_would_win_is_removed(tiny):
    tiny.edit("build.toml", "[torch]", '[torch]\nstable-abi = "2.10"')
    tiny.build()
    tiny.edit("build.toml", 'stable-abi = "2.10"', "")
    assert "removed the older build/torch-stable-abi210-cpu" in tiny.build()
    assert tiny.variant().name == "torch213-cxx11-cpu-x86_64-linux"


def test_two_builds_at_once_take_turns(tiny):
    builds = [tiny.start() for _ in range(2)]
    outputs = [build.communicate()[0] for build in builds]
    assert [build.returncode for build in builds] == [0, 0], outputs
    assert (compiled("".join(outputs)), tiny.answer()) == ([ANSWER, REPORT], "one")


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_build_takes_its_compiler_along_and_loses_nothing(tiny, tmp_path, stop):
    hold, pid = tmp_path / "hold", tmp_path / "pid"
    body = f"""\
        [ -e {hold} ] && echo $$ > {pid}.new && mv {pid}.new {pid} && exec sleep 600
        exec g++ "$@"
    """
    tiny.variables = {"CXX": script(tmp_path / "cxx", body)}
    tiny.build()
    tiny.edit("include/value.h", "one", "two")
    hold.touch()
    build = tiny.start()
    wait_for(pid.exists)
    build.send_signal(stop)
    assert "Traceback" not in build.communicate()[0]
    wait_for(lambda: not os.path.lexists(f"/proc/{pid.read_text().strip()}/fd/0"))
    assert tiny.answer() == "one"
    hold.unlink()
    tiny.build()
    assert tiny.answer() == "two"


def test_a_compiler_that_outlives_its_build_cannot_corrupt_the_next(tiny, tmp_path):
    held, release = tmp_path / "held", tmp_path / "release"
    body = f"""\
        g++ "$@" || exit
        case "$*" in *answer.cpp*) mkdir {held} 2>/dev/null || exit 0 ;; *) exit 0 ;; esac
        until [ -e {release} ]; do sleep 0.1; done
    """
    tiny.variables = {"CXX": script(tmp_path / "cxx", body)}
    # Ninja dies with the group, and cannot stop its jobs, which have groups of their own.
    first = tiny.start("setsid", tiny.python, "setup.py", "build_kernel")
    try:
        wait_for(held.exists)
        os.killpg(first.pid, signal.SIGKILL)
        first.communicate()
        tiny.edit("include/value.h", "one", "two")
        second = tiny.start()
        assert any("waiting for another build" in line for line in second.stdout)
    finally:
        release.touch()
    output = second.communicate()[0]
    assert (second.returncode, tiny.answer()) == (0, "two"), output


def test_a_long_compile_says_what_it_is_doing(tiny, tmp_path):
    release = tmp_path / "release"
    body = f"""\
        case "$*" in *answer.cpp*) until [ -e {release} ]; do sleep 0.1; done; esac
        exec g++ "$@"
    """
    build = tiny.start(CXX=script(tmp_path / "cxx", body))
    try:
        line = next(line for line in build.stdout if line.startswith("still"))
    finally:
        release.touch()
    assert line.startswith("still compiling ")
    assert f"{ANSWER} (" in line
    assert f"[2/2] compiled {ANSWER}" in build.communicate()[0]


@pytest.mark.extended
def test_two_builds_in_one_process_each_have_their_own_custom_class(tiny, tmp_path):
    binding = """\
        #include <torch/custom_class.h>
        #include <torch/library.h>
        #include "registration.h"
        const char* answer();
        namespace plans {
        template <int N> struct Plan : torch::CustomClassHolder {
          std::string word() { return answer(); }
        };
        }
        using Plan = plans::Plan<1>;
        TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {
          m.class_<Plan>("Plan").def(torch::init<>()).def("word", &Plan::word);
          m.def("plan", [] { return c10::make_intrusive<Plan>(); });
          m.def("ask", [](c10::intrusive_ptr<Plan> plan) { return plan->word(); });
        }
    """
    tiny.write(REPORT, binding)
    tiny.variables = {"DEBUG": 1}
    tiny.build()
    shutil.copytree(tiny.root / "build", tmp_path / "first")
    tiny.edit("include/value.h", "one", "two")
    tiny.build()
    first = f"kernels.get_local_kernel(__import__('pathlib').Path('{tmp_path}/first'))"
    made = "getattr(torch.classes, k.ops.name).Plan()"
    words = f"[(k.ops.plan().word(), k.ops.ask({made})) for k in ({first}, kernel)]"
    assert tiny.loaded(words) == "[('one', 'one'), ('two', 'two')]"
