"""What a build shows while it runs."""

import re

import pytest

from kernel_kiln.compile.progress import Progress
from kernel_kiln.util.state import BuildState, UnitFile


def counts(output):
    return re.findall(r"(?m)^\[(\d+/\d+)\] compiled", output)


@pytest.mark.compile
def test_only_real_compiles_are_counted(tiny, tmp_path):
    tiny.write("src/more.cpp", "")
    tiny.edit("build.toml", '"src/answer.cpp"', '"src/answer.cpp", "src/more.cpp"')
    assert counts(tiny.build(KILN_DEBUG_LOG="debug.log")) == ["1/3", "2/3", "3/3"]
    # The launchers log too, although they run in another folder.
    assert " -c src/more.cpp " in (tiny.root / "debug.log").read_text()

    # Ninja starts a launcher for a file that was only touched.
    tiny.write("src/more.cpp", "int more;")
    for name in ("src/answer.cpp", "torch-ext/report.cpp"):
        (tiny.root / name).touch()
    assert counts(tiny.build()) == ["1/1"]

    tiny.edit("build.toml", "cxx-flags = []", 'cxx-flags = ["-DCHANGED"]')
    assert counts(tiny.build()) == ["1/2", "2/2"]


def test_a_long_silence_gives_few_short_lines(tmp_path, capsys):
    state = BuildState(tmp_path)
    state.units.mkdir(parents=True)
    for number in range(16):
        state.unit_file("cpu", f"{number}.cpp", UnitFile.RUNNING).write_text(f"{number}.cpp")
    progress, seconds = Progress(state, "compiling"), 0
    while (seconds := seconds + progress.patience) < 600:
        progress.break_silence()
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 5
    assert lines[0].count(".cpp") == 3
    assert lines[0].endswith("and 13 more")
