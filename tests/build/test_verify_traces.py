"""`kiln verify` and `kiln bench` on Trace folders."""

import json
import re
import signal
import subprocess
import sys

import psutil
import pytest
import torch
from safetensors.torch import save_file

from helpers import environment, error_code, error_line, wait_for
from kernel_kiln.workloads import record
from traces import DOUBLE, FAULTS, TraceFolder, by_uuid, read_rows


@pytest.fixture
def folder(tmp_path):
    return TraceFolder(tmp_path / "trace")


@pytest.fixture
def solved(folder):
    return folder.define().add_workload("first").solve("right", DOUBLE)


@pytest.mark.compile
def test_each_planted_bug_is_caught_and_costs_one_row(folder):
    rows = folder.plant("main.cpp").rows("bench", "--timeout=5", status=1)
    assert by_uuid(rows) == FAULTS
    messages = by_uuid(rows, "message")
    assert "1 of 15 elements are wrong; the worst is y[2, 4]" in messages["last-element"]
    assert "y[2, 4] = nan" in messages["unwritten"]
    assert messages["altered-input"] == "wrote to the input x"
    assert messages["past-the-end"] == "wrote 4 bytes past the end of y"
    assert messages["before-the-start"] == "wrote 4 bytes before the start of y"
    assert "SIGSEGV" in messages["crash"]
    assert "in twice(float*" in folder.output
    assert [row["uuid"] for row in rows if "timings" in row] == ["none", "none-again"]
    assert "2 passed, 7 failed" in folder.output


def test_errors_of_form_and_of_other_solutions_stay_apart(folder):
    source = """
        import sys, torch
        def run(x, fault):
            print("noise on standard output")
            if fault == 5:
                sys.exit(0)
            if fault == 6:
                out = torch.empty_like(x)
                out[1:] = 2 * x[1:]
                return out
            return [2 * x, (2 * x, x), (2 * x).T, (2 * x).double(), "text"][fault]
    """
    folder.define().solve("a-odd", source).solve("b-broken", "def run(:").solve("c-right", DOUBLE)
    folder.solve("d-gpu", "__global__ void run() {}", "main.cu")
    for fault in range(7):
        folder.add_workload(f"w{fault}", fault)
    rows = folder.rows("verify", status=1)
    assert [row["status"] for row in rows] == [
        *("PASSED", "INCORRECT_SHAPE", "INCORRECT_SHAPE", "INCORRECT_DTYPE", "INCORRECT_DTYPE"),
        *("RUNTIME_ERROR", "INCORRECT_NUMERICAL"),
        *["COMPILE_ERROR"] * 7,
        *["PASSED"] * 7,
    ]
    assert rows[6]["correctness"]["wrong"] == 5
    assert "noise on standard output" in rows[1]["log"]
    assert re.search(r"GPU.*: d-gpu", folder.output)


def test_a_solution_that_is_right_only_at_first_fails(solved):
    remembering = """
        known = {{}}
        def run(x, fault):
            return known.setdefault({}, 2 * x)
    """
    solved.solve("by-shape", remembering.format("x.shape"))
    solved.solve("by-address", remembering.format("x.data_ptr()"))
    tiring = """
        import itertools
        calls = itertools.count()
        def run(x, fault):
            return 2 * x if next(calls) < 9 else x
    """
    solved.solve("tiring", tiring).define("unused").solve("idle", DOUBLE, definition="unused")
    rows = {row["solution"]: row for row in solved.rows("bench", "--skip=values", status=1)}
    assert [name for name, row in rows.items() if "timings" in row] == ["right"]
    assert "new values" in rows["by-shape"]["message"]
    assert "new values" in rows["by-address"]["message"]
    assert "after it was timed" in rows["tiring"]["message"]
    assert re.search(r"\[not-verified\] .*: idle", solved.output)


def test_a_failed_call_says_what_to_fix_and_which_workload(solved):
    solved.solve("right", DOUBLE, destination_passing_style=True)
    solved.solve("raising", "def run(x, fault): return 1 / fault")
    raising, returning = solved.rows("verify", status=1)
    assert "kernel_kiln/" not in raising["log"]
    assert "main.py" in raising["log"]
    assert re.search(r"\(x, fault, y\).*destination_passing_style to false", returning["message"])
    assert "rows=3 (first): " in solved.output


def test_a_tolerance_that_proves_nothing_is_pointed_out(solved):
    tolerance = {"atol": 100, "rtol": None, "required_matched_ratio": 1.0}
    solved.write("tasks/double.json", {"tolerance": tolerance})
    assert "zeros would pass for y" in solved.kiln("verify", status=1)


def test_a_capture_root_that_gives_nothing_is_refused(solved, tmp_path):
    (tmp_path / "empty").mkdir()
    output = solved.kiln("verify", f"--capture-root={tmp_path}/empty", status=1)
    assert error_code(output) == "usage"
    assert f"{tmp_path}/empty" in error_line(output)


def test_a_bad_workload_is_not_blamed_on_the_solution(folder):
    reference = """import torch
def run(x, fault):
    assert not torch.backends.cuda.matmul.allow_tf32
    return [2 * x, x / 0 * 0, x.half()][fault]
"""
    source = """
        import torch
        torch.set_float32_matmul_precision("high")
        def run(x, fault):
            assert torch.backends.cuda.matmul.allow_tf32
            return 2 * x
    """
    folder.define(reference=reference).solve("tf32", source)
    for fault, name in enumerate(("right", "all-nan", "dtype", "raises")):
        folder.add_workload(name, fault)
    folder.add_workload("absent", x={"type": "safetensors", "path": "no.st", "tensor_key": "x"})
    messages = by_uuid(rows := folder.rows("verify", status=1), "message")
    assert [row["status"] for row in rows] == ["PASSED", *["BAD_WORKLOAD"] * 4]
    assert "all NaN" in messages["all-nan"]
    assert "is float16 [3, 5], and the definition has float32 [3, 5]" in messages["dtype"]
    assert "in the reference: IndexError" in messages["raises"]
    assert "no.st is missing" in messages["absent"]


def test_selection_and_the_tolerance_of_a_task(solved):
    solved.add_workload("second").add_workload("second-too")
    solved.solve("rough", "def run(x, fault): return 2.01 * x")
    flags = ("--validation-only", "--solution=rou", "--workload=double/sec", "--limit=1")
    (row,) = solved.rows("bench", *flags, status=1)
    assert (row["solution"], row["uuid"], row["status"]) == (
        "rough",
        "second",
        "INCORRECT_NUMERICAL",
    )
    solved.write("tasks/double.json", {"tolerance": {"rtol": 0.006, "atol": 0}})
    (row,) = solved.rows("bench", *flags)
    assert "timings" not in row


def test_recorded_calls_are_workloads_and_captures(solved, tmp_path):
    fresh = tmp_path / "fresh"
    model = record(lambda x, fault: 3 * x, "double", solved.root, capture_root=fresh, limit=2)
    for rows in (2, 2, 4, 6):
        assert model(torch.ones(rows, 5), fault=0).sum() == 15 * rows
    (fresh / "results").mkdir()
    (fresh / "captures.jsonl").rename(fresh / "results/captures.jsonl")
    solved.solve("triple", "def run(x, fault): return 3 * x")
    rows = solved.rows("verify", "--compare-to=capture", f"--capture-root={fresh}", status=1)
    assert [(row["solution"], row["axes"]["rows"], row["status"]) for row in rows] == [
        ("right", 2, "INCORRECT_NUMERICAL"),
        ("right", 4, "INCORRECT_NUMERICAL"),
        ("triple", 2, "PASSED"),
        ("triple", 4, "PASSED"),
    ]


def test_a_lone_descriptor_names_the_only_output(folder):
    stored = {"type": "safetensors", "path": "both.safetensors"}
    folder.define().solve("right", DOUBLE).add_workload("uncaptured")
    folder.add_workload("captured", x=stored | {"tensor_key": "x"})
    save_file({"x": torch.ones(3, 5), "y": torch.full((3, 5), 2.0)}, folder.root / stored["path"])
    row = {"uuid": "captured", "expected_output": stored | {"tensor_key": "y"}}
    folder.write("captures.jsonl", row)
    rows = folder.rows("verify", "--compare-to=capture", status=1)
    assert by_uuid(rows) == {"uncaptured": "BAD_WORKLOAD", "captured": "PASSED"}


def test_a_timed_run_gives_a_baseline_evaluations_and_a_chart(solved, tmp_path):
    report, chart = tmp_path / "baseline.jsonl", tmp_path / "times.svg"
    solved.kiln("bench", f"--report={report}", f"--chart={chart}", f"--traces={solved.root}")
    (row,) = read_rows(report)
    assert list(row["timings"]) == ["solution", "reference"]
    assert row["bytes"] == 2 * 15 * 4
    assert "<svg" in chart.read_text()
    trace = json.loads((solved.root / "traces/tests/scale/double.jsonl").read_text())
    assert (
        trace["evaluation"]["performance"]["latency_ms"] == row["timings"]["solution"]["median_ms"]
    )
    # No call takes as little as this, however fast the machine.
    row["timings"]["solution"] |= {"median_ms": 1e-9, "samples_ms": [1e-9] * 7}
    report.write_text(f"{report.read_text().splitlines()[0]}\n{json.dumps(row)}\n")
    assert by_uuid(solved.rows("bench", f"--baseline={report}", status=1)) == {"first": "REGRESSED"}


def test_jit_caches_belong_to_the_root(solved, tmp_path):
    source = """
        import os
        def run(x, fault):
            raise ValueError(os.environ["TRITON_CACHE_DIR"])
    """
    other = TraceFolder(tmp_path / "other").define().add_workload("first")
    places = {
        each.solve("telling", source).rows("verify", "--solution=tell", status=1)[0]["message"]
        for each in (solved, other)
    }
    assert len(places) == 2
    assert all(str(tmp_path / "cache") in place for place in places)


def test_a_killed_run_keeps_its_rows_and_leaves_no_worker(solved, tmp_path):
    hung = tmp_path / "hung"
    source = f"""
        import os, pathlib
        def run(x, fault):
            pathlib.Path({str(hung)!r}).write_text(str(os.getpid()))
            while True: pass
    """
    solved.solve("spinning", source)
    report = tmp_path / "report.jsonl"
    command = [sys.executable, "-m", "kernel_kiln", "verify", solved.root, f"--report={report}"]
    with subprocess.Popen(command, env=environment(**solved.variables, TMPDIR=tmp_path)) as run:
        wait_for(lambda: hung.exists() and hung.read_text())
        worker = psutil.Process(int(hung.read_text()))
        run.send_signal(signal.SIGKILL)

    def has_ended():
        try:
            return worker.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(has_ended)
    assert by_uuid(read_rows(report)) == {"first": "PASSED"}


@pytest.mark.parametrize(
    ("words", "variables", "code", "fact"),
    [
        (["verify", "--solution=nope"], {}, "usage", "--solution 'nope'.*right"),
        (["verify", "--workload=nope"], {}, "usage", "--workload 'nope'.*double/first"),
        (["verify", "--compare-to=capture"], {}, "bad-trace", "results/captures.jsonl"),
        (["verify", "--capture-root=/no/such"], {}, "usage", "/no/such.*not a folder"),
        (["verify", "--device=cuda"], {}, "no-gpu", "Torch"),
        (["verify", "--device=cpu", "--sanitize"], {}, "usage", "--device cpu"),
        (["bench", "--sanitize"], {}, "usage", "`kiln verify`"),
        (["bench", "--validation-only", "--cold-l2"], {}, "usage", "--cold-l2"),
        (["bench", "--report=a", "--baseline=./a"], {}, "usage", "--report.*baseline"),
        (["profile"], {}, "no-gpu", "Torch"),
        (["verify", "--sanitize"], {}, "no-gpu", "Torch"),
        (["bench"], {"DEBUG": "1"}, "debug-build", "DEBUG"),
        (["bench"], {"NVCC_APPEND_FLAGS": "-w -G"}, "debug-build", "NVCC_APPEND_FLAGS has -G"),
    ],
)
def test_a_run_that_cannot_be_made_says_why(solved, words, variables, code, fact):
    error = error_line(solved.kiln(*words, status=1, **variables))
    assert error_code(error) == code
    assert re.search(fact, error)


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("definitions/scale/double.json", '"float32"', '"float"', "inputs.x.dtype is"),
        ("definitions/scale/double.json", '"op_type"', '"type"', "has no op_type"),
        ("definitions/scale/double.json", '["rows", "width"]', '["rows", 5]', "shape[1] is 5"),
        ("workloads/double.jsonl", '"rows": 3', '"rows": -3', "jsonl:1: workload.axes.rows is"),
        ("workloads/double.jsonl", '"rows": 3', '"rows": 3, "width": 4', "axes.width is 4"),
        ("workloads/double.jsonl", '"rows": 3', "", "workload.axes has no rows"),
        ("workloads/double.jsonl", '"x"', '"z"', "x, fault"),
        ("workloads/double.jsonl", '"type": "random"', '"path": "a"', "has no tensor_key"),
        ("workloads/double.jsonl", '"type": "random"', '"file": "a"', "inputs.x has no type"),
        ("workloads/double.jsonl", '"double"', '"other"', 'definition is "other"'),
        ("workloads/double.jsonl", "}\n", "},\n", "one JSON object on each line"),
        ("solutions/right.json", '"path": "main', '"path": "../main', "sources[0].path is"),
        ("solutions/right.json", "::run", "", "spec.entry_point is"),
        (
            "tasks/double.json",
            '"atol": 1',
            '"required_matched_ratio": 9',
            "required_matched_ratio is 9",
        ),
    ],
)
def test_a_bad_file_is_named_with_its_key(solved, file, old, new, cause):
    solved.write("tasks/double.json", {"tolerance": {"atol": 1}})
    path = solved.root / file
    path.write_text(path.read_text().replace(old, new, 1))
    error = error_line(solved.kiln("verify", status=1))
    assert error_code(error) == "bad-trace"
    assert str(path) in error
    assert cause in error


def test_a_mixture_of_experts_needs_only_a_share_of_its_elements_right(tmp_path):
    folder = TraceFolder(tmp_path / "trace").define(op_type="moe")
    for uuid, wrong in (("few", 4), ("many", 6)):
        folder.add_workload(uuid, wrong, rows=20)
    folder.solve("coarse", "def run(x, fault): y = 2 * x; y.view(-1)[:fault] += 1; return y")
    rows = folder.rows("verify", status=1)
    assert by_uuid(rows) == {"few": "PASSED", "many": "INCORRECT_NUMERICAL"}
    assert rows[0]["correctness"]["wrong"] == 4


def test_a_sampler_is_judged_by_its_distribution(tmp_path):
    draw = "import torch\ndef run(x, fault): return (x * {}).softmax(-1).multinomial(1)[:, 0]"
    outputs = {"y": {"shape": ["rows"], "dtype": "int64"}}
    folder = TraceFolder(tmp_path / "trace")
    folder.define(reference=draw.format(1), op_type="sampling", outputs=outputs)
    folder.add_workload("first", rows=8).solve("greedy", draw.format(99)).solve(
        "right", draw.format(1)
    )
    found = {row["solution"]: row["status"] for row in folder.rows("verify", status=1)}
    assert found == {"greedy": "INCORRECT_NUMERICAL", "right": "PASSED"}
