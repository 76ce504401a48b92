"""`kiln test --watch`, and the warm process that runs pytest."""

import fcntl
import json
import os
import pty
import re
import signal
import subprocess
import sys
import termios
import time
from contextlib import suppress

import psutil
import pytest

from helpers import environment, error_code, run, wait_for
from kernel_kiln.watch import events
from kernel_kiln.watch.saves import Saves
from kernel_kiln.watch.warm.remembered import recall, remember
from watching import KILN_TEST, watching

TEST = "tests/test_it.py"
REPORTING = """\
    import json, os, sys, torch

    def test_it(kernel):
        assert not hasattr(torch, "left_over")
        torch.left_over = True
        assert os.getcwd() in sys.path and sys.argv[0].endswith("pytest/__main__.py")
        facts = {"warm": os.getppid(), "seed": torch.initial_seed()}
        print("facts:", json.dumps(facts | {"threads": torch.get_num_threads()}))
"""
# It starts a process that ignores SIGTERM and loses its parent, and one in a session of its own.
HANGING = """\
    import subprocess, time
    subprocess.run("trap '' TERM INT HUP; sleep 600 &", shell=True)
    subprocess.Popen(["sleep", "600"], start_new_session=detach)
    print("hanging", flush=True)
    time.sleep(600)
"""


@pytest.fixture
def project(noarch):
    for path in noarch.root.glob("tests/*.py"):
        path.unlink()
    noarch.write(TEST, REPORTING)
    return noarch


@pytest.fixture
def without_torch(project, tmp_path):
    """Quicker to start, too."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text("import sys; sys.modules['torch'] = None")
    project.variables["PYTHONPATH"] = tmp_path / "site"
    return project


def facts(output):
    assert " 1 passed in " in output, output
    return json.loads(re.search("facts: (.*)", output)[1])


def save_again(project):
    (project.root / TEST).touch()


def have_ended(processes):
    def has_ended(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    return all(map(has_ended, processes))


def test_each_run_is_a_fresh_fork_until_the_environment_changes(project, tmp_path):
    (tmp_path / "site").mkdir()
    with watching(project, "-s", PYTHONPATH=tmp_path / "site") as watch:
        first = facts(watch.next_round())

        project.write("tests/new/test_crash.py", "import os; os.kill(os.getpid(), 11)")
        assert error_code(watch.next_round()) == "test-crashed"

        project.write("tests/new/.saved", HANGING.replace("detach", "True"))
        (project.root / "tests/new/.saved").rename(project.root / "tests/new/test_crash.py")
        watch.read_until("hanging")
        outdated = psutil.Process(first["warm"]).children(recursive=True)
        project.write("tests/new/test_crash.py", "")
        second = facts(watch.next_round())
        assert len(outdated) == 3 and have_ended(outdated)
        assert (second["warm"], second["seed"] != first["seed"]) == (first["warm"], True)

        project.edit("build.toml", "[torch-noarch]", "[torch-noarch")
        assert error_code(watch.next_round()) == "config-syntax"
        (tmp_path / "site/new-1.0.dist-info").mkdir()
        (tmp_path / "site/new-1.0.dist-info/METADATA").write_text("Name: new\nVersion: 1.0\n")
        project.edit("build.toml", "[torch-noarch", "[torch-noarch]")
        assert facts(watch.next_round())["warm"] != first["warm"]


def test_a_conftest_sets_variables_before_torch_reads_them(project, tmp_path):
    project.write("tests/conftest.py", "import os; os.environ['OMP_NUM_THREADS'] = '1'")
    variables = {"OMP_NUM_THREADS": 2, "XDG_CACHE_HOME": tmp_path}
    output = project.run(*KILN_TEST, "--", "-s", **variables)
    assert ("OMP_NUM_THREADS" in output, facts(output)["threads"]) == (True, 1)
    # The next time, the warm process knows.
    output = project.run(*KILN_TEST, "--", "-s", **variables)
    assert ("OMP_NUM_THREADS" in output, facts(output)["threads"]) == (False, 1)


def test_a_secret_that_a_conftest_sets_is_not_remembered(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    harmless = {"CUDA_VISIBLE_DEVICES": "0,1", "MY_SWITCH": "1"}
    remember(tmp_path, {}, {"torch": harmless | {"HF_TOKEN": "hf_abc"}})
    assert recall(tmp_path, {}) == {"torch": harmless}


def test_a_file_of_the_project_hides_a_preloaded_module_as_with_plain_pytest(without_torch):
    without_torch.write("iniconfig.py", "raise SystemExit(42)")
    without_torch.run(*KILN_TEST, status=42)


def test_a_changed_module_is_imported_again_and_an_idle_watch_sleeps(without_torch, tmp_path):
    module = tmp_path / "site/sympy.py"
    module.write_text("value = 1")
    without_torch.write("node_modules/package/setup.py", "")
    without_torch.write("tests/conftest.py", "import os, sympy; os.write(2, b'%d!' % sympy.value)")
    with watching(without_torch, "-s", "--help") as watch:
        assert "1!" in watch.next_round()
        module.write_text("value = 22")
        save_again(without_torch)
        assert "22!" in watch.next_round()

        kiln = psutil.Process(watch.process.pid)
        both = [kiln, *kiln.children()]
        wait_for(lambda: all(each.status() in ("sleeping", "zombie") for each in both))
        switches = [each.num_ctx_switches() for each in both]
        without_torch.write("node_modules/package/setup.py", "changed")
        time.sleep(0.5)
        assert [each.num_ctx_switches() for each in both] == switches


def test_on_a_terminal_neither_a_save_nor_ctrl_c_ends_a_debugger(project):
    project.write(TEST, "def test_it():\n    breakpoint()\n")
    terminal, theirs = pty.openpty()

    def take_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        fcntl.ioctl(0, termios.TIOCSCTTY)

    def read_until(text, typed=b""):
        os.write(terminal, typed)
        output = b""
        while text not in output:
            try:
                output += os.read(terminal, 1)
            except OSError:
                pytest.fail(f"it ended:\n{output.decode()}")
        return output

    process = subprocess.Popen(
        [*KILN_TEST, "--watch", "--", "-s"],
        cwd=project.root,
        env=environment(TERM="xterm", NO_COLOR=None, PY_COLORS=None),
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        start_new_session=True,
        preexec_fn=take_terminal,
    )
    os.close(theirs)
    try:
        assert b"\x1b[1m" in read_until(b"(Pdb) ")
        project.write(TEST, "import time\ndef test_it():\n    print('asleep'); time.sleep(600)\n")
        read_until(b"(Pdb) ", typed=b"p 1\n")
        wait_for(lambda: psutil.Process(process.pid).children(True)[-1].status() == "sleeping")
        read_until(b"(Pdb) ", typed=b"\x03")
        read_until(b"42", typed=b"p 6 * 7\n")
        assert b"1 passed" in read_until(b"asleep", typed=b"continue\n")
        assert b"no tests ran" in read_until(b"kiln: interrupted", typed=b"\x03")
        assert process.wait() == 130
    finally:
        process.kill()
        os.close(terminal)


@pytest.mark.parametrize(
    ("send", "number", "options"),
    [
        (os.kill, signal.SIGTERM, []),
        (os.killpg, signal.SIGKILL, ["--watch"]),
        (os.killpg, signal.SIGHUP, ["--watch"]),
    ],
)
def test_no_process_is_left_behind(without_torch, send, number, options):
    without_torch.write("tests/conftest.py", HANGING.replace("detach", str(send is os.kill)))
    with subprocess.Popen(
        [*KILN_TEST, *options, "--", "-s"],
        cwd=without_torch.root,
        env=environment(**without_torch.variables),
        stdout=subprocess.PIPE,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    ) as process:
        assert b"hanging\n" in process.stdout
        started = psutil.Process(process.pid).children(recursive=True)
        send(process.pid, number)
    assert len(started) >= 4
    wait_for(lambda: have_ended(started))


def test_what_a_build_leaves_running_ends_with_the_watch():
    code = (
        "import os, subprocess, psutil; from kernel_kiln.watch.builds import Builds\n"
        "builds, wait = Builds(), lambda channel: channel.poll(None)\n"
        "pid = builds.run(lambda: subprocess.Popen(['sleep', '600'], process_group=0).pid, wait)\n"
        "assert builds.run(lambda: 42, wait) == 42 and psutil.pid_exists(pid)\n"
        "print(pid, flush=True); os.kill(os.getpid(), 9)"
    )
    pid = int(run(sys.executable, "-c", code, status=-signal.SIGKILL))
    wait_for(lambda: not psutil.pid_exists(pid))


def test_a_network_file_system_is_polled(project, monkeypatch, capsys):
    monkeypatch.setattr(events, "_remote_devices", lambda: {project.root.stat().st_dev})
    saves = Saves(project.root)
    saves.begin_round()
    assert "polls" in capsys.readouterr().err
    project.write(TEST, "")
    saves.wait()
    assert list(saves.edits()) == [str(project.root / TEST)]
