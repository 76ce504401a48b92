"""`--explain`, `--trace`, `kiln test` and `kiln clean`."""

import fcntl
import json
import time

import psutil
import pytest

from helpers import error_code, explained, kiln, script, wait_for
from watching import watching

ANSWER, REPORT = "src/answer.cpp", "torch-ext/report.cpp"
TEST = """\
    import kernels

    def test_answer(capfd):
        kernels.get_kernel("test/kernel", version=1)
        assert capfd.readouterr().out == "one"

    def test_that_fails():
        assert False
"""


@pytest.fixture
def tested(tiny):
    tiny.edit("build.toml", "[torch]", '[general.hub]\nrepo-id = "test/kernel"\n[torch]')
    tiny.write("tests/test_tiny.py", TEST)
    return tiny


@pytest.mark.compile
def test_explain_gives_the_cause_and_the_cost(tiny):
    assert " MB\n  because it is new" in explained(ANSWER, tiny.build("--explain"))
    assert "nothing was compiled" in tiny.build("--explain")
    tiny.edit("include/value.h", "one", "two")
    output = tiny.build(KILN_EXPLAIN="1")
    assert "because include/value.h changed" in explained(ANSWER, output)
    assert REPORT not in output
    tiny.edit("build.toml", "cxx-flags = []", 'cxx-flags = ["-DX"]')
    assert "because its command changed" in explained(ANSWER, tiny.build("--explain"))


@pytest.mark.compile
def test_a_trace_has_a_slice_for_each_compile(tiny):
    tiny.build("--trace=trace.json", MAX_JOBS=1)
    first, second = json.loads((tiny.root / "trace.json").read_text())["traceEvents"]
    assert {first["name"], second["name"]} == {ANSWER, REPORT}
    assert (first["ph"], first["tid"]) == (second["ph"], second["tid"]) == ("X", 1)
    assert 0 < first["ts"] + first["dur"] <= second["ts"]


@pytest.mark.compile
def test_kiln_test_builds_and_passes_on_pytests_arguments_and_status(tested):
    elsewhere = {"LOCAL_KERNELS": "test/kernel=/nowhere"}
    # Many kernels have a pyproject.toml of their own, which does not name the plugin.
    (tested.root / "pyproject.toml").unlink()
    output = kiln("test", tested.root, "--", "-k", "answer", **elsewhere)
    assert "1 passed" in output
    assert f"kiln: test/kernel is build/{tested.variant().name} ({tested.id})" in output
    assert "1 failed, 1 passed" in kiln("test", "--", "tests", cwd=tested.root, status=1)
    tested.edit(ANSWER, "VALUE;", "typo;")
    output = kiln("test", tested.root, status=1)
    assert (error_code(output), "passed" in output) == ("compile-failed", False)


@pytest.mark.parametrize(
    ("words", "status", "facts"),
    [
        ([], 1, ["[no-project]", " {root},"]),
        (["answer.cpp"], 1, ["[usage]", "-- before answer.cpp"]),
        (["-x"], 2, ["-x", "after --"]),
    ],
)
def test_kiln_test_is_not_pytest(tiny, words, status, facts):
    output = kiln("test", *words, cwd=tiny.root / "src", status=status)
    for fact in facts:
        assert fact.format(root=tiny.root) in output


@pytest.mark.compile
def test_a_save_stops_a_compile_only_if_that_reads_the_file(tested, tmp_path):
    gate, pids, outside = tmp_path / "gate", tmp_path / "pids", tmp_path / "outside.inc"
    body = f'case "$*" in *"-c {ANSWER}"*) echo $$ >> {pids}; flock {gate} true;; esac\n'
    compiler = script(tmp_path / "bin/g++", f'{body}exec g++ "$@"\n')
    outside.write_text("")
    tested.edit(ANSWER, '#include "value.h"', f'#include "value.h"\n#include "{outside}"')

    def held_compile(count):
        wait_for(lambda: pids.exists() and len(pids.read_text().split()) == count)
        return psutil.Process(int(pids.read_text().split()[-1]))

    with gate.open("w") as lock, watching(tested, "-kanswer", CXX=compiler) as watch:
        fcntl.flock(lock, fcntl.LOCK_EX)
        unwanted = held_compile(1)
        tested.edit("include/value.h", "one", "two")
        held_compile(2)
        assert not unwanted.is_running()
        tested.edit("tests/test_tiny.py", "one", "two")
        # Time for the watch to stop this one too, if it were going to.
        time.sleep(0.3)
        fcntl.flock(lock, fcntl.LOCK_UN)
        output = watch.next_round()
        assert ("1 passed" in output, "error" in output) == (True, False)
        assert len(pids.read_text().split()) == 2

        outside.write_text("typo")
        assert error_code(watch.next_round()) == "compile-failed"


@pytest.mark.compile
def test_clean_removes_what_builds_made_but_no_release(tiny):
    before = set(tiny.root.rglob("*"))
    tiny.build("--debug")
    tiny.build()
    kiln("clean", tiny.root)
    assert set(tiny.root.rglob("*")) - before == {tiny.root / "build"}
    tiny.build("--release")
    tiny.write("_cmake_build_notes/mine.txt", "")
    kiln("clean", cwd=tiny.root)
    assert tiny.answer() == "one"
    assert (tiny.root / "_cmake_build_notes/mine.txt").exists()
    assert kiln("clean", tiny.root) == "nothing to remove\n"


def test_clean_refuses_a_folder_that_is_no_kernel(tmp_path):
    assert error_code(kiln("clean", tmp_path, status=1)) == "no-project"
