"""`kiln ops scaffold` and `kiln ops check`."""

import json
import re

import pytest

from helpers import error_code, kiln
from kernel_kiln.operators.user_process.implementations import load_implementation
from kernel_kiln.operators.user_process.layout import read_layout
from operator_folders import COMMON, Backend, planted_statuses, statuses

SCRIPT = """
import sys
import torch

x = torch.randn(3, int(sys.argv[1]))
for _ in range(3):
    x.relu().cos()
x.view(torch.int32)
"""


@pytest.fixture
def backend(tmp_path):
    return Backend(tmp_path / "backend")


@pytest.fixture(scope="module")
def scaffolded(tmp_path_factory):
    backend = Backend(tmp_path_factory.mktemp("scaffolded") / "backend")
    backend.done = json.loads(
        re.search(r"(?ms)^{$.*", backend.kiln("scaffold", *COMMON, "--json"))[0]
    )
    return backend


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    backend = Backend(tmp_path_factory.mktemp("planted") / "backend").plant()
    backend.rows, backend.coverage = backend.check(status=1)
    return backend


def messages(rows):
    return {row["definition"]: row["message"] for row in rows}


def test_a_scaffold_has_schemas_overloads_and_documentation(scaffolded):
    done = scaffolded.done
    assert (done["format"], done["written"], done["kept"]) == (1, COMMON, [])
    assert "_softmax" in done["undocumented"]
    assert "add" not in done["undocumented"]
    page = (scaffolded.root / "add/README.md").read_text()
    assert "def add_kernel_impl(self, other, *, alpha=1):" in page
    assert "| `add__Scalar` | `aten::add.Scalar(Tensor self, Scalar other" in page
    assert "Adds :attr:`other`, scaled by :attr:`alpha`" in page


def test_each_scaffolded_function_fits_its_schema(scaffolded, backend):
    schemas = {}
    for operator in COMMON:
        page = (scaffolded.root / operator / "README.md").read_text()
        source = re.search(r"(?s)```python\n(.*?)```", page)[1]
        backend.implement(operator, source)
        schemas[operator] = source.split('"""')[1]
    for folder in read_layout(backend.root).folders:
        served = load_implementation(folder, folder.name.overloads(), "cpu").served
        assert schemas.pop(folder.path.name) in {str(each.op._schema) for each in served}
    assert not schemas


def test_scaffolding_replaces_only_a_page_and_only_by_force(backend):
    page = backend.implement("relu", "def (x): pass").root / "relu/README.md"
    page.write_text("mine")
    before = backend.files()
    output = backend.kiln("scaffold", "relu", "rellu", "add.Tensr", "torch.sin", status=None)
    assert error_code(output) == "unknown-operator"
    assert "did you mean relu?" in output
    assert "did you mean sin?" in output
    assert "'add.Tensr'" in output
    assert backend.files() == before
    output = backend.kiln("scaffold", "relu", "__and__.Tensor")
    assert "kept, as there is no --force: relu" in output
    assert "no documentation for: __and__.Tensor" in output
    assert (backend.root / "__and____Tensor/README.md").exists()
    assert before.items() <= backend.files().items()
    backend.kiln("scaffold", "relu", "--force")
    assert [path for path in before if path.read_bytes() != before[path]] == [page]


@pytest.mark.extended
def test_each_common_operator_shows_its_own_watermark(scaffolded):
    before = scaffolded.files()
    rows, _ = scaffolded.check("--watermark")
    assert statuses(rows) == {(operator, "PASSED") for operator in COMMON}
    assert len({row["watermark"] for row in rows}) == len(COMMON) >= 150
    assert scaffolded.files() == before


def test_each_planted_bug_is_caught(planted):
    assert statuses(planted.rows) == planted_statuses()


def test_a_failure_names_its_cause_and_its_sample(planted):
    told = messages(planted.rows)
    assert told["mul_.Tensor"].startswith("did not write to self; given self=float32[")
    assert told["uniform_.default"].startswith("did not write to self")
    assert told["clone.default"].startswith("output shares its memory with self")
    assert "sqrt_implementation_v1.py:2: SyntaxError" in told["sqrt"]
    assert "SIGABRT" in told["log.default"]


def test_a_traceback_has_only_the_users_frames(planted):
    (log,) = [row["log"] for row in planted.rows if row["definition"] == "sub.Tensor"]
    assert "sub__Tensor_implementation_v1.py" in log
    assert "kernel_kiln/" not in log


def test_a_pass_says_what_was_not_compared(planted):
    told = messages(planted.rows)
    assert "left out for an argument that it lacks" in told["add_.Tensor"]
    assert "shape only" in told["randn_like.default"]


def test_the_report_ends_with_coverage_and_can_be_shown(planted):
    assert planted.coverage["served"]["relu.out"] == "relu"
    assert "sqrt.default" not in planted.coverage["served"]
    assert "view.dtype" in planted.coverage["unchecked"]
    assert "coverage: " in planted.output
    assert "INCORRECT_ALIASING" in kiln("report", planted.report)


def test_right_implementations_pass_in_every_overload(backend):
    operators = ("add", "eq", "pow", "sort", "native_batch_norm", "t", "__and__", "_foreach_zero_")
    for operator in operators:
        call = f"torch.ops.aten.{operator}(*given, **named)"
        backend.implement(operator, f"def (*given, **named): return {call}")
    rows, coverage = backend.check()
    assert {row["definition"] for row in rows} == coverage["served"].keys()
    told = messages(rows)
    assert "no PyTorch function was seen" in told["add.Scalar"]
    assert re.fullmatch(r"\d+ samples", told["eq.Scalar"])


def test_an_in_place_operator_takes_the_samples_of_its_plain_form(backend):
    backend.implement("relu6_", "def (x): x.clamp_(0, 6)")
    rows, _ = backend.check()
    assert [(row["definition"], row["status"]) for row in rows] == [("relu6_.default", "PASSED")]


def test_operators_dtypes_and_tolerances_can_be_chosen(backend):
    backend.implement("neg__default", "def (x): return 0.01 - x").implement("sin", "(")
    flags = ("--op=neg", "--dtype=float64", "--dtype=float16")
    rows, _ = backend.check(*flags, "--atol=0.02")
    assert [row["uuid"] for row in rows] == ["float64", "float16"]
    rows, _ = backend.check(*flags, status=1)
    assert statuses(rows) == {("neg__default", "INCORRECT_NUMERICAL")}


def test_a_scripts_calls_are_counted_and_checked(backend, tmp_path):
    backend.implement("relu__default", "def (x): return x.relu() + (x.shape[-1:] == (77,))")
    backend.implement("view__dtype", "def (x, dtype): return x.view(dtype)")
    (script := tmp_path / "model.py").write_text(SCRIPT)
    rows, coverage = backend.check("--script", script, "--", "77", status=1)
    assert [(row["definition"], row["uuid"], row["status"]) for row in rows] == [
        ("relu.default", "opinfo", "PASSED"),
        ("relu.default", "script", "INCORRECT_NUMERICAL"),
        ("view.dtype", "script", "PASSED"),
    ]
    calls = {"relu.default": 3, "cos.default": 3, "randn.default": 1, "view.dtype": 1}
    assert calls.items() <= coverage["script_calls"].items()
    assert re.search(
        r"serves 2 of the script.s \d overloads, and 4 of its \d+ calls", backend.output
    )


@pytest.mark.parametrize(("arguments", "status"), [(["5"], "NOT_REACHED"), ([], "BAD_WORKLOAD")])
def test_a_script_that_proves_nothing_fails(backend, tmp_path, arguments, status):
    backend.implement("neg__default", "def (x): return -x")
    (script := tmp_path / "model.py").write_text(SCRIPT)
    rows, _ = backend.check("--script", script, "--", *arguments, status=1)
    assert [row["status"] for row in rows] == [status, "PASSED"]


def test_bad_names_stop_a_check_in_one_report(backend):
    output = backend.implement("rellu", "").kiln("check", "--op=sin,coss", status=None)
    assert error_code(output) == "bad-operator"
    folder, listed, unimplemented = re.findall(r"(?m)^    .*", output)
    assert "'rellu'" in folder
    assert "'coss'" in listed
    assert "sin/sin_implementation_v1.py" in unimplemented


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--script=absent.py"], "[usage] --script absent.py"),
        (["--", "5"], "[usage] arguments after --"),
        (["--atol=-1"], "--atol: '-1'"),
    ],
)
def test_bad_options_are_refused(backend, flags, cause):
    output = backend.kiln("check", *flags, status=None)
    assert cause in output
    assert "Traceback" not in output
