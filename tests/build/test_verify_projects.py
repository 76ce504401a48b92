"""`kiln verify` and `kiln bench` on kernel projects."""

import re

import pytest
import torch

from helpers import Kernel, error_code, error_line, kiln, warning_codes
from kernel_kiln.workloads import record
from traces import by_uuid, read_rows

HEAD = "import torch\nfrom kernel_kiln.workloads import random, reference\n"
PACKAGE = "torch-ext/soft_cap/__init__.py"


def rows_of(kernel, command, *flags, **options):
    report = kernel.root.parent / "report.jsonl"
    cache = {"XDG_CACHE_HOME": kernel.root.parent / "cache"}
    kernel.output = kiln(command, kernel.root, f"--report={report}", *flags, **cache, **options)
    return read_rows(report)


def statuses(rows):
    return {row["definition"]: row["status"] for row in rows}


@pytest.mark.compile
def test_a_new_kernel_verifies_and_an_edit_is_checked(tmp_path):
    kiln("init", "--name=acme/my-op", "--backends=cpu", cwd=tmp_path)
    kernel = Kernel(tmp_path / "my-op")
    rows = rows_of(kernel, "bench", "--compile", "--cold-l2", "--limit=1")
    assert [list(row["timings"]) for row in rows] == [["solution", "reference", "compile"]]
    assert rows[0]["build"] == kernel.id
    # The output is allocated in C++, and is guarded all the same.
    kernel.edit("csrc/relu_cpu.cpp", "i < count", "i < count + (count < 9999 ? -1 : 1)")
    messages = by_uuid(rows_of(kernel, "verify", status=1), "message")
    assert "output[6, 332] = nan" in messages["7x333-float32"]
    assert messages["large"] == "wrote 4 bytes past the end of output"
    kernel.edit("csrc/relu_cpu.cpp", "i < count", "i < nothing")
    assert {row["status"] for row in rows_of(kernel, "verify", status=1)} == {"COMPILE_ERROR"}


def test_writing_in_place_is_what_the_reference_does(noarch):
    noarch.write(
        PACKAGE,
        """\
        def right(x, by): x.add_(by)
        def idle(x, by): pass
        def eager(x, by): x.add_(by); by.zero_()
        def named(output): output.zero_(); return output + 2
        def strided(x): return x.clone() if x.stride() == (1, 3) else None
        def indexed(x, at): return {"picked": x[at], "count": len(at)}
        def unproven(x): return x
        """,
    )
    noarch.write(
        "benchmarks/references.py",
        HEAD
        + "".join(
            f"@reference()\ndef {name}(x, by): x += by\n{name}.workload(random(4), random(4))\n"
            for name in ("right", "idle", "eager", "absent")
        )
        + "@reference()\ndef named(output): return output.zero_() + 1\nnamed.workload(random(4))\n"
        + "@reference()\ndef forgotten(x): return x\n"
        + "@reference(skip=['layouts', 'sizes', 'values'])\ndef strided(x): return x * 1\n"
        + "strided.workload(torch.rand(2, 3).T)\n"
        + "@reference()\ndef indexed(x, at): return {'picked': x[at], 'count': 9}\n"
        + "indexed.workload(random(4), random(9, dtype=torch.int64, between=(0, 4)))\n",
    )
    assert statuses(rows := rows_of(noarch, "verify", status=1)) == {
        "right": "PASSED",
        "idle": "INCORRECT_NUMERICAL",
        "eager": "ALTERED_INPUT",
        "absent": "RUNTIME_ERROR",
        "named": "INCORRECT_NUMERICAL",
        "strided": "PASSED",
        "indexed": "PASSED",
    }
    assert "has no function absent" in rows[3]["message"]
    assert warning_codes(noarch.output) == ["not-verified"] * 2
    assert re.search(r"workload.*: forgotten\n", noarch.output)
    assert re.search(r"reference.*: unproven\n", noarch.output)


def test_opcheck_finds_what_values_cannot_show(noarch):
    names = ("sound", "no_fake", "wrong_fake", "aliased", "wrong_backward", "excused")
    noarch.write(
        PACKAGE,
        f"""\
        import torch
        from ._ops import add_op_namespace_prefix as named, ops

        for name in {names}:
            torch.library.define(named(name), "(Tensor x) -> Tensor")
            body = (lambda x: x) if name == "aliased" else torch.clone
            torch.library.impl(named(name), "cpu", body)
            globals()[name] = getattr(ops, name)
        for name in ("sound", "aliased", "wrong_backward"):
            torch.library.register_fake(named(name), lambda x: torch.empty_like(x))
        torch.library.register_fake(named("wrong_fake"), lambda x: x.new_empty(9))
        torch.library.register_autograd(named("sound"), lambda ctx, grad: grad)
        torch.library.register_autograd(named("wrong_backward"), lambda ctx, grad: grad[1:])
        """,
    )
    declared = (
        f"@reference(opcheck={name != 'excused'})\ndef {name}(x): return x + 0\n"
        f"{name}.workload(random(4))\n"
        for name in names
    )
    noarch.write("benchmarks/references.py", HEAD + "".join(declared))
    rows = rows_of(noarch, "verify", status=1)
    assert [row["status"] for row in rows] == ["PASSED", *["OPCHECK_FAILED"] * 4, "PASSED"]
    aspects = ("no fake kernel", "the fake kernel", "the schema", "forward and backward")
    assert all(aspect in row["message"] for aspect, row in zip(aspects, rows[1:5], strict=True))


def test_a_script_for_the_kernels_package_runs_on_the_local_build(noarch):
    (noarch.root / "benchmarks/references.py").unlink()
    noarch.write(
        "benchmarks/benchmark.py",
        """\
        import torch
        from kernels.benchmark import Benchmark
        from kernels.benchmarks import SiluAndMulBenchmark

        class Cap(Benchmark):
            seed = 1
            def setup(self): self.x = torch.randn(9, device=self.device)
            def benchmark_right(self): self.out = self.kernel.soft_cap(self.x, 1.0)
            def verify_right(self): return self.x.tanh()
            benchmark_unchecked = benchmark_wrong = benchmark_right
            def verify_wrong(self): return self.x
            def setup_idle(self): self.out = torch.empty(9)
            def benchmark_idle(self): pass
            def verify_idle(self): return torch.zeros(9)
            setup_blank, benchmark_blank = setup_idle, benchmark_idle
            def verify_blank(self): return self.out
        """,
    )
    rows = rows_of(noarch, "bench", status=1)
    assert by_uuid(rows) == {
        "blank": "BAD_WORKLOAD",
        "idle": "INCORRECT_NUMERICAL",
        "right": "PASSED",
        "unchecked": "BAD_WORKLOAD",
        "wrong": "INCORRECT_NUMERICAL",
    }
    assert [row["uuid"] for row in rows if "timings" in row] == ["right"]


def test_a_recording_joins_the_projects_workloads(noarch):
    model = record(lambda x, cap: cap * torch.tanh(x / cap), "soft_cap", noarch.root)
    model(torch.randn(3, 4).T, 2.0)
    (row,) = rows_of(noarch, "verify", "--compare-to=capture")
    assert row["correctness"]["elements"] == 12


@pytest.mark.parametrize(
    ("line", "fact"),
    [
        ("f.workload(random(2), 3)", "too many positional arguments"),
        ("f.workload(random((2, 3)))", "((2, 3),)"),
        ("f.workload(1); f.workload(1)", "name="),
        ("f.workload([torch.ones(2)])", "list"),
        ("f.workload(random(2, dtype='bf16'))", "'bf16'"),
        ("import absent", "ModuleNotFoundError"),
        ("", "no workload"),
    ],
)
def test_a_bad_declaration_is_named_with_its_line(noarch, line, fact):
    noarch.write("benchmarks/references.py", f"{HEAD}@reference()\ndef f(x): return x\n{line}")
    error = error_line(kiln("verify", noarch.root, status=1))
    assert error_code(error) == ("bad-workload" if line else "nothing-to-verify")
    assert ("references.py:5: " in error) == bool(line)
    assert fact in error


def test_a_debug_flag_in_build_toml_is_not_timed(tiny):
    tiny.edit("build.toml", "cxx-flags = []", 'cxx-flags = ["-O0"]')
    error = error_line(kiln("bench", tiny.root, status=1))
    assert error_code(error) == "debug-build"
    assert "[kernel.cpu] has -O0" in error
