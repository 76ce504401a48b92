"""`[generate]` commands run when they must, and leave neither a stale file nor a lost one."""

import re
from pathlib import Path

import pytest

from kernel_kiln.generate import generate_sources
from kernel_kiln.project.files import check_sources
from kernel_kiln.project.reader import read_project
from kernel_kiln.util import KilnError

TABLE = """
[generate.words]
command = ["python", "tools/make.py"]
inputs = ["data"]
outputs = ["src/made/*.cpp"]
"""
SCRIPT = """
    from pathlib import Path
    for word in Path("data/words").read_text().split():
        Path(f"src/made/{word}.cpp").write_text(f"int {word};")
"""


@pytest.fixture
def project(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    tiny.edit("build.toml", "[torch]", f"{TABLE}[torch]")
    tiny.edit("build.toml", '"src/answer.cpp"', '"src/made/*.cpp"')
    tiny.write("tools/make.py", SCRIPT)
    tiny.write("data/words", "a b")
    return tiny


def generate(kernel):
    return generate_sources(read_project(kernel.root)).sections[0].src


def failure(kernel):
    with pytest.raises(KilnError) as caught:
        generate(kernel)
    return caught.value.diagnostic.code, str(caught.value)


def test_it_runs_only_after_a_change_and_removes_what_it_no_longer_writes(project, capfd):
    unbuilt = read_project(project.root)
    check_sources(unbuilt, unbuilt.sections)
    assert generate(project) == ("src/made/a.cpp", "src/made/b.cpp")
    assert read_project(project.root).fingerprint == unbuilt.fingerprint
    kept = (project.root / "src/made/a.cpp").stat().st_ino
    capfd.readouterr()
    generate(project)
    assert "running" not in "".join(capfd.readouterr())

    project.edit("data/words", "b", "c", keep_mtime=True)
    assert generate(project) == ("src/made/a.cpp", "src/made/c.cpp")
    assert (project.root / "src/made/a.cpp").stat().st_ino == kept
    project.edit("tools/make.py", "int ", "long ")
    generate(project)
    assert (project.root / "src/made/c.cpp").read_text() == "long c;"
    (project.root / "src/made/c.cpp").unlink()
    assert generate(project) == ("src/made/a.cpp", "src/made/c.cpp")


def test_an_edit_of_an_output_is_undone_and_kept(project, capfd):
    generate(project)
    project.write("src/made/a.cpp", "by hand")
    generate(project)
    assert (project.root / "src/made/a.cpp").read_text() == "int a;"
    (copy,) = re.findall(r"\[replaced-output\].* (/\S+)", "".join(capfd.readouterr()))
    assert Path(copy).read_text() == "by hand"


def test_a_file_that_it_did_not_write_is_neither_compiled_nor_removed(project):
    project.write("src/made/mine.cpp", "mine")
    code, message = failure(project)
    assert code == "generate-failed"
    assert "mine.cpp" in message
    assert (project.root / "src/made/mine.cpp").read_text() == "mine"


@pytest.mark.parametrize(
    ("old", "new", "code", "named"),
    [
        ('inputs = ["data"]', "", "generate-failed", "inputs"),
        ('["data"]', '["data", "absent/*"]', "missing-source", "absent/*"),
        ('outputs = ["src/made/*.cpp"', 'outputs = ["src/made/*.h"', "generate-failed", "a.cpp"),
        ('"python"', '"no-such-program"', "tool-missing", "no-such-program"),
    ],
)
def test_a_wrong_declaration_is_named_and_writes_nothing(project, old, new, code, named):
    project.edit("build.toml", old, new)
    found, message = failure(project)
    assert found == code
    assert named in message
    assert not (project.root / "src/made").exists()


def test_the_environment_cannot_steer_it(project, monkeypatch):
    monkeypatch.setenv("WORDS", "c")
    project.edit("tools/make.py", ".split()", '.split() + [__import__("os").getenv("WORDS", "b")]')
    assert generate(project) == ("src/made/a.cpp", "src/made/b.cpp")


def test_a_command_may_read_shared_files_and_an_earlier_commands_outputs(project, tmp_path):
    (tmp_path / "shared.txt").write_text("x")
    first = '["cp", "../shared.txt", "data/words"]'
    table = f'[generate.first]\ncommand = {first}\noutputs = ["data/words"]\n'
    project.edit("build.toml", "[generate.words]", f"{table}[generate.words]")
    assert generate(project) == ("src/made/x.cpp",)
    (tmp_path / "shared.txt").write_text("y")
    assert generate(project) == ("src/made/y.cpp",)
