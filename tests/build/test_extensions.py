"""`load` and `load_inline`. Most sources here leave out Torch's headers, and so compile at once."""

import ctypes
import inspect
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from torch.utils import cpp_extension

import kernel_kiln
from helpers import command_for, compiled, environment, kiln, run, script, wait_for
from kernel_kiln import load, load_inline
from pages import DOCS, blocks

pytestmark = pytest.mark.compile

ANSWER = 'extern "C" int answer() { return %s; }'
BARE = {"no_implicit_headers": True, "is_python_module": False}
MODULE = """
#include <Python.h>
#define JOIN(A, B) A##B
#define INIT(NAME) JOIN(PyInit_, NAME)
static int fill(PyObject* module) { return PyModule_AddIntConstant(module, "answer", %d); }
static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void*)fill}, {0, nullptr}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "", nullptr, 0, nullptr, slots};
PyMODINIT_FUNC INIT(TORCH_EXTENSION_NAME)() { return PyModuleDef_Init(&definition); }
"""


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(autouse=True)
def surroundings(cache, monkeypatch):
    wanted = environment(XDG_CACHE_HOME=cache, TORCH_EXTENSIONS_DIR=None, KILN_NO_PCH=1)
    for name in os.environ.keys() - wanted.keys():
        monkeypatch.delenv(name)
    for name, value in wanted.items():
        monkeypatch.setenv(name, value)


def answer_of(library):
    return ctypes.CDLL(library).answer()


@pytest.mark.parametrize("name", ["load", "load_inline"])
def test_the_parameters_are_torchs(name):
    def parameters(module):
        listed = inspect.signature(getattr(module, name)).parameters.values()
        return [(each.name, each.kind, each.default) for each in listed]

    assert parameters(kernel_kiln) == parameters(cpp_extension)


def test_importing_the_package_imports_nothing_else():
    code = "import sys; old = set(sys.modules); import kernel_kiln; print({*sys.modules} - old)"
    assert run(sys.executable, "-c", code).strip() == "{'kernel_kiln'}"


def test_bad_arguments_are_refused_before_any_build():
    for call, error in [
        (lambda: load("a", "a.cpp", is_standalone=True), ValueError),
        (lambda: load("a", []), AssertionError),
        (lambda: load("../a", "a.cpp"), ValueError),
        (lambda: load("a", "a.cu", with_cuda=False), ValueError),
        (lambda: load_inline("a", "", functions=3), ValueError),
        (lambda: load_inline("a", "", extra_cflags=["-DA='"]), RuntimeError),
    ]:
        with pytest.raises(error):
            call()
    with pytest.raises(RuntimeError, match=r"\[missing-source\].*absent\.cpp"):
        load("a", "absent.cpp")


def test_new_code_gets_a_new_module_and_the_old_one_stays():
    def module(number):
        return load_inline("versions", MODULE % number, no_implicit_headers=True)

    first = module(1)
    content = Path(first.__file__).read_bytes()
    second = module(2)
    assert [(m.__name__, m.answer) for m in (first, second)] == [
        ("versions", 1),
        ("versions_v1", 2),
    ]
    assert module(1) is first
    assert Path(first.__file__).read_bytes() == content


def test_the_flags_are_cpp_extensions(monkeypatch, capsys):
    monkeypatch.setenv("CXXFLAGS", "-DAMBIENT")
    monkeypatch.setenv("DEBUG", "app:*")
    monkeypatch.setenv("KILN_SHOW_COMMANDS", "1")
    flags = ["", " -DA=1 -DB=2", r"-DTEXT=\"abc\"", "-DC=`echo 4`"]
    library = load_inline("flags", ANSWER % "A + B + C + sizeof TEXT", extra_cflags=flags, **BARE)
    assert answer_of(library) == 11
    words = command_for("main.cpp", capsys.readouterr().out)
    macros = {word[2:].partition("=")[0] for word in words if word.startswith("-D")}
    assert macros == {"A", "B", "C", "TEXT", "TORCH_API_INCLUDE_EXTENSION_H", "KILN_EXTENSION_ID"}
    assert not [word for word in words if word.startswith(("-O", "-std=gnu"))]


def test_a_failure_has_the_compilers_text():
    with pytest.raises(RuntimeError) as failure:
        load_inline("broken", ["// The first line.", ANSWER % "nothing"], **BARE)
    text = str(failure.value)
    assert text.startswith("Error building extension 'broken'")
    assert "main.cpp:2:" in text
    assert "nothing" in text


def test_files_are_followed_wherever_they_lie(tmp_path, monkeypatch, capsys):
    sources = tmp_path / "a b;c"
    for name, text in {
        "src/answer.c": '#include "../near.h"\n#include "far.h"\n' + ANSWER % "NEAR + FAR",
        "near.h": "#define NEAR 1",
        "../include/far.h": "#define FAR 10",
    }.items():
        (sources / name).parent.mkdir(parents=True, exist_ok=True)
        (sources / name).write_text(text + "\n")
    monkeypatch.chdir(sources)
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "built"))

    def library():
        options = {"is_python_module": False, "verbose": True}
        return load("files", "src/answer.c", extra_include_paths=["../include"], **options)

    first = library()
    assert (answer_of(first), Path(first).parents[1]) == (11, tmp_path / "built/files")
    capsys.readouterr()
    assert (library(), capsys.readouterr().out) == (first, "")

    before = (sources / "near.h").stat()
    (sources / "near.h").write_text("#define NEAR 2\n")
    os.utime(sources / "near.h", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert answer_of(library()) == 12
    (sources / "src/far.h").write_text("#define FAR 20\n")
    assert answer_of(library()) == 22


def test_the_name_reaches_a_header_that_a_macro_includes(tmp_path):
    (tmp_path / "name.h").write_text("#define S(X) #X\n#define NAME(X) S(X)\n")
    with (tmp_path / "name.h").open("a") as header:
        header.write(ANSWER % "sizeof NAME(TORCH_EXTENSION_NAME)")
    source = '#define HEADER "name.h"\n#include HEADER'
    assert answer_of(load_inline("four", source, extra_include_paths=[tmp_path], **BARE)) == 5


def test_a_static_library_that_changes_is_linked_again(tmp_path):
    def linked(number):
        (tmp_path / "part.c").write_text(f"int part() {{ return {number}; }}")
        run("sh", "-ec", "gcc -fPIC -c part.c && ar rcs libpart.a part.o", cwd=tmp_path)
        source = 'extern "C" int part();' + ANSWER % "part()"
        options = {"extra_ldflags": ["-L. -lpart"], "build_directory": tmp_path}
        return load_inline("linked", source, **options, **BARE)

    first = linked(1)
    assert [answer_of(first), linked(1), answer_of(linked(2))] == [1, first, 2]


def test_a_program_runs_by_itself(tmp_path):
    (tmp_path / "main.cpp").write_text('#include <cstdio>\nint main() { puts("ran"); }')
    program = load("alone", tmp_path / "main.cpp", is_python_module=False, is_standalone=True)
    assert run(program) == "ran\n"


def test_an_earlier_source_is_not_compiled_again(capsys):
    def compiles(name, number):
        assert answer_of(load_inline(name, ANSWER % number, verbose=True, **BARE)) == number
        return compiled(capsys.readouterr().out)

    assert [compiles("a", 71), compiles("b", 72), compiles("c", 71)] == [["main.cpp"]] * 2 + [[]]


def test_processes_may_share_a_name_and_a_folder(tmp_path):
    code = (
        "import ctypes, sys, kernel_kiln\n"
        f"path = kernel_kiln.load_inline('same', sys.argv[1], verbose=True, **{BARE})\n"
        "print(ctypes.CDLL(path).answer())"
    )

    def call(number):
        variables = {"TORCH_EXTENSIONS_DIR": tmp_path, "KILN_NO_PCH": 1}
        return run(sys.executable, "-c", code, ANSWER % number, **variables)

    with ThreadPoolExecutor() as pool:
        outputs = list(pool.map(call, [81, 82, 81]))
    assert [output.splitlines()[-1] for output in outputs] == ["81", "82", "81"]
    assert compiled("".join(outputs)) == ["main.cpp"] * 2


def test_a_killed_build_leaves_no_lock_and_no_compiler(tmp_path):
    pause = f"[ -e {tmp_path}/pid ] || {{ echo $$ > {tmp_path}/pid; exec sleep 600; }}"
    body = f'case "$*" in *main.cpp*) {pause};; esac\nexec g++ "$@"\n'
    variables = {"CXX": script(tmp_path / "cxx", body), "KILN_NO_PCH": 1}
    code = (
        "import ctypes, kernel_kiln\n"
        f"print(ctypes.CDLL(kernel_kiln.load_inline('k', {ANSWER % 9!r}, **{BARE})).answer())"
    )
    with subprocess.Popen([sys.executable, "-c", code], env=environment(**variables)) as caller:
        wait_for(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        caller.send_signal(signal.SIGKILL)
    command_line = Path("/proc", (tmp_path / "pid").read_text().strip(), "cmdline")
    wait_for(lambda: not (command_line.exists() and command_line.read_bytes()))
    assert run(sys.executable, "-c", code, **variables) == "9\n"


def test_the_cache_drops_what_was_used_longest_ago(cache, monkeypatch):
    old = cache / "kiln/extensions/results/kiln-old"
    old.mkdir(parents=True)
    with (old / "old.so").open("wb") as file:
        file.truncate(600 << 20)
    os.utime(old, (1, 1))
    monkeypatch.setenv("KILN_CACHE_SIZE", "500M")
    library = load_inline("bounded", ANSWER % 5, **BARE)
    assert (old.exists(), Path(library).exists()) == (False, True)


def test_the_how_to_works(cache, tmp_path):
    (_, code), (_, printed), (_, clean) = blocks((DOCS / "guide/inline.md").read_text())
    assert run(sys.executable, "-c", code, KILN_NO_PCH=1).endswith(printed)
    assert list(cache.rglob("scaling.so"))
    assert "removed" in kiln(*clean.split()[1:], cwd=tmp_path)
    assert not [*cache.rglob("*.so"), *cache.rglob("*.o"), *cache.rglob("object")]
