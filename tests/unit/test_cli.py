"""The `kiln` command itself: its help, mistyped commands, and `kiln compile`."""

import re
import subprocess
import sys

import pytest

from helpers import compiled, environment, error_code, error_line, kiln, run
from kernel_kiln.cli.commands import compile as compile_command
from kernel_kiln.cli.main import main
from kernel_kiln.cli.parser import GROUPS, HIDDEN
from kernel_kiln.settings import OPTIONS

NAMES = [command.name for group in GROUPS.values() for command in group]
LIST_MODULES = """
import atexit, sys
atexit.register(lambda: print("modules:", *sys.modules))
from kernel_kiln.cli.main import main
main()
"""


@pytest.fixture
def exits(capsys):
    """Run a command in this process, and return its status and all that it printed."""

    def exits(*words):
        with pytest.raises(SystemExit) as ended:
            main(list(words))
        return ended.value.code, "".join(capsys.readouterr())

    return exits


@pytest.fixture
def compile_arguments(monkeypatch, exits, tmp_path):
    """Return the folder and the settings that `kiln compile` would build with."""
    # This repository has kernels below it.
    monkeypatch.chdir(tmp_path)
    calls = []
    monkeypatch.setattr(compile_command, "build_kernel", lambda *given: calls.append(given))

    def compile_arguments(*words):
        assert exits("compile", *words) == (0, "")
        return calls.pop()

    return compile_arguments


def imported_by(*words, cwd=None):
    output = run(sys.executable, "-c", LIST_MODULES, *words, cwd=cwd)
    return set(output.rpartition("modules:")[2].split())


def test_help_lists_each_command_once_with_the_everyday_ones_first():
    text = kiln("--help", COLUMNS=80)
    listed = re.findall(r"(?m)^  ([a-z-]+)  +\w", text)
    assert listed[:3] == ["init", "compile", "test"]
    assert listed == NAMES == list(dict.fromkeys(NAMES))
    assert [title for title in GROUPS if f"\n{title}:\n" not in text] == []
    assert max(map(len, text.splitlines())) < 80
    assert "KILN_DEBUG_LOG" in text
    assert "KILN_TRACEBACK" in text


def test_no_command_shows_the_help_as_an_error(exits):
    command = [sys.executable, "-m", "kernel_kiln"]
    bare = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert (bare.returncode, bare.stdout, bare.stderr) == (2, "", exits("--help")[1])


@pytest.mark.parametrize("name", [*NAMES, *(command.name for command in HIDDEN)])
def test_each_command_of_the_table_has_its_help(exits, name):
    status, text = exits(name, "--help")
    assert (status, text.split()[:3]) == (0, ["usage:", "kiln", name])


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("comple", "kiln compile"),
        ("tset .", "kiln test"),
        ("Build", "kiln build"),
        ("check_abi", "kiln check-abi"),
        ("config", "kiln check-config"),
        ("build_kernel --debug", "kiln compile"),
        ("build-kernel", "kiln compile"),
        ("ops chek folder", "kiln ops check"),
        ("skills ad", "kiln skills add"),
        ("xyzzy", "kiln --help"),
        ("ops xyzzy", "kiln ops --help"),
        ("ops build_kernel", "kiln ops --help"),
    ],
)
def test_a_mistyped_command_suggests_the_nearest(exits, typed, meant):
    status, output = exits(*typed.split())
    assert (status, error_code(output), output.count("\n")) == (2, "usage", 1)
    assert re.findall(r"`(.+?)`", output) == [meant]


@pytest.mark.parametrize("typed", ["fill-crd", "generate-doc", "-1 fill-card", "-- generate-doc"])
def test_a_hidden_command_is_never_suggested_for_a_mistyped_one(exits, typed):
    status, output = exits(*typed.split())
    assert status == 2
    assert [command.name for command in HIDDEN if re.search(rf"{command.name}\b", output)] == []


def test_a_wrong_choice_of_an_option_still_lists_the_choices(exits):
    status, output = exits("completions", "dash")
    assert status == 2
    assert "zsh" in output


def test_the_reference_has_the_groups_of_the_help_and_each_setting_once(exits):
    _, text = exits("generate-docs")
    assert len(re.findall(r"(?m)^# ", text)) == 1
    assert re.findall(r"(?m)^## (.+)", text)[: len(GROUPS)] == list(GROUPS)
    assert re.findall(r"(?m)^### `kiln (\S+)`", text) == NAMES
    for option in OPTIONS:
        assert text.count(f"| `{option.variable}` |") == 1
        assert f"[{option.variable}]" not in text


def test_a_command_imports_nothing_of_the_others(noarch):
    assert not {"kernel_kiln.settings", "kernel_kiln.project.reader"} & imported_by("--help")
    modules = imported_by("compile", cwd=noarch.root)
    commands = {name for name in modules if name.startswith("kernel_kiln.cli.commands.")}
    assert commands == {"kernel_kiln.cli.commands.compile"}
    assert not {"torch", "setuptools", "asyncio", "tomlkit"} & modules


def test_compile_has_a_flag_for_each_setting(compile_arguments, monkeypatch):
    monkeypatch.setattr(compile_command, "read_settings", lambda _, flags: flags)
    for option in OPTIONS:
        words = [f"--{option.flag}"] if option.is_switch else [f"--{option.flag}", "x"]
        assert compile_arguments(*words)[1] == {option.variable: "1" if option.is_switch else "x"}


def test_a_flag_of_compile_wins_over_its_variable(compile_arguments, monkeypatch):
    monkeypatch.setenv("MAX_JOBS", "7")
    monkeypatch.setenv("NVCC_THREADS", "5")
    root, settings = compile_arguments("--max-jobs=3", "there", "--debug")
    assert (str(root), settings.max_jobs, settings.nvcc_threads) == ("there", 3, 5)
    assert settings.build_folder == "_cmake_build_debug"


@pytest.mark.parametrize("words", [["--cmake-args", "-DA=1"], ["--cmake-args=-DA=1"]])
def test_compile_takes_cmake_arguments_as_setup_py_does(compile_arguments, words):
    assert compile_arguments(*words)[1].cmake_args == ("-DA=1",)


@pytest.mark.parametrize(("flag", "status"), [("--backend=cpu", 0), ("--max-jobs=none", 1)])
def test_compile_prints_what_setup_py_prints(noarch, flag, status):
    noarch.build()
    ours = kiln("compile", flag, cwd=noarch.root, status=status)
    assert ours.splitlines() == noarch.build(flag, status=status).splitlines()[1:]


def test_compile_does_not_write_a_missing_cmakelists(tiny):
    (tiny.root / "CMakeLists.txt").unlink()
    assert "`kiln create-pyproject`" in error_line(kiln("compile", tiny.root, status=1))
    assert not (tiny.root / "CMakeLists.txt").exists()


@pytest.mark.compile
def test_compile_needs_no_setup_py_and_shares_its_build_with_it(tiny, tmp_path):
    script = (tiny.root / "setup.py").rename(tmp_path / "setup.py")
    assert "src/answer.cpp" in compiled(kiln("compile", tiny.root))
    assert tiny.answer() == "one"
    script.rename(tiny.root / "setup.py")
    theirs = tiny.build().splitlines()[1:]
    assert theirs == [f"up to date: build/{tiny.variant().name} ({tiny.id})"]
    tiny.edit("src/answer.cpp", "\n", "\n\n")
    assert compiled(tiny.build()) == ["src/answer.cpp"]
    (line,) = kiln("compile", cwd=tiny.root).splitlines()
    assert line.startswith("up to date")
