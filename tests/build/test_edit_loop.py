"""`--explain`, `--trace`, `kiln test` and `kiln clean`."""

import json
import signal
import sys

import pytest

from helpers import error_code, explained, kiln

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
def test_watching_runs_on_each_save_and_outlives_mistakes(tested):
    watch = tested.start(sys.executable, "-m", "kernel_kiln", "test", "--watch", "--", "-kanswer")

    def next_round():
        output = ""
        while not (line := watch.stdout.readline()).startswith("kiln: watching"):
            assert line, f"it stopped watching:\n{output}"
            output += line
        return output

    try:
        assert "1 passed" in next_round()
        for name, old, new, expected in [
            ("include/value.h", "one", "two", "1 failed"),
            ("build.toml", "[torch]", "[torch", "[config-syntax]"),
            ("build.toml", "[torch\n", "[torch]\n", "1 failed"),
            ("tests/test_tiny.py", "one", "two", "1 passed"),
        ]:
            tested.edit(name, old, new)
            assert expected in next_round()
    finally:
        watch.send_signal(signal.SIGINT)
    assert "Traceback" not in watch.communicate()[0]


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
