"""Trimmed headers: what they offer, what they refuse, and that nothing changes its meaning."""

import sysconfig
from pathlib import Path

import pytest

from helpers import error_code, explained
from kernel_kiln.compile.launcher.job import Job
from kernel_kiln.compile.launcher.trim.binding import CASTERS, lost_conversion
from kernel_kiln.compile.launcher.trim.parts import UMBRELLAS
from kernel_kiln.compile.launcher.trim.same_meaning import find_difference
from kernel_kiln.compile.launcher.trim.shims import Shims, UntrimmableError
from kernel_kiln.compile.records import Records
from kernel_kiln.cxx.includes import SourceText
from optimisations import strategies

ANSWER = "src/answer.cpp"
TORCH_INCLUDE = Path(sysconfig.get_path("purelib"), "torch/include")


def shims_for(folder, code, *flags):
    (folder / "a.cpp").write_text(f"#include <torch/all.h>\n{code}")
    return Shims(SourceText(folder, "a.cpp", ["g++", *flags]), TORCH_INCLUDE).files


def job_for(kernel, code):
    """Return the job of a source with this code, and its command with trimmed headers."""
    kernel.build()
    records = Records.of_folder(kernel.root / "_cmake_build")
    command = [word.replace(ANSWER, "a.cpp") for word in records.current(ANSWER)["command"]]
    kernel.write("a.cpp", code)
    job = Job(records, "a.cpp", command, kernel.root / "a.o", is_edit=False, shows_commands=False)
    folder = records.state.path / "shims"
    for name, text in Shims(job.text, TORCH_INCLUDE).files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return job, [command[0], "-isystem", str(folder), "-DAT_PER_OPERATOR_HEADERS", *command[1:]]


def answers(kernel, expression, header="torch/all.h", before=""):
    code = f"static auto text = std::to_string({expression}); return text.c_str();"
    kernel.write(ANSWER, f"#include <{header}>\n{before}\nconst char* answer() {{ {code} }}\n")


@pytest.mark.parametrize(
    ("code", "op"),
    [
        ("at::cumsum(x, 0)", "cumsum"),
        ("torch :: cumsum(x, 0)", "cumsum"),
        ("cumsum(x, 0)", "cumsum"),
        ("at::cumsum_out(y, x, 0)", "cumsum"),
        ("at::relu_(x)", "relu"),
        ("&at::cumprod", "cumprod"),
        ("using namespace at; int threshold;", "threshold"),
    ],
)
def test_an_op_that_is_mentioned_is_offered(tmp_path, code, op):
    assert f"ops/{op}.h" in shims_for(tmp_path, code)["ATen/ATen.h"]


@pytest.mark.parametrize("code", ["x.cumsum(0)", "// at::cumsum(x)", '"at::cumsum(x)"'])
def test_methods_comments_and_strings_bring_no_op(tmp_path, code):
    assert "cumsum" not in shims_for(tmp_path, code)["ATen/ATen.h"]


def test_the_projects_headers_and_the_flags_are_read_too(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/b.h").write_text("at::cumsum(x, 0)")
    offered = shims_for(tmp_path, "#include <b.h>", "-Isub", "-DOP=at::cumprod")["ATen/ATen.h"]
    assert "cumsum" in offered
    assert "cumprod" in offered


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("using namespace torch;", "namespace torch"),
        ("namespace t = torch;", "namespace torch"),
        ("#define NS torch", "namespace torch"),
        ("torch::nn::Linear layer;", "torch::nn"),
        ("using namespace torch::autograd;", "namespace torch"),
        ("namespace torch::indexing { int mine; }", "namespace torch"),
        ("#include <torch/script.h>\ntorch::jit::load(path);", "torch::jit"),
        ("#include <torch/extension.h>\ntorch::python::bind_module<M>(m);", "torch::python"),
        ("#include <torch/nn/module.h>", "torch/nn/module.h"),
    ],
)
def test_what_could_silently_mean_something_else_is_refused(tmp_path, code, reason):
    with pytest.raises(UntrimmableError, match=reason):
        shims_for(tmp_path, code)


@pytest.mark.parametrize(
    ("code", "is_binding"),
    [
        ("float py = 1; // PYBIND11_MODULE", False),
        ("PYBIND11_MODULE(name, m) {}", True),
        ("py :: object f();", True),
        ("#include <pybind11/stl.h>", True),
    ],
)
def test_only_a_binding_gets_pybind11(tmp_path, code, is_binding):
    offered = shims_for(tmp_path, f"#include <torch/extension.h>\n{code}")["torch/extension.h"]
    assert (CASTERS in offered) == is_binding


def test_a_torch_with_conversions_elsewhere_is_noticed(tmp_path):
    for name, text in {
        "torch/extension.h": f"#include <{CASTERS}>\n#include <torch/more.h>",
        "torch/more.h": "#include <pybind11/pybind11.h>",
        CASTERS: "#include <pybind11/pybind11.h>\nstruct type_caster<Tensor> {};",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert lost_conversion(tmp_path, tmp_path) is None
    for text, lost in [
        ("#include <pybind11/complex.h>", "complex.h"),
        ("struct type_caster<X>", "more.h"),
    ]:
        (tmp_path / "torch/more.h").write_text(text)
        assert lost_conversion(tmp_path, tmp_path).endswith(lost)


@pytest.mark.compile
@pytest.mark.parametrize(
    "header", ["torch/extension.h", pytest.param("torch/script.h", marks=pytest.mark.extended)]
)
def test_the_headers_that_extensions_include_are_trimmed_and_keep_their_meaning(tiny, header):
    sliced = "torch::ones({9}).index({Slice(None, 5)}).numel()"
    # With the C library's `abs` alone, this would be 0.
    overloaded = "int(4 * abs(-0.5f))" if "extension" in header else "2"
    answers(tiny, f"{sliced} + {overloaded}", header, "using namespace torch::indexing;")
    assert strategies(explained(ANSWER, tiny.build("--explain"))) == {"trimmed"}
    assert tiny.loaded("''") == "7"
    inputs = Records.of_folder(tiny.root / "_cmake_build").current(ANSWER)["inputs"]
    assert not [path for path in inputs if "/pybind11/" in path or "/torch/nn/" in path]


@pytest.mark.compile
def test_a_parallel_loop_needs_no_whole_headers(tiny):
    loop = "at::parallel_for(0, 1, 1, [](int64_t, int64_t) {})"
    answers(tiny, f"({loop}, at::get_num_threads() > 0)")
    assert strategies(explained(ANSWER, tiny.build("--explain"))) == {"trimmed"}


@pytest.mark.compile
@pytest.mark.extended
def test_torchs_factories_keep_their_meaning_and_a_typo_is_reported_once(tiny):
    answers(tiny, "torch::zeros({2}, torch::requires_grad()).requires_grad()")
    assert "MB, trimmed" in explained(ANSWER, tiny.build("--explain"))
    assert tiny.loaded("''") == "1"
    for old, new in [("c_str();", "c_str( )"), ("to_str", "ot_str")]:
        tiny.edit(ANSWER, old, new)
        output = tiny.build("--show-commands", status=1)
        assert (output.count(f"{ANSWER}:3:"), error_code(output)) == (1, "compile-failed")
        commands = [line for line in output.splitlines() if f" -c {ANSWER} " in line]
        assert ["kiln-state/trimmed" in line for line in commands] == [True]
        tiny.edit(ANSWER, new, old)


@pytest.mark.compile
@pytest.mark.extended
def test_a_source_that_needs_more_falls_back_until_it_no_longer_does(tiny):
    answers(tiny, "!at::show_config().empty()", "ATen/ATen.h")
    output = tiny.build("--explain")
    assert f"{ANSWER} needs Torch's whole headers" in output
    assert "show_config" in explained(ANSWER, output)
    assert tiny.loaded("''") == "1"

    tiny.edit(ANSWER, "!at::", "at::")
    output = tiny.build("--explain", "--show-commands")
    assert "fell back: whole Torch headers" in explained(ANSWER, output)
    assert "kiln-state/trimmed" not in output
    assert tiny.loaded("''") == "0"

    answers(tiny, "2", "ATen/ATen.h")
    assert "fell back" not in explained(ANSWER, tiny.build("--explain"))


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ("{all}#ifdef AT_QINT_SUB_BYTE_PRIVATE_CASE_TYPE\n#endif", "it tests AT_QINT_SUB_BYTE"),
        ("{all}#if AT_MKL_ENABLED()\n#endif", "a macro that is left out"),
        ("#define VLOG_IS_ON(x) 7\n{all}", "its macro VLOG_IS_ON"),
        ("{all}#ifdef LOG_IF\nint x;\n#endif\n#include <c10/util/Logging.h>", "a.cpp:3 depends"),
        ("{all}bool f(float x) {{ return 1>abs(x); }}", "a math function"),
        ("#define MINE 1\n{all}#ifdef MINE\nint x = __COUNTER__;\n#endif", None),
    ],
)
@pytest.mark.compile
def test_a_meaning_that_needs_a_header_that_is_left_out_is_noticed(tiny, code, reason):
    job, trimmed = job_for(tiny, code.format(all="#include <torch/all.h>\n"))
    found = find_difference(job, trimmed)
    assert reason in found if reason else found is None


@pytest.mark.compile
def test_a_header_of_the_projects_can_shadow_an_umbrella(tiny):
    answers(tiny, "(torch::NoGradGuard(), 1)")
    assert "MB, trimmed" in explained(ANSWER, tiny.build("--explain"))
    tiny.write("include/torch/all.h", "#error shadowed")
    assert "shadowed" in tiny.build(status=1)


@pytest.mark.compile
@pytest.mark.parametrize("umbrella", UMBRELLAS)
def test_with_every_part_it_still_offers_no_more_than_the_real_header(tiny, monkeypatch, umbrella):
    monkeypatch.setattr(Shims, "_mentioned", lambda _, table: list(table))
    code = f"#include <{umbrella}>\ntorch::zeros at::native::cumsum torch::kMean py::object"
    job, trimmed = job_for(tiny, code)

    def headers(command):
        listed = tiny.run(*command, "-M").split()
        # By content, since that is how gcc applies `#pragma once`.
        return {Path(path).read_text() for path in listed if path.startswith(str(TORCH_INCLUDE))}

    ours = headers(trimmed)
    assert len(ours) > 100
    assert ours - headers(job.command) == set()
