"""Choosing a GPU, with a stand-in for NVIDIA's driver, and the lock on each."""

import getpass
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import environment, run, wait_for, warning_codes
from kernel_kiln.verify.gpus import VisibleGpu, choose_gpu, locked
from traces import refused

FIRST = VisibleGpu("GPU-ab000102-0304-0506-0708-090a0b0c0d0e", "Toy 0")
SECOND = VisibleGpu("GPU-ab100102-0304-0506-0708-090a0b0c0d0e", "Toy 1")
DRIVER = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
static const char* visible(void) { return getenv("CUDA_VISIBLE_DEVICES") ?: "0,1"; }
int cuInit(unsigned flags) { return getenv("BROKEN") ? 803 : *visible() ? 0 : 100; }
int cuDeviceGetCount(int* count) { *count = (strlen(visible()) + 1) / 2; return 0; }
int cuDeviceGet(int* device, int index) { *device = visible()[2 * index] - '0'; return 0; }
int cuDeviceGetAttribute(int* value, int which, int device) { *value = 9; return 0; }
int cuDeviceGetName(char* name, int size, int device) { sprintf(name, "Toy %d", device); return 0; }
int cuDeviceGetUuid(char* uuid, int device) {
  for (int i = 0; i < 16; i++) uuid[i] = i == 0 ? 0xab : i == 1 ? 16 * device : i - 1;
  return 0;
}
int cuDeviceGetUuid_v2(char* uuid, int device) {
  cuDeviceGetUuid(uuid, device);
  if (getenv("PARTITIONED")) uuid[0] = 0xcd;
  return 0;
}
"""
HOLD = """
import sys
from pathlib import Path
from kernel_kiln.verify.gpus import VisibleGpu, locked
with locked(VisibleGpu(*sys.argv[1:3]), Path(sys.argv[3])):
    print("holding", flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    (folder / "driver.c").write_text(DRIVER)
    run("gcc", "-shared", "-fPIC", "driver.c", "-o", "libcuda.so.1", cwd=folder)
    return environment(LD_LIBRARY_PATH=folder, CUDA_VISIBLE_DEVICES=None)


@pytest.mark.compile
@pytest.mark.parametrize(
    ("wanted", "gpu"),
    [(None, FIRST), ("1", SECOND), (SECOND.uuid, SECOND), ("gpu-AB1", SECOND), ("ab0", FIRST)],
)
def test_a_gpu_is_chosen_by_index_or_uuid(machine, wanted, gpu):
    assert choose_gpu(wanted, machine) == gpu


@pytest.mark.compile
@pytest.mark.parametrize(
    ("wanted", "cause"), [("2", "no"), ("-1", "no"), ("", "no"), ("GPU-ab", "several")]
)
def test_a_wrong_choice_lists_the_gpus(machine, wanted, cause):
    with refused("no-gpu", f"names {cause} GPU") as error:
        choose_gpu(wanted, machine)
    assert f"0 (Toy 0, {FIRST.uuid}), 1 (Toy 1, {SECOND.uuid})" in str(error.value)


@pytest.mark.compile
def test_only_visible_gpus_count(machine, capsys):
    assert choose_gpu("0", machine | {"CUDA_VISIBLE_DEVICES": "1"}) == SECOND
    hidden = machine | {"CUDA_VISIBLE_DEVICES": ""}
    assert choose_gpu(None, hidden) is None
    with refused("no-gpu", r"none is visible.*CUDA_VISIBLE_DEVICES is ''"):
        choose_gpu("0", hidden)
    assert capsys.readouterr().err == ""


@pytest.mark.compile
def test_a_broken_driver_is_not_silently_taken_for_none(machine, capsys):
    assert choose_gpu(None, machine | {"BROKEN": "1"}) is None
    output = capsys.readouterr().err
    assert warning_codes(output) == ["no-gpu"]
    assert "803" in output


@pytest.mark.compile
def test_a_mig_instance_has_its_own_uuid(machine):
    assert choose_gpu(None, machine | {"PARTITIONED": "1"}).uuid == f"MIG-cd{FIRST.uuid[6:]}"


class Run:
    def __init__(self, gpu, folder, log):
        self._log = log
        with log.open("w") as output:
            command = [sys.executable, "-c", HOLD, *gpu, folder]
            self.process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=output
            )

    def until(self, text, times=1):
        wait_for(lambda: f"\n{self._log.read_text()}".count(f"\n{text}") >= times)
        return self._log.read_text()

    def end(self):
        self.process.kill()
        self.process.communicate()


@pytest.fixture
def start(tmp_path):
    runs = []

    def start(gpu):
        runs.append(Run(gpu, tmp_path / "locks", tmp_path / f"log{len(runs)}"))
        return runs[-1]

    yield start
    for each in runs:
        if each.process.returncode is None:
            each.end()


def test_a_second_run_names_the_holder_and_waits_until_that_is_killed(start):
    first = start(FIRST)
    first.until("holding")
    second = start(FIRST)
    assert start(SECOND).until("holding") == "holding\n"
    (said,) = second.until("kiln: waiting for Toy 0").splitlines()
    assert f"held by {getpass.getuser()}, pid {first.process.pid}, since 2" in said
    assert "import VisibleGpu, locked" in said
    first.end()
    second.until("holding")
    assert f"pid {second.process.pid}," in start(FIRST).until("kiln: waiting")


def test_a_failed_run_frees_the_lock_even_if_its_child_lives(start, tmp_path):
    with pytest.raises(ZeroDivisionError), locked(FIRST, tmp_path / "locks"):
        (lock,) = (tmp_path / "locks").iterdir()
        (opened,) = [fd for fd in Path("/dev/fd").iterdir() if fd.resolve() == lock.resolve()]
        child = subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[int(opened.name)])
        raise ZeroDivisionError
    with child:
        assert start(FIRST).until("holding") == "holding\n"


def test_a_waiting_run_follows_a_lock_that_was_deleted(start, tmp_path):
    first = start(FIRST)
    first.until("holding")
    second = start(FIRST)
    second.until("kiln: waiting")
    (lock,) = (tmp_path / "locks").iterdir()
    lock.unlink()
    with locked(FIRST, lock.parent):
        first.end()
        assert f"pid {os.getpid()}," in second.until("kiln: waiting", times=2)
    second.until("holding")


def test_every_user_may_take_the_lock_whatever_the_umask(tmp_path):
    before = os.umask(0o077)
    try:
        with locked(FIRST, tmp_path):
            (lock,) = tmp_path.iterdir()
    finally:
        os.umask(before)
    assert (stat.S_IMODE(lock.stat().st_mode), lock.read_text()) == (0o666, "")


@pytest.mark.parametrize(
    "plant",
    [
        os.symlink,
        os.link,
        lambda target, lock: lock.symlink_to(f"{target}.absent"),
        lambda _, lock: os.mkfifo(lock),
        lambda _, lock: lock.mkdir(),
    ],
)
def test_what_is_planted_in_the_folder_is_not_followed(tmp_path, plant):
    target, lock = tmp_path / "notes", tmp_path / f"kiln-{FIRST.uuid}.lock"
    target.write_text("mine")
    target.chmod(0o600)
    plant(target, lock)
    with refused("gpu-lock", "--lock-directory"), locked(FIRST, tmp_path):
        pytest.fail("the run started")
    assert (target.read_text(), stat.S_IMODE(target.stat().st_mode)) == ("mine", 0o600)
    assert set(tmp_path.iterdir()) == {target, lock}
