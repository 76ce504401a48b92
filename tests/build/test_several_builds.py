"""Compiling all the kernels of a repository with one command."""

import fcntl
import os
import re
import signal
import sys

import pytest

from helpers import REPO, Kernel, error_code, kiln, run, script, wait_for
from pages import DOCS, blocks, quotes
from sharing import verdicts

pytestmark = pytest.mark.compile

# It logs the start and the end of each compile and link, and gives others time to overlap.
COUNTING = """
    case "$*" in *" -c "*.cpp*|*link.rsp*) ;; *) exec g++ "$@";; esac
    echo "+ $PWD" >> {log}
    sleep 0.3
    g++ "$@"
    status=$?
    echo "- $PWD" >> {log}
    exit $status
"""


def tiny_kernels(top, *names):
    return [Kernel.copy(REPO / "tests/support/kernels/tiny", top / name) for name in names]


def most_at_once(log, pattern=""):
    running, most = 0, 0
    for line in filter(re.compile(pattern).search, log.read_text().splitlines()):
        running += 1 if line[0] == "+" else -1
        most = max(most, running)
    return most


def test_kernels_share_the_jobs_and_one_error_stops_only_its_own(tmp_path):
    first, broken, last = tiny_kernels(tmp_path / "top", "a", "b", "c")
    broken.write("src/answer.cpp", "#error not today")
    compiler = script(tmp_path / "counting-g++", COUNTING.format(log=tmp_path / "log"))
    output = kiln("compile", tmp_path / "top", "--max-jobs=2", CXX=compiler, status=1)
    assert verdicts(output) == {"a": "ok", "b": "failed", "c": "ok"}
    assert error_code(output) == "kernels-failed"
    assert re.search(r"(?m)^\[b\] src/answer.cpp.*not today", output)
    assert first.answer() == last.answer() == "one"
    assert most_at_once(tmp_path / "log") == 2

    # No two compiles fit in this, so it holds only if the kernels share the budget.
    (tmp_path / "log").unlink()
    for kernel in (first, broken, last):
        kernel.write("src/answer.cpp", 'const char* answer() { return "two"; }')
    kiln("compile", tmp_path / "top", "--max-jobs=3", "--max-memory=1M", CXX=compiler)
    assert most_at_once(tmp_path / "log", "/[abc]$") == 1
    assert broken.answer() == "two"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_build_outlives_the_command(tmp_path, number):
    kernels = tiny_kernels(tmp_path / "top", "a", "b")
    hang = f'case "$*" in *" -c "*.cpp*) touch {tmp_path}/started; exec sleep 600;; esac\n'
    compiler = script(tmp_path / "hanging-g++", f'{hang}exec g++ "$@"')
    command = (sys.executable, "-m", "kernel_kiln", "compile")
    top = Kernel(tmp_path / "top")
    with top.start(*command, CXX=compiler, MAX_JOBS=2, TMPDIR=tmp_path) as process:
        wait_for((tmp_path / "started").exists)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[0]
    for kernel in kernels:
        # Whatever a build starts inherits this lock.
        lock = os.open(kernel.root, os.O_RDONLY)
        fcntl.flock(lock, fcntl.LOCK_EX)
        os.close(lock)


def test_the_how_to_works_as_written(tmp_path):
    (_, start), *steps = blocks((DOCS / "guide/several-kernels.md").read_text())
    run("bash", "-ec", start, cwd=tmp_path)
    top, output = Kernel(tmp_path / "my-kernels"), ""
    for kind, code in steps:
        if kind == "sh":
            output = top.run("bash", "-ec", code)
        elif kind == "text":
            assert all(quotes(line, output) for line in code.splitlines()), output
        else:
            with (top.root / code.partition("\n")[0].split()[-1]).open("a") as file:
                file.write(code)
    assert "[first] [" in output
    assert "compiled ../common/threshold.cpp" in output
    assert output.count(" passed") == 2
