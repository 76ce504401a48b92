"""A build that is killed, or runs out of disk, leaves the last variant or the next one."""

import base64
import hashlib
import json
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import REPO, environment, run
from kernel_kiln.variant import install

PHASES = ("configure", "compile", "link", "install")


def build(tiny, *kill):
    result = subprocess.run(
        [sys.executable, REPO / "tests/support/kernels/killed_build.py", *map(str, kill)],
        cwd=tiny.root,
        env=environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    assert result.returncode == (-signal.SIGKILL if kill else 0), result.stdout
    return json.loads(result.stdout.rpartition("report ")[2].splitlines()[0])


def whole_answer(tiny):
    """What the variant says, once its files are known to be just those of its metadata."""
    variant = tiny.variant("torch*")
    found = {
        path.name: base64.b64encode(hashlib.sha256(path.read_bytes()).digest()).decode()
        for path in variant.iterdir()
        if path.name != "metadata.json"
    }
    assert found == tiny.metadata("torch*")["digest"]["files"]
    (library,) = variant.glob("*.so")
    return run(sys.executable, "-IS", "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1])", library)


@pytest.mark.compile
def test_fifty_kills_leave_no_broken_variant_and_the_next_build_works(tiny):
    def edit(number):
        # A flag, so that CMake has to run as well.
        flags = f'cxx-flags = ["-DROUND=\\"{number}\\""]'
        tiny.write("build.toml", original.replace("cxx-flags = []", flags))

    original = (tiny.root / "build.toml").read_text()
    tiny.write("include/value.h", "#define VALUE ROUND\n")
    edit("first")
    cold = build(tiny)
    edit(-1)
    warm = build(tiny)
    generator, seen = random.Random(50), set()
    for number in range(50):
        phase, is_cold = PHASES[number % 4], number % 9 == 0
        edit(number)
        if is_cold:
            shutil.rmtree(tiny.root / "_cmake_build")
        # One moment from each thirteenth of the phase, as long as it took on this machine.
        length = (cold if is_cold and phase != "install" else warm)[phase]
        moment = length * (number // 4 + generator.random()) / 13
        report = build(tiny, phase, moment, generator.choice(["alone", "group"]))
        assert report["phase"] == phase
        answer = whole_answer(tiny)
        assert answer in (str(number - 1), str(number))
        seen.add((phase, report["had_child"], answer == str(number)))
        build(tiny)
        assert whole_answer(tiny) == str(number)
        assert list((tiny.root / "build").iterdir()) == [tiny.variant("torch*")]
    # Each tool was cut short, and installing was, both before and after the swap.
    assert seen >= {(phase, True, False) for phase in PHASES[:3]}
    assert seen >= {("install", False, False), ("install", False, True)}


@pytest.mark.compile
def test_a_full_disk_is_named_and_keeps_the_last_variant(tiny, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    # The mount is private, and ends with the process.
    mounted = ("unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=8m none "$0" && exec "$@"')
    script = REPO / "tests/support/kernels/on_a_small_disk.py"
    support = REPO / "tests/support"
    output = run(*mounted, disk, sys.executable, script, tiny.root, disk, PYTHONPATH=support)
    assert "Traceback" not in output, output
    assert output.count("kiln: error: ") == 4
    assert "No space left on device; free some space" in output


def test_ctrl_c_between_two_renames_brings_the_old_variant_back(tmp_path, monkeypatch):
    target, rename = tmp_path / "variant", Path.rename
    install.replace_folder(target, lambda folder: (folder / "old").touch())

    def interrupted(path, to):
        rename(path, to)
        if path == target:
            raise KeyboardInterrupt

    monkeypatch.setattr(install, "_exchange", lambda *_: False)
    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        install.replace_folder(target, lambda folder: (folder / "new").touch())
    assert list(tmp_path.glob("*/*")) == [target / "old"]
