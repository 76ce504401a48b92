"""What Kiln makes of the sanitizer's and the profiler's answers.

Scripts stand in for those programs, so nothing here shows what they find on a GPU.
"""

import pytest

from helpers import environment, error_code, script
from kernel_kiln.cli.main import main
from kernel_kiln.settings import read_settings
from kernel_kiln.verify import commands, session
from kernel_kiln.verify.candidates import Selection, trace_candidates
from kernel_kiln.verify.gpus import VisibleGpu
from kernel_kiln.verify.isolation import Worker
from kernel_kiln.verify.messages import CheckOptions
from kernel_kiln.verify.runner import rows_of
from traces import DOUBLE, TraceFolder, refused

CLEAN = "========= ERROR SUMMARY: 0 errors"
OVERRUN = """\
========= Invalid __global__ write of size 4 bytes
=========     at twice(float *)+0x70 in main.cu:12
=========     by thread (0,0,0) in block (0,0,0)
========= ERROR SUMMARY: 1 error"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return TraceFolder(tmp_path / "trace").define().add_workload("first").solve("only", DOUBLE)


@pytest.fixture
def toolkit(tmp_path, monkeypatch):
    """An empty one, which is the only place to look."""
    monkeypatch.setattr(commands, "SYSTEM", tmp_path / "system")
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))
    monkeypatch.delenv("CUDA_PATH", raising=False)
    return tmp_path / "cuda"


@pytest.mark.parametrize(
    ("body", "before", "after", "status", "message"),
    [
        ("return 2 * x", "", CLEAN, "PASSED", ""),
        ("return x", "", CLEAN, "INCORRECT_NUMERICAL", "15 of 15"),
        ("return 2 * x", "", OVERRUN, "SANITIZER_ERROR", "4 bytes at twice(float *)+0x70 in main"),
        ("raise OSError('launch failure')", OVERRUN, "", "SANITIZER_ERROR", "Invalid __global__"),
        ("raise OSError('no kernel ran')", "", CLEAN, "RUNTIME_ERROR", "no kernel ran"),
        ("return 2 * x", "", "", "SANITIZER_ERROR", "did not count 0 errors"),
    ],
)
def test_only_a_count_of_no_errors_passes(folder, tmp_path, body, before, after, status, message):
    folder.solve("only", f"def run(x, fault): {body}")
    sanitizer = script(tmp_path / "sanitizer", f"echo '{before}'\n\"$@\"\necho '{after}'\n")
    selection = Selection("", "", None, "reference", None)
    (candidate,) = trace_candidates(folder.root, selection, read_settings({}), "cpu", 300)
    worker = Worker(environment(), 300, [str(sanitizer)])
    ((_, row),) = rows_of(candidate, candidate.build(), worker, CheckOptions("cpu", sanitize=True))
    assert row["status"] == status
    assert message in row.get("message", "")


def test_the_toolkit_comes_before_the_path(toolkit, tmp_path):
    settings = read_settings({"CUDA_HOME": str(toolkit)})
    with refused("tool-missing", "ncu"):
        commands.find_instrument("ncu", settings)
    for place in (tmp_path / "path/ncu", toolkit / "bin/ncu"):
        script(place, "")
        assert commands.find_instrument("ncu", settings) == place


@pytest.mark.parametrize(
    ("words", "installed", "code", "fact"),
    [
        (["verify", "--sanitize"], "ncu", "tool-missing", "cuda-sanitizer-api"),
        (["profile"], "compute-sanitizer", "tool-missing", "nsight-compute"),
        (["profile", "--output=notes.txt"], "ncu", "usage", "notes.txt"),
    ],
)
def test_a_run_is_refused_before_it_starts(
    folder, toolkit, monkeypatch, capsys, words, installed, code, fact
):
    monkeypatch.setattr(session, "pick_gpu", lambda *_, **__: VisibleGpu("GPU-none", "a stand-in"))
    script(toolkit / "bin" / installed, "exit 1")
    with pytest.raises(SystemExit, match="1"):
        main([*words, str(folder.root)])
    output = capsys.readouterr().err
    assert error_code(output) == code
    assert fact in output
