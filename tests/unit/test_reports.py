"""What becomes of a run's rows: the report, the baseline, the table, the chart and Traces."""

import codecs
import json
import math
import sys
from dataclasses import replace
from typing import get_args
from xml.etree import ElementTree

import pytest

from helpers import REPO, error_code, kiln, run, warning_codes
from kernel_kiln.verify.model import Definition, Random, Scalar, Stored, TensorSpec, Workload
from kernel_kiln.verify.report.baseline import Baseline
from kernel_kiln.verify.report.chart import require_chart, write_chart
from kernel_kiln.verify.report.report_file import read_report, writing
from kernel_kiln.verify.report.rows import FORMAT, Status
from kernel_kiln.verify.report.table import line, summary, table
from kernel_kiln.verify.trace.evaluations import write_evaluation
from traces import refused

TRACE_READER = REPO / ".venv/trace-reader"
ENVIRONMENT = {
    "type": "environment",
    "format": FORMAT,
    "timestamp": "2026-01-02T03:04:05Z",
    "device": "cuda",
    "hardware": "Toy",
    "gpu_uuid": None,
    "threads": 2,
    "versions": {"kiln": "1", "torch": "2.11"},
    "seed": 0,
    "compare_to": "reference",
    "cold_l2": False,
    "bandwidth_gb_s": 2000.0,
}
EXACT = {"max_absolute_error": 0.0, "max_relative_error": 0.0, "elements": 4, "wrong": 0}
WORKLOAD = Workload(
    Definition("norm", "rmsnorm", ""), "u1", {"n": 4}, {"x": Random(TensorSpec((4,), "float32"))}
)


def timing(*samples, method="cuda-graph"):
    median = sorted(samples)[len(samples) // 2]
    return {"method": method, "median_ms": median, "samples_ms": list(samples), "calls": 10}


def row(status="PASSED", **changes):
    names = {"definition": "norm", "solution": "mine", "uuid": "u1", "axes": {"n": 4}}
    return {"type": "workload", "status": status, **names, **changes}


def timed(*samples, method="cuda-graph", **changes):
    timings = {"solution": timing(*samples, method=method), "reference": timing(4.0)}
    return row(timings=timings, correctness=EXACT, **changes)


def stored(path, *rows, **changes):
    with writing(path) as write:
        for each in (ENVIRONMENT | changes, *rows):
            write(each)
    return path


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.jsonl"


def test_a_report_is_strict_json_and_reads_back(path):
    worst = {"output": "NaN", "index": [3], "actual": -math.inf, "expected": 1.0}
    errors = {"max_absolute_error": math.inf, "max_relative_error": math.nan, "worst": worst}
    wrong = row("INCORRECT_NUMERICAL", solution="NaN", log="\udcff\u2028é\n")
    stored(path, timed(1.0), wrong | {"correctness": EXACT | errors})
    raw = json.loads(path.read_text().splitlines()[2], parse_constant=pytest.fail)["correctness"]
    assert (raw["max_absolute_error"], raw["max_relative_error"]) == ("Infinity", "NaN")
    assert raw["worst"]["actual"] == "-Infinity"
    environment, (first, second) = read_report(path)
    correctness = second.pop("correctness")
    assert (environment, first, second) == (ENVIRONMENT, timed(1.0), wrong)
    assert math.isnan(correctness["max_relative_error"])
    assert (correctness["max_absolute_error"], correctness["worst"]) == (math.inf, worst)


def test_an_old_report_stays_until_the_first_row_and_each_row_is_flushed(path):
    before = stored(path, row(), row()).read_bytes()
    with writing(path):
        pass
    with writing(path) as write:
        assert path.read_bytes() == before
        write(ENVIRONMENT)
        assert read_report(path) == (ENVIRONMENT, [])
        write(row("TIMEOUT"))
        assert read_report(path)[1] == [row("TIMEOUT")]


@pytest.mark.parametrize("content", [b"[general]\n", b'{"uuid": "a"}\n', b"\xff\0", b"\nnotes"])
def test_another_kind_of_file_is_never_replaced(path, content):
    path.write_bytes(content)
    with refused("bad-report", path.name), writing(path):
        pytest.fail("the run started")
    assert path.read_bytes() == content


def test_a_report_may_go_to_an_empty_file_a_new_folder_or_nowhere(tmp_path, path):
    path.touch()
    for place in (path, tmp_path / "new/folder/r"):
        assert read_report(stored(place, row()))[1] == [row()]
    stored(None, row())
    for place, cause in ((tmp_path, "is a folder"), (path / "r", "is not a folder")):
        with refused("usage", cause), writing(place):
            pytest.fail("the run started")


def test_a_cut_off_last_row_is_left_out_with_a_warning(path, capsys):
    whole = stored(path, row(), row(uuid="u2")).read_bytes()
    path.write_bytes(whole[:-1])
    assert len(read_report(path)[1]) == 2
    assert capsys.readouterr().err == ""
    path.write_bytes(whole[:-9])
    assert read_report(path)[1] == [row()]
    output = capsys.readouterr().err
    assert warning_codes(output) == ["bad-report"]
    assert "report.jsonl:3: " in output


def test_a_report_saved_on_windows_is_read_and_replaced(path):
    whole = stored(path, timed(1.0)).read_bytes()
    path.write_bytes(codecs.BOM_UTF8 + whole.replace(b"\n", b"\r\n") + b"\r\n")
    assert read_report(path) == (ENVIRONMENT, [timed(1.0)])
    assert read_report(stored(path))[1] == []


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (f'"format": {FORMAT}', '"format": 99', ":1: .*format 99"),
        ('"environment"', '"other"', ":1: .*environment row"),
        ('"threads": 2', '"threads": true', ":1: threads is True"),
        ('"gpu_uuid": null', '"gpu_uuid": 3', ":1: gpu_uuid is 3"),
        ('"PASSED"', '"FINE"', ":2: status is 'FINE'"),
        ('"uuid": "u1", ', "", ":2: .*uuid"),
        ('"median_ms": 1.0', '"median_ms": "1"', ":2: .*median_ms is '1'"),
        ('"median_ms": 1.0', '"median_ms": "NaN"', ":2: .*not finite"),
        ("[1.0]", "[null]", r":2: .*samples_ms\[0\] is None"),
        ('"calls": 10}}', "", ":2: .*JSON"),
    ],
)
def test_bad_content_is_refused_with_its_line(path, old, new, cause):
    path.write_text(stored(path, timed(1.0)).read_text().replace(old, new))
    with refused("bad-report", cause):
        read_report(path)


def test_a_missing_an_empty_and_a_doubled_report_are_refused(path):
    assert error_code(kiln("report", path, status=1)) == "bad-report"
    path.touch()
    with refused("bad-report", "empty"):
        read_report(path)
    with refused("bad-report", ":3: "):
        read_report(stored(path, row(), ENVIRONMENT))


STEADY = (0.99, 1.0, 1.0, 1.0, 1.0, 1.0, 1.01)
NOISY = (0.7, 0.8, 0.9, 1.0, 1.1, 1.2, 1.3)


@pytest.mark.parametrize(
    ("then", "now", "factor", "status"),
    [
        (STEADY, STEADY, 0.5, "PASSED"),
        (STEADY, STEADY, 1.04, "PASSED"),
        (STEADY, STEADY, 1.06, "REGRESSED"),
        (NOISY, STEADY, 1.2, "PASSED"),
        (STEADY, NOISY, 1.2, "PASSED"),
        (NOISY, NOISY, 2, "REGRESSED"),
        ((*STEADY, 50.0), (*STEADY, 50.0), 1.1, "REGRESSED"),
        ((1.0,), (1.0,), 1.1, "REGRESSED"),
    ],
)
def test_only_a_slowdown_beyond_the_noise_is_a_regression(path, then, now, factor, status):
    baseline = Baseline(stored(path, timed(*then)))
    compared = baseline.compare(timed(*(sample * factor for sample in now)))
    assert (compared["status"], compared["baseline_ms"]) == (status, 1.0)
    assert ("baseline 1.00 ms" in compared.get("message", "")) == (status == "REGRESSED")
    baseline.require_matched()


@pytest.mark.parametrize(
    "other", [{"uuid": "u2"}, {"solution": "yours"}, {"definition": "add"}, {"axes": {"n": 5}}]
)
def test_a_baseline_that_matches_nothing_is_an_error(path, other, capsys):
    baseline = Baseline(stored(path, timed(1.0)))
    assert baseline.compare(timed(9.0, **other)) == timed(9.0, **other)
    assert baseline.compare(row("TIMEOUT")) == row("TIMEOUT")
    with refused("bad-baseline", "no row"):
        baseline.require_matched()
    baseline.compare(timed(1.0))
    baseline.require_matched()
    assert warning_codes(capsys.readouterr().err) == ["bad-baseline"]


def test_timings_of_different_methods_fail_the_row(path):
    baseline = Baseline(stored(path, timed(1.0, method="cuda-events")))
    compared = baseline.compare(timed(0.5))
    assert compared["status"] == "REGRESSED"
    assert "cuda-events" in compared["message"]
    assert "baseline_ms" not in compared


@pytest.mark.parametrize("change", [{"hardware": "Other"}, {"device": "cpu"}, {"cold_l2": True}])
def test_a_baseline_from_other_conditions_is_refused(path, change):
    baseline = Baseline(stored(path, timed(1.0)))
    baseline.require_comparable(ENVIRONMENT | {"threads": 8, "gpu_uuid": "GPU-2", "seed": 1})
    with refused("bad-baseline", f"{next(iter(change))} was"):
        baseline.require_comparable(ENVIRONMENT | change)


@pytest.mark.parametrize(("reference", "is_blamed"), [(1.0, False), (2.0, True)])
def test_a_busy_machine_is_suspected_if_the_reference_is_slower_too(path, reference, is_blamed):
    then = row(timings={"solution": timing(1.0), "reference": timing(1.0)})
    now = row(timings={"solution": timing(2.0), "reference": timing(reference)})
    compared = Baseline(stored(path, then)).compare(now)
    assert (compared["status"], "may be busy" in compared["message"]) == ("REGRESSED", is_blamed)


def test_a_baseline_needs_timings_and_on_cpu_the_same_threads(path):
    with refused("bad-baseline", "no timings"):
        Baseline(stored(path, row())).require_comparable(ENVIRONMENT)
    baseline = Baseline(stored(path, timed(1.0), device="cpu"))
    with refused("bad-baseline", r"threads\D+2\D+8"):
        baseline.require_comparable(ENVIRONMENT | {"device": "cpu", "threads": 8})


def test_the_table_is_aligned_and_marks_plain_events():
    fast = timed(0.5, bytes=500_000_000)
    fast["timings"]["compile"] = timing(0.75)
    rows = [fast, timed(20.0, method="cuda-events", solution="快", axes={})]
    assert table(ENVIRONMENT, rows).splitlines() == [
        "Toy, Torch 2.11, measured bandwidth 2000 GB/s",
        "status  definition  solution  workload    median  vs reference  vs torch.compile  GB/s"
        "  of bandwidth",
        "PASSED  norm        mine      n=4        500 us         8.00x             1.50x   1000"
        "           50%",
        "PASSED  norm        快        u1        20.0 ms*        0.20x*",
        "* timed by plain CUDA events, so the cost of launching is included",
    ]


def test_the_table_has_only_the_columns_and_uuids_that_it_needs():
    _, headings, *lines = table(ENVIRONMENT, [row(), row(uuid="u2"), row(solution="b")]).split("\n")
    assert headings.split() == ["status", "definition", "solution", "workload"]
    assert [text.split(maxsplit=3)[-1] for text in lines] == ["n=4 (u1)", "n=4 (u2)", "n=4"]


def test_progress_lines_and_the_summary():
    rows = [row(), timed(2.0, method="cuda-events"), row("TIMEOUT", message="it hung")]
    assert [line(ENVIRONMENT, each) for each in rows] == [
        "PASSED norm mine n=4",
        "PASSED norm mine n=4: median 2.00 ms*, 2.00x* vs reference (* plain CUDA events)",
        "TIMEOUT norm mine n=4 (u1): it hung",
    ]
    assert summary(rows) == "2 passed, 1 failed (1 TIMEOUT)"
    assert summary([]) == "0 passed, 0 failed"


def test_control_characters_and_a_time_of_zero_break_nothing(tmp_path):
    odd = "a\n\r\x1b[2J\u2028\udcff\0"
    environment = ENVIRONMENT | {"hardware": odd}
    rows = [timed(0.0, definition=odd, solution=odd, axes={odd: 1}, message=odd, bytes=1)]
    lines = [line(environment, rows[0]), *table(environment, rows).split("\n")]
    assert [text.isprintable() for text in lines] == [True] * 4
    write_chart(tmp_path / "c.svg", environment, rows)
    assert any(r"\x1b[2J" in text for text in texts(tmp_path / "c.svg"))


def texts(svg):
    return [element.text for element in ElementTree.parse(svg).iterfind(".//{*}text")]


def test_the_command_prints_and_draws_a_stored_report(path, tmp_path):
    rows = [timed(2.0, solution=r"$\no_{$ <b>&快"), row("TIMEOUT", message="it hung")]
    output = kiln("report", stored(path, *rows), "--chart", tmp_path / "new/c.svg")
    assert f"{table(ENVIRONMENT, rows)}\n{summary(rows)}\n" in output
    assert "Warning" not in output
    drawn = {r"norm  $\no_{$ <b>&快  n=4", "2.00 ms, 2.00x vs reference", "TIMEOUT", "reference"}
    assert drawn <= set(texts(tmp_path / "new/c.svg"))


@pytest.mark.parametrize("count", [0, 1, 100])
def test_a_chart_grows_with_its_rows(tmp_path, count):
    from matplotlib.image import imread

    rows = [timed(1.0 + n, axes={"n": n}) for n in range(count)]
    write_chart(tmp_path / "c.PNG", ENVIRONMENT, rows)
    assert 25 * count < len(imread(tmp_path / "c.PNG")) < 35 * count + 250


def test_a_chart_that_cannot_be_written_is_refused_early(tmp_path, monkeypatch):
    with refused("usage", r"c\.pdf"):
        require_chart(tmp_path / "c.pdf")
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with refused("missing-package", "matplotlib"):
        require_chart(tmp_path / "c.svg")


LOAD_TRACES = """
import json, sys
from flashinfer_bench.data import TraceSet
traces = TraceSet.from_path(sys.argv[1]).traces["norm"]
print(json.dumps([trace.model_dump() for trace in traces]))
"""


def test_flashinfer_bench_parses_every_status(tmp_path):
    inputs = {"eps": Scalar(-math.inf), "w": Stored(tmp_path / "blob/w.safetensors", "k")}
    workload = replace(WORKLOAD, inputs=WORKLOAD.inputs | inputs)
    errors = {"max_absolute_error": math.inf, "max_relative_error": math.nan}
    for status in get_args(Status):
        each = timed(2.0, solution=status, message="why", log="\udcff\u2028")
        each |= {"status": status, "correctness": EXACT | errors}
        is_written = write_evaluation(tmp_path, ENVIRONMENT, each, workload, "me")
        assert is_written == (status not in ("BAD_WORKLOAD", "INCONCLUSIVE"))
    assert (tmp_path / "traces/me/rmsnorm/norm.jsonl").is_file()
    output = run(sys.executable, "-c", LOAD_TRACES, tmp_path, PYTHONPATH=TRACE_READER)
    traces = json.loads(output.splitlines()[-1])
    found = {trace["solution"]: trace["evaluation"] for trace in traces}
    assert found.keys() == {*get_args(Status)} - {"BAD_WORKLOAD", "INCONCLUSIVE"}
    assert {name for name in found if found[name]["status"] == "PASSED"} == {"PASSED", "REGRESSED"}
    assert found["TIMEOUT"]["status"] == "TIMEOUT"
    assert found["ALTERED_INPUT"]["log"] == "ALTERED_INPUT: why\n?\u2028"
    assert found["INCORRECT_NUMERICAL"]["correctness"]["max_absolute_error"] == math.inf
    times = {"latency_ms": 2.0, "reference_latency_ms": 4.0, "speedup_factor": 2.0}
    assert found["PASSED"]["performance"] == times
    assert traces[0]["workload"]["inputs"] == {
        "x": {"type": "random"},
        "eps": {"type": "scalar", "value": -math.inf},
        "w": {"type": "safetensors", "path": "blob/w.safetensors", "tensor_key": "k"},
    }


def test_what_trace_cannot_express_is_not_written(tmp_path):
    alone = row(timings={"solution": timing(1.0)})
    with_text = replace(WORKLOAD, inputs={"mode": Scalar("tanh")})
    for each, workload in ((row(), WORKLOAD), (alone, WORKLOAD), (timed(1.0), with_text)):
        assert not write_evaluation(tmp_path, ENVIRONMENT, each, workload, "me")
    assert list(tmp_path.iterdir()) == []


def test_an_evaluation_is_appended_with_the_workload_as_its_file_had_it(tmp_path):
    file = tmp_path / "traces/me/rmsnorm/norm.jsonl"
    file.parent.mkdir(parents=True)
    file.write_text('{"without": "a line end"}')
    written = {"uuid": "u1", "inputs": {}, "note": "kept"}
    write_evaluation(tmp_path, ENVIRONMENT, timed(1.0), replace(WORKLOAD, written=written), "me")
    first, second = map(json.loads, file.read_text().splitlines())
    assert first == {"without": "a line end"}
    assert second["workload"] == written | {"axes": {"n": 4}}


@pytest.mark.parametrize("name", ["..", "../../up", "", "a/b\0\udcff", "é" * 300])
def test_names_never_lead_out_of_the_folder(tmp_path, name):
    folder = tmp_path / "a/b/c/d/e/f"
    workload = replace(WORKLOAD, definition=Definition(name, name, ""))
    assert write_evaluation(folder, ENVIRONMENT, timed(1.0, definition=name), workload, name)
    (file,) = tmp_path.rglob("*.jsonl")
    assert file.parents[2] == folder / "traces"


def test_links_never_lead_out_of_the_folder(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/traces").symlink_to(tmp_path)
    with refused("usage", "link"):
        write_evaluation(tmp_path / "folder", ENVIRONMENT, timed(1.0), WORKLOAD, "me")
    assert not (tmp_path / "me").exists()
