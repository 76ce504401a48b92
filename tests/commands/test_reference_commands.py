"""The command line that kernel-builder's users know."""

import re
import shlex
from pathlib import Path

import pytest
import yaml

from helpers import error_code, error_line, kiln, run
from kernel_kiln.cli.parser import make_parser

NIX = "--max-jobs 1 --cores 2 -L --print-build-logs"
UPLOAD = (
    "--repo-id a/b --branch c --private --repo-type model --create-pr --output-json d -q --quiet"
)
TABLE = {
    "init": "dir --name a/bc --license MIT --backends cpu cuda --overwrite",
    "build": f"dir --variant v {NIX}",
    "build-and-copy": f"dir {NIX}",
    "upload": f"dir {UPLOAD}",
    "build-and-upload": f"dir --variant v {UPLOAD} {NIX}",
    "devshell": f"dir --variant v {NIX}",
    "testshell": f"dir --variant v {NIX}",
    "create-pyproject": "dir target -f --force --unique-id a --kernel-sha b --kernel-dirty",
    "clean-pyproject": "dir target -d --dry-run -f --force --ops-id a",
    "check-abi": "dir -m a --manylinux b --macos 15.0 -p 3.9 --python-abi 3.9 "
    "--torch-stable-abi 2.10",
    "check-config": "dir",
    "check-builds": "dir",
    "hash": "dir",
    "update-build": "dir",
    "list-variants": "dir --arch",
    "completions": "bash",
    "skills add": "--skill kiln --claude --codex --opencode -g --global --dest a --force",
    "fill-card": "dir output",
    "generate-docs": "",
}
HIDDEN = ("fill-card", "generate-docs")
PROGRAMS = ("kiln", "kernel-builder")
LEFTOVERS = ("metadata-cpu.json", "torch-ext/registration.h", "torch-ext/tiny/_ops.py")


def files(root):
    return {str(path.relative_to(root)) for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize("command", TABLE)
def test_every_subcommand_takes_every_flag(command):
    arguments = make_parser().parse_args(f"{command} {TABLE[command]}".split())
    assert callable(arguments.handler)
    assert getattr(arguments, "dir", Path("dir")) == Path("dir")


@pytest.mark.parametrize("program", PROGRAMS)
def test_usage_shows_the_name_that_was_typed(program):
    assert run(program, "hash", "--help").startswith(f"usage: {program} hash ")
    assert f"{program}: error: unrecognized arguments: --no" in run(
        program, "hash", "--no", status=2
    )


def test_the_generated_reference_has_every_flag_and_no_hidden_command():
    text = kiln("generate-docs")
    sections = dict(re.findall(r"(?ms)^### `kiln (.+?)`$(.+?)(?=^#|\Z)", text))
    for command in TABLE.keys() - HIDDEN:
        flags = [word for word in TABLE[command].split() if word.startswith("-")]
        assert [flag for flag in flags if f"`{flag}`" not in sections[command]] == []
    assert not any(name in text + kiln("--help") for name in HIDDEN)


def complete_in_bash(script, program, words):
    code = f"""
        source {shlex.quote(str(script))}
        COMP_WORDS=({shlex.join([program, *words])}) COMP_CWORD={len(words)}
        $(complete -p {program} | sed -E 's/.* -F ([^ ]+) .*/\\1/')
        printf '%s\\n' "${{COMPREPLY[@]}}"
    """
    return run("bash", "-c", code, cwd=script.parent).split()


@pytest.mark.parametrize("program", PROGRAMS)
def test_bash_completes_commands_flags_choices_and_folders(tmp_path, program):
    script = tmp_path / "my-script"
    script.write_text(run(program, "completions", "bash"))
    (tmp_path / "my-kernel").mkdir()
    for words, expected in [
        (["up"], ["update-build", "upload"]),
        (["f"], ["fetch"]),
        (["compile", "--no-t"], ["--no-trim"]),
        (["skills", "add", "--c"], ["--claude", "--codex"]),
        (["upload", "--repo-type", "m"], ["model"]),
        (["check-config", "my"], ["my-kernel"]),
    ]:
        assert sorted(complete_in_bash(script, program, words)) == expected


@pytest.mark.parametrize("shell", ["zsh", "fish", "tcsh", "powershell"])
def test_other_shells_get_a_script(shell):
    assert "update-build" in kiln("completions", shell)


def test_flags_with_no_effect_say_so_once_and_a_target_takes_the_files(noarch, tmp_path):
    target = tmp_path / "target"
    output = kiln("create-pyproject", noarch.root, "--unique-id", "x", target, "--kernel-dirty")
    assert re.findall(r"(\S+) has no effect", output) == ["--unique-id", "--kernel-dirty"]
    assert files(target) == {"setup.py", "CMakeLists.txt", "pyproject.toml"}
    assert "--ops-id has no effect" in kiln("clean-pyproject", "--ops-id=x", noarch.root, target)
    assert files(target) == set()
    assert (noarch.root / "setup.py").is_file()


def test_clean_pyproject_removes_only_what_kiln_wrote_unless_forced(tiny):
    tiny.edit("CMakeLists.txt", "kiln_add_kernel()", "kiln_add_kernel() # mine")
    for name in (*LEFTOVERS, "cmake/mine.cmake", "metadata-mine.json"):
        tiny.write(name, "")
    before = files(tiny.root)
    assert kiln("clean-pyproject", "-df", tiny.root).count("would remove") == 6
    assert files(tiny.root) == before
    assert kiln("clean-pyproject", tiny.root).count("--force") == 4
    assert before - files(tiny.root) == {"setup.py", "pyproject.toml"}
    kiln("clean-pyproject", "--force", tiny.root)
    assert before - files(tiny.root) == {"setup.py", "pyproject.toml", "CMakeLists.txt", *LEFTOVERS}


def test_a_header_that_build_toml_lists_is_the_authors(tiny):
    tiny.write("torch-ext/registration.h", "")
    tiny.edit(
        "build.toml", '"torch-ext/report.cpp"', '"torch-ext/report.cpp", "torch-ext/registration.h"'
    )
    kiln("clean-pyproject", "--force", tiny.root)
    assert (tiny.root / "torch-ext/registration.h").is_file()


def test_a_project_that_kernel_builder_prepared_works_once_forced(noarch):
    for name in ("setup.py", "CMakeLists.txt", "cmake/utils.cmake", "torch-ext/soft_cap/_ops.py"):
        noarch.write(name, "raise SystemExit('stale')")
    noarch.write("metadata-cpu.json", "{}")
    output = kiln("create-pyproject", "-f", noarch.root)
    assert "metadata-cpu.json, torch-ext/soft_cap/_ops.py" in output
    noarch.build()
    prefixed = noarch.loaded("kernel._ops.add_op_namespace_prefix('op')")
    assert prefixed == f"{noarch.metadata('torch-cpu')['id']}::op"


def test_fill_card_never_replaces_its_template(noarch):
    assert error_code(kiln("fill-card", noarch.root, status=1)) == "missing-source"
    noarch.write("CARD.md", "{{ license }}: {{ functions[0] }}\n")
    kiln("fill-card", noarch.root, noarch.root / "build/CARD.md")
    written = (noarch.root / "build/CARD.md").read_text()
    assert written == kiln("fill-card", cwd=noarch.root) == "apache-2.0: soft_cap\n"
    assert error_code(kiln("fill-card", ".", "CARD.md", cwd=noarch.root, status=1)) == "usage"
    assert "{{" in (noarch.root / "CARD.md").read_text()


def test_skills_go_where_each_agent_looks(tmp_path):
    home, project = tmp_path / "home", tmp_path / "project"
    project.mkdir()
    agents = ("--claude", "--codex", "--opencode")
    assert "--dest" in error_line(kiln("skills", "add", cwd=project, HOME=home, status=1))
    kiln("skills", "add", *agents, cwd=project, HOME=home)
    kiln("skills", "add", "-g", *agents, cwd=project, HOME=home)
    places = ["home/.claude", "home/.agents", "home/.config/opencode"]
    places += ["project/.claude", "project/.agents", "project/.opencode"]
    assert files(tmp_path) == {f"{place}/skills/kiln/SKILL.md" for place in places}


def test_the_skill_is_valid_and_an_edited_one_stays(tmp_path):
    kiln("skills", "add", "--dest", tmp_path)
    path = tmp_path / "kiln/SKILL.md"
    text = path.read_text()
    header = yaml.safe_load(text.split("---")[1])
    assert header["name"] == "kiln"
    assert 0 < len(header["description"]) <= 1024
    for command in re.findall(r"\| `kiln (.+?)(?: -- .*)?` \|", text):
        make_parser().parse_args(command.split())
    path.write_text("mine")
    assert "--force" in error_line(kiln("skills", "add", "--dest", tmp_path, status=1))
    assert path.read_text() == "mine"
    kiln("skills", "add", "--dest", tmp_path, "--force")
    assert path.read_text() == text
