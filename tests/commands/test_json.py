"""`--json`: only JSON on standard output, with the status and the errors of the plain command."""

import json
import subprocess

import pytest

from helpers import Kernel, environment, error_line, kiln
from nix_store import CPU_ROW, CUDA_ROW, KILN


def answer(kernel, *words, status=0):
    plain = kernel.run(*KILN, *words, status=status)
    env = environment(**kernel.variables)
    command = [*KILN, *words, "--json"]
    result = subprocess.run(command, cwd=kernel.root, env=env, capture_output=True, text=True)
    found = json.loads(result.stdout)
    assert (result.returncode, found.pop("format")) == (status, 1)
    if status:
        assert f"kiln: error: [{found['code']}] {found['error']}\n" in result.stderr
        assert error_line(result.stderr) == error_line(plain)
    else:
        assert (found.pop("error"), found.pop("code")) == (None, None)
    return found


@pytest.fixture
def new(tmp_path):
    kiln("init", "--name=acme/my-op", cwd=tmp_path)
    return Kernel(tmp_path / "my-op")


@pytest.mark.parametrize(
    "command", ["check", "check-config", "check-abi", "check-builds", "list-variants", "inspect"]
)
def test_a_command_that_cannot_start_still_answers(tmp_path, command):
    found = answer(Kernel(tmp_path), command, status=1)
    assert "build" in found.pop("error")
    code = found.pop("code")
    assert (code == "no-project") == (command not in ("check-abi", "check-builds"))
    assert not any(found.values())


def test_check_config_gives_the_project_or_each_error(new):
    new.edit("build.toml", '["cpu", "cuda"]', '["cpu"]')
    project = {"name": "my-op", "version": 1, "repo_id": "acme/my-op", "framework": "torch"}
    assert answer(new, "check-config") == {
        "project": {**project, "backends": ["cpu"]},
        "not_built": {"kernel.cuda": "general.backends does not list cuda"},
        "faults": [],
    }
    new.edit("build.toml", "version = 1", 'version = "1"')
    new.edit("build.toml", "repo-id", "repo_id")
    found = answer(new, "check-config", status=1)
    assert found["code"] == "config"
    assert [(e["line"], e["text"].partition(":")[0], e["code"]) for e in found["faults"]] == [
        (3, "general.version", "bad-value"),
        (9, "general.hub.repo_id", "unknown-key"),
    ]


def test_check_gives_each_backends_problems(new):
    new.edit("build.toml", '"cuda"]', '"cuda", "rocm"]')
    new.edit("torch-ext/my_op/__init__.py", "from ._ops", "from my_op._ops")
    new.edit("csrc/relu_cpu.cpp", "relu_cpu", "relu_host")
    found = answer(new, "check", status=1)
    (problem,) = found["backends"]["cpu"]["problems"]
    assert (problem["name"], problem["is_fault"]) == ("relu_cpu", True)
    assert "expected: void relu_cpu(" in problem["details"][0]
    assert (found["backends"]["cuda"]["problems"], found["not_built"]) == ([], ["rocm"])
    assert [warning["place"] for warning in found["python"]] == ["torch-ext/my_op/__init__.py:3"]


def test_a_builds_own_output_stays_out_of_the_json(noarch):
    assert answer(noarch, "check", "--load")["loaded"] == ["torch-cpu"]


@pytest.mark.parametrize("command", [["check-builds"], ["check-abi", "--no-load"]])
def test_each_variant_has_its_own_verdict(noarch, command):
    noarch.build()
    assert [each["passed"] for each in answer(noarch, *command)["variants"]] == [True, True]
    broken = noarch.variant("torch-cuda")
    (broken / "metadata.json").write_text("{}")
    good, bad = answer(noarch, *command, status=1)["variants"]
    assert (good["name"], good["passed"]) == ("torch-cpu", True)
    assert (bad["path"], bad["passed"]) == (str(broken), False)
    assert bad["findings"][0].keys() == {"audit", "place", "text", "is_fault", "code"}


@pytest.mark.nix
def test_list_variants_gives_the_names(bare_store, tiny):
    tiny.variables = bare_store.variables
    assert answer(tiny, "list-variants") == {"variants": [CPU_ROW, CUDA_ROW]}


def test_report_prints_the_rows_that_bench_stored(noarch, tmp_path):
    report = tmp_path / "report.jsonl"
    noarch.run(*KILN, "bench", "--limit=1", "--report", report)
    rows = [json.loads(line) for line in kiln("report", report, "--json").splitlines()]
    assert rows == [json.loads(line) for line in report.read_text().splitlines()]
    assert (rows[0]["format"], rows[1]["status"]) == (1, "PASSED")
