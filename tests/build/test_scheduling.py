"""Jobs fit the cores and the memory. A stand-in compiler uses a known amount of each."""

import os
import sys

import pytest

from helpers import compiled, error_code, script
from kernel_kiln.util.capacity import available_memory, usable_cores

ANSWER, REPORT = "src/answer.cpp", "torch-ext/report.cpp"
GB = 1 << 30


def stand_in(tmp_path, body):
    """A g++ that first runs `body` for each source, with `$name` set."""
    text = f"""\
        cd_back=$PWD
        case "$*" in *"-MT object"*)
          name=$(echo "$*" | sed 's/.* -c [^ ]*\\/\\([a-z]*\\).cpp .*/\\1/')
          cd {tmp_path}; {body}
          cd "$cd_back" ;;
        esac
        exec g++ "$@"
    """
    return script(tmp_path / "cxx", text)


def touch_all(kernel, *sources):
    for source in (ANSWER, REPORT, *sources):
        kernel.edit(source, "\n", "\n\n")


@pytest.mark.compile
def test_jobs_fit_the_cap_by_their_recorded_peaks(tiny, tmp_path):
    # It holds 300 MB, and gives the other job some seconds to start beside it.
    hog = f"{sys.executable} -c 'b\"x\" * (300 << 20)'"
    wait = 'for i in $(seq $TENTHS); do [ "$(grep -c start log)" = 2 ] || sleep 0.1; done'
    compiler = stand_in(tmp_path, f"echo start >> log; {hog}; {wait}; echo end >> log")
    tiny.variables = {"CXX": compiler, "MAX_JOBS": 2}
    # Until it has run, a source is taken to need far more.
    for cap, second_event in [("700M", "end"), ("700M", "start"), ("500M", "end")]:
        (tmp_path / "log").write_text("")
        touch_all(tiny)
        tiny.build("--max-memory", cap, TENTHS=300 if second_event == "start" else 20)
        assert (tmp_path / "log").read_text().split()[1] == second_event


@pytest.mark.compile
@pytest.mark.extended
def test_the_longest_job_starts_first(tiny, tmp_path):
    compiler = stand_in(tmp_path, "echo $name >> log; [ -e slow-$name ] && sleep 3")
    tiny.variables = {"CXX": compiler, "MAX_JOBS": 1}
    for slow in ("answer", "report"):
        (tmp_path / f"slow-{slow}").touch()
        touch_all(tiny)
        tiny.build()
        (tmp_path / f"slow-{slow}").unlink()
        (tmp_path / "log").unlink()
        touch_all(tiny)
        tiny.build()
        assert (tmp_path / "log").read_text().split()[0] == slow


@pytest.mark.compile
def test_a_killed_compiler_is_named_and_tried_alone(tiny, tmp_path):
    body = """\
        if [ $name = report ]; then
          touch busy; until [ -e killed ]; do sleep 0.1; done; sleep 1; rm busy
        elif [ -e killed ]; then [ -e busy ] && exit 1
        else until [ -e busy ]; do sleep 0.1; done; touch killed; kill -9 $$; fi"""
    output = tiny.build(CXX=stand_in(tmp_path, body), MAX_JOBS=2)
    assert f"the compiler of {ANSWER} ran out of memory; trying it alone" in output
    assert (compiled(output), tiny.answer()) == ([ANSWER, REPORT], "one")


@pytest.mark.compile
def test_a_compiler_that_is_killed_even_alone_fails_the_build(tiny, tmp_path):
    output = tiny.build(CXX=stand_in(tmp_path, "[ $name = answer ] && kill -9 $$"), status=1)
    assert f"{ANSWER} is out of memory even alone" in output
    assert error_code(output) == "compile-failed"


@pytest.mark.compile
def test_an_error_shows_while_other_jobs_still_run(tiny, tmp_path):
    hold = "[ $name = report ] && for i in $(seq 600); do [ -e release ] || sleep 0.1; done"
    tiny.edit(ANSWER, "VALUE;", "typo;")
    build = tiny.start(CXX=stand_in(tmp_path, f"{hold}; touch ran-$name"), MAX_JOBS=2)
    try:
        assert any("typo" in line for line in build.stdout)
        assert not (tmp_path / "ran-report").exists()
    finally:
        (tmp_path / "release").touch()
        build.communicate()


@pytest.mark.parametrize(
    ("files", "cores", "memory"),
    [
        ({}, 64, 16 * GB),
        ({"a/b/memory.max": "max", "a/b/memory.current": 1, "a/b/cpu.max": "max 100"}, 64, 16 * GB),
        ({"a/memory.max": 4 * GB, "a/memory.current": GB, "a/cpu.max": "250 100"}, 3, 3 * GB),
        (
            {"memory.max": 4 * GB, "memory.current": 4 * GB, "memory.stat": f"inactive_file {GB}"},
            64,
            GB,
        ),
        (
            {
                "memory/old/memory.limit_in_bytes": 2 * GB,
                "memory/old/memory.usage_in_bytes": GB,
                "cpu,cpuacct/old/cpu.cfs_quota_us": 200,
                "cpu,cpuacct/old/cpu.cfs_period_us": 100,
            },
            2,
            GB,
        ),
    ],
)
def test_cgroups_of_both_versions_limit_the_machine(tmp_path, monkeypatch, files, cores, memory):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    system = {
        "proc/meminfo": f"MemTotal: 99999999 kB\nMemAvailable: {16 << 20} kB",
        "proc/self/cgroup": "4:memory:/old\n3:cpu,cpuacct:/old\n0::/a/b",
        **{f"sys/fs/cgroup/{name}": text for name, text in files.items()},
    }
    for name, text in system.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert (usable_cores(tmp_path), available_memory(tmp_path)) == (cores, memory)
