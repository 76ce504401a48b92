"""The process layer, its debug log, and `memo`."""

import sys
from pathlib import Path

import pytest

from helpers import wait_for, warning_codes
from kernel_kiln.util import process
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.util.storage import memo


def code_of(call):
    with pytest.raises(KilnError) as raised:
        call()
    return raised.value.diagnostic.code


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] == "Z"
    except OSError:
        return True


def test_each_way_to_fail_has_its_code():
    assert code_of(lambda: process.capture(["false"])) == "tool-failed"
    assert code_of(lambda: process.capture(["/no/such/program"])) == "tool-missing"


def test_a_time_limit_ends_the_children_of_the_child_too(tmp_path):
    command = ["sh", "-c", "sleep 600 & echo $! > pid; wait"]
    assert code_of(lambda: process.run(command, timeout=3, cwd=tmp_path)) == "tool-timeout"
    wait_for(lambda: has_ended(int((tmp_path / "pid").read_text())))


def test_the_log_has_each_command_and_its_status_but_no_password(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_DEBUG_LOG", str(tmp_path / "log"))
    process.run(["sh", "-c", "exit 3", "https://user:secret@example.org/a"], timeout=None)
    started, ended = (tmp_path / "log").read_text().splitlines()
    assert started.endswith("sh -c 'exit 3' https://example.org/a")
    assert "ended with 3" in ended


def test_a_log_that_cannot_be_written_is_one_warning(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("KILN_DEBUG_LOG", str(tmp_path / "missing/log"))
    assert process.capture(["echo", "done"]) == "done\n"
    assert warning_codes(capsys.readouterr().err) == ["bad-setting"]


def test_memo_computes_again_only_when_it_must(tmp_path):
    store, answers = tmp_path / "memo", iter(range(sys.maxsize))

    def ask(key, **rules):
        return memo(store, key, lambda: next(answers), **rules)

    assert [ask("a"), ask("a"), ask("b"), ask("b")] == [0, 0, 1, 1]
    assert [ask("b", is_current=lambda value: value > 1), ask("b")] == [2, 2]
    assert [ask("c", may_keep=lambda _: False), ask("c")] == [3, 4]
    for expected, damage in enumerate(["", "[]", '{"key": 1}'], 5):
        store.write_text(damage)
        assert ask("c") == expected
