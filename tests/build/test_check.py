"""Ops without a definition: from the sources, from the symbols, and from the dispatcher."""

import json
import re

import pytest

from helpers import EXAMPLES, REPO, error_code, error_line, kiln, warning_codes
from kernel_kiln.check import missing, signatures
from kernel_kiln.cxx.includes import unconditional_includes
from kernel_kiln.project.reader import read_project

SCHEMA = "scale(Tensor! out, float factor) -> ()"
HEADER = "void scale(torch::Tensor& out, double factor);"
BINDING = """
    #include "ops.h"
    TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) {
      ops.def("scale(Tensor! out, " "float factor) -> ()");
    #if defined(CPU_KERNEL)
      ops.impl("scale", torch::kCPU, &scale);
    #elif defined(CUDA_KERNEL) || defined(ROCM_KERNEL)
      ops.impl("scale", torch::kCUDA, &scale);
    #endif
    }
    REGISTER_EXTENSION(TORCH_EXTENSION_NAME)
"""
DEFINITION = "void scale(at::Tensor &x, const double f) {}"


def summary(problem):
    """Its code, its subject, whether it is an error, and the counts in its message."""
    counts = map(int, re.findall(r"\b\d+\b", problem.message)[:2])
    return (problem.code, problem.subject, problem.is_error, *counts)


@pytest.fixture
def problems(tiny):
    def problems(source, header=HEADER, binding=BINDING, backend="cpu"):
        tiny.write("torch-ext/ops.h", header)
        tiny.write("torch-ext/report.cpp", binding)
        tiny.write("src/answer.cpp" if backend == "cpu" else "src/answer.cu", source)
        return missing.SourceCheck(read_project(tiny.root), backend).problems

    return problems


@pytest.mark.parametrize(
    ("source", "difference"),
    [
        ("void scale(at::Tensor& x, float f) {}", "parameter 2 is float, not double"),
        ("void scale(const at::Tensor& x, double f) {}", "parameter 1 is const at::Tensor&, not"),
        ("void scale(at::Tensor& x) {}", "it takes 1 parameter, not 2"),
        (DEFINITION.replace("scale", "scael"), "it is called scael"),
        (DEFINITION.replace("scale", "scale_cpu"), "it is called scale_cpu"),
        (f"namespace cpu {{ {DEFINITION} }}", "it is in cpu, not in the global namespace"),
        (f"static {DEFINITION}", "it is static"),
        (f"namespace {{ {DEFINITION} }}", "in an unnamed namespace"),
    ],
)
def test_the_nearest_definition_is_named_with_how_it_differs(problems, source, difference):
    (found,) = problems(f"\n{source}")
    expected, nearest, schema = found.details
    assert summary(found) == ("missing-definition", "scale", True, 0, 1)
    assert expected == f"expected: {HEADER[:-1]} (torch-ext/ops.h:1)"
    assert "(src/answer.cpp:2): " in nearest
    assert difference in nearest
    assert schema == f"schema:   {SCHEMA}"


@pytest.mark.parametrize(
    "source",
    [
        "",
        f'// {DEFINITION}\n/* {DEFINITION} */ const char* text = "{DEFINITION}";',
        f"#if 0\n{DEFINITION}\n#endif",
        f"#ifdef CUDA_KERNEL\n{DEFINITION}\n#endif",
        f"#if !defined(CPU_KERNEL) && FAST\n{DEFINITION}\n#endif",
        f"{HEADER}\nvoid other(at::Tensor& x) {{ scale(x, 2); }}",
    ],
)
def test_what_only_looks_like_a_definition_is_none(problems, source):
    (found,) = problems(source)
    assert summary(found) == ("missing-definition", "scale", True, 0, 1)


@pytest.mark.parametrize(
    "source",
    [
        DEFINITION,
        "using T = at::Tensor; typedef double real; void scale(T& x, real f) {}",
        "auto scale(::at::Tensor& x, double const) -> void {}",
        f"#if __has_include(<immintrin.h>)\n{DEFINITION}\n#endif",
        "#define OP(name) void name(at::Tensor& x, double f) {}\nOP(scale)",
        "#define OP(a, b) void a##b(at::Tensor& x, double f) {}\nOP(sc, ale)",
        "#define ARGUMENTS at::Tensor& x, double f\nvoid scale(ARGUMENTS) {}",
        "void scale(ARGUMENTS_FROM_ELSEWHERE) {}",
        "#define mine scale\nvoid mine(at::Tensor& x, double f) {}",
        f"namespace MY_NAMESPACE {{ {DEFINITION} }}",
        "EXPORT MAYBE(1) void scale(at::Tensor& x, double f) {}",
        f"#if A\nvoid f(int) {{\n#else\nvoid f(long) {{\n#endif\n}}\n{DEFINITION}",
        "#define PART <part.h>\n#include PART",
        '#include "shared.inc"',
        f'const char* text = R"(\n#if 0\n)"; wchar_t quote = L\'"\';\n{DEFINITION} // "',
    ],
)
def test_code_that_defines_it_or_cannot_be_followed_never_fails(problems, tiny, source):
    tiny.write("include/shared.inc", DEFINITION)
    assert not any(found.is_error for found in problems(source))


@pytest.mark.parametrize(
    "source",
    [
        f"#define BEGIN namespace my {{\n#define END }}\nBEGIN using at::Tensor; {DEFINITION} END",
        'namespace my {\n#include "shared.inc"\n}',
        f"#ifdef WRAP\nnamespace my {{\n#endif\n{DEFINITION}\n#ifdef WRAP\n}}\n#endif",
    ],
)
def test_a_namespace_that_the_parser_cannot_see_is_no_error(problems, tiny, source):
    tiny.write("include/shared.inc", DEFINITION)
    binding = BINDING.replace("&scale", "&my::scale")
    assert problems(source, f"namespace my {{ {HEADER} }}", binding) == []


@pytest.mark.parametrize(
    ("code", "fails"),
    [
        ("void gpu(int); void f(int x) { if (x > 1) C10_CHECK(gpu(x)); }", True),
        ("void gpu(int); void f() { if constexpr (kGpu) gpu(1); }", False),
        ("void gpu(int);\n#define IF_CUDA(x)\nvoid f() { IF_CUDA(gpu(1)); }", False),
        ("int gpu(int); void f() { decltype(gpu(1)) x; }", False),
        ("void gpu(int); void f() { auto gpu = [](int) {}; gpu(1); }", False),
        ("void gpu(int); void f(Callback gpu) { gpu(1); }", False),
        ("namespace gpu { float sqrt(float); } void f() { sqrt(1.f); }", False),
        ("Tensor empty_like(Tensor, int); void f(Tensor x) { empty_like(x, x.options()); }", False),
        ("void hook(int) __attribute__((weak)); void f() { hook(1); }", False),
        ("static Functor run(settings); void f() { run(1); }", False),
    ],
)
def test_only_a_call_that_is_sure_to_be_compiled_fails(problems, code, fails):
    found = problems("", header="", binding=code)
    assert any(problem.is_error for problem in found) == fails


def test_a_definition_in_an_unlisted_source_is_named(problems, tiny):
    tiny.write("src/forgotten.cpp", DEFINITION)
    (found,) = problems("")
    assert "src/forgotten.cpp" in found.details[1]


def test_what_is_left_to_the_build_is_named(problems, tiny):
    problems("#define OP(name) void name(at::Tensor& x, double f) {}\nOP(scale)")
    assert kiln("check", "--backend=cpu", tiny.root).splitlines()[-1].endswith(" scale")
    answer = json.loads(kiln("check", "--backend=cpu", "--json", tiny.root))
    assert answer["backends"] == {"cpu": {"problems": [], "undecided": ["scale"]}}


@pytest.mark.compile
def test_a_missing_instantiation_and_a_dropped_definition_are_explained(tiny):
    declared = "template <class T> void launch(T*); int twice(int);\n"
    tiny.write("torch-ext/report.cpp", declared + "void f(double* x) { launch(x); twice(1); }")
    tiny.write("src/answer.cpp", "inline int twice(int x) { return 2 * x; }")
    output = tiny.build(status=1)
    assert "add `template void launch<double>(double*);`" in output
    assert "inline int twice(int x) (src/answer.cpp:1): it is inline" in output


def test_cuda_is_read_as_it_is_written(problems):
    kernel = "__global__ void __launch_bounds__(32) k(float* __restrict__ x) {}\n"
    launch = "void scale(at::Tensor& x, double f) { k<<<1, 32, 0, s>>>(x.data_ptr<float>()); }"
    assert problems(kernel + launch, backend="cuda") == []
    (found,) = problems(kernel + launch.replace("double", "float"), backend="cuda")
    assert "is float, not double" in found.details[1]


@pytest.mark.parametrize(("cast", "is_error"), [("long", True), ("double", False)])
def test_two_overloads_declared_and_one_written(problems, cast, is_error):
    header = f"{HEADER}\n{HEADER.replace('double', 'int64_t')}"
    binding = BINDING.replace("&scale", f"static_cast<void (*)(at::Tensor&, {cast})>(&scale)")
    (found,) = problems(DEFINITION, header, binding)
    assert summary(found) == ("missing-definition", "scale", is_error, 1, 2)
    assert "int64_t factor) (torch-ext/ops.h:2)" in found.details[0]


def test_what_a_wrapper_calls_has_the_schema_of_its_op(problems):
    wrapper = "static void scale(at::Tensor& x, double f) { launch(x, f); }"
    (found,) = problems("", f"void launch(at::Tensor&, double, int = 1);\n{wrapper}")
    assert summary(found) == ("missing-definition", "launch", True, 0, 1)
    assert SCHEMA in found.details[-1]


def test_a_registered_function_that_nothing_declares(problems):
    assert summary(problems("", header="")[0]) == ("undeclared-function", "scale", True, 0, 1)


def test_a_schema_with_more_arguments_than_its_function(problems):
    (found,) = problems(
        DEFINITION, binding=BINDING.replace("factor)", "factor, *, int[] d=[0, 1])")
    )
    assert summary(found) == ("argument-count", "scale", True, 3, 2)


def test_a_subset_only_warns_unless_the_check_is_strict(problems, tiny):
    binding = BINDING.replace("defined(CPU_KERNEL)", "defined(XPU_KERNEL)")
    problems(DEFINITION, binding=binding, backend="cuda")
    output = kiln("check", tiny.root)
    assert warning_codes(output) == ["missing-definition", "no-implementation"]
    refusal = kiln("check", tiny.root, "--strict", status=1)
    assert error_code(refusal) == "incomplete-ops"
    assert re.findall("cpu|cuda", error_line(refusal)) == ["cpu"]
    backends = json.loads(kiln("check", tiny.root, "--json"))["backends"]
    assert backends["cuda"]["problems"] == []
    assert [(p["code"], p["name"], p["is_fault"]) for p in backends["cpu"]["problems"]] == [
        ("missing-definition", "scale", False),
        ("no-implementation", "scale", False),
    ]
    kiln("check", tiny.root, "--strict", "--backend=cuda")


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_are_complete(name):
    assert "warning" not in kiln("check", "--strict", REPO / "kernels-example" / name)


def test_comparisons_grow_in_step_with_the_number_of_ops(problems, monkeypatch):
    calls = []

    def count(ops):
        calls.clear()
        header = "".join(f"void op_{n}(int x);\n" for n in range(ops))
        impls = "".join(f'm.def("op_{n}(int x) -> ()", &op_{n});\n' for n in range(ops))
        source = "".join(f"void op_{n}(long x) {{}}\n" for n in range(ops))
        found = problems(source, header, f'#include "ops.h"\nTORCH_LIBRARY(a, m) {{ {impls} }}')
        assert len(found) == ops
        assert all("parameter 1 is long, not int" in problem.details[1] for problem in found)
        return len(calls)

    real = signatures.parameter_differences
    monkeypatch.setattr(signatures, "parameter_differences", lambda *a: calls.append(a) or real(*a))
    assert count(2000) <= 5 * count(500)


@pytest.fixture
def calling(tiny):
    """Its binding uses `twice`, declares `spare`, and has registrations that are not compiled."""
    tiny.write("torch-ext/ops.h", "long twice(long x);\nlong twice(double x);\nvoid spare();")
    code = '#include "ops.h"\nlong a = twice(1L) + twice(1.0);\nconst char* answer();\n'
    stand_in = "struct L { void def(const char*, long (*)(long)) {} };\n"
    tiny.write(
        "torch-ext/report.cpp",
        f'{code}{stand_in}void f(L& m) {{ m.def("twice(int x) -> int", &twice); }}',
    )
    tiny.write(
        "src/answer.cpp", "long twice(long x) { return x; }\nlong twice(double) { return 0; }"
    )
    return tiny


@pytest.mark.compile
def test_an_undefined_symbol_fails_the_build_and_the_last_variant_stays(calling):
    calling.build()
    good = calling.id
    calling.edit("src/answer.cpp", "twice(double)", "twice(float)")
    calling.edit(
        "torch-ext/report.cpp",
        "long a =",
        "#define CALL(a, b) a##b()\nint pasted(); long a = CALL(pas, ted) +",
    )
    for _ in range(2):
        output = calling.build(status=1)
        assert error_code(output) == "undefined-symbol"
        assert re.findall(r"cpu|\d+", error_line(output))[:2] == ["cpu", "2"]
    assert "error: [missing-definition] pasted: 0 of 1" in output
    assert "error: [missing-definition] twice: 1 of 2" in output
    assert "expected: twice(double) (torch-ext/ops.h:2)" in output
    assert "nearest:  twice(float): parameter 1 is float, not double" in output
    assert "schema:   twice(int x) -> int" in output
    assert calling.id == good


@pytest.mark.compile
def test_a_source_that_no_section_lists_is_named(calling):
    calling.write("src/forgotten.cpp", (calling.root / "src/answer.cpp").read_text())
    calling.write("src/answer.cpp", "")
    assert "src/forgotten.cpp" in calling.build(status=1)


@pytest.mark.compile
def test_an_unused_declaration_warns_and_fails_a_strict_build(calling):
    calling.edit("torch-ext/report.cpp", "const char* answer();", "")
    assert re.search(r"warning: .*\bspare\b", calling.build())
    assert "warning" not in calling.build()
    assert "[missing-definition] spare: 0 of 1" in calling.build("--strict", status=1)
    calling.edit("src/answer.cpp", "long twice(double)", "void spare() {}\nlong twice(double)")
    assert "warning" not in calling.build("--strict")


@pytest.mark.compile
def test_the_build_decides_without_a_parser(calling, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['tree_sitter'] = None")
    calling.edit("src/answer.cpp", "long twice(double)", "static long twice(double)")
    output = calling.build(PYTHONPATH=f"{tmp_path}:{REPO / 'builder'}", status=1)
    assert "expected: twice(double)" in output


@pytest.mark.compile
def test_what_is_there_at_run_time_is_no_error(tiny_cuda):
    def build(*names, **options):
        declared = "".join(f'extern "C" void {name}();' for name in names)
        called = "".join(f"{name}();" for name in names)
        weak = "__attribute__((weak)) void maybe();"
        answer = 'const char* answer() { return ""; }'
        tiny_cuda.write("src/answer.cu", f"{declared}{weak}void f() {{ {called}maybe(); }}{answer}")
        return tiny_cuda.build(**options)

    build("omp_get_max_threads", "cublasCreate_v2", "aoti_torch_get_dim", "PyLong_FromLong")
    assert tiny_cuda.loaded("kernel.__name__").endswith(tiny_cuda.id)


@pytest.mark.compile
def test_a_library_in_the_linkers_flags_supplies_symbols(tiny, tmp_path):
    (tmp_path / "more.cpp").write_text('const char* answer() { return "shared"; }')
    tiny.run("g++", "-shared", "-fPIC", tmp_path / "more.cpp", "-o", tmp_path / "libmore.so")
    tiny.write("src/answer.cpp", "")
    assert "answer()" in tiny.build(status=1)
    assert "warning" not in tiny.build(LDFLAGS=f"-L{tmp_path} -lmore")


@pytest.mark.compile
@pytest.mark.extended
def test_the_dispatcher_is_asked(tiny):
    binding = """
        #include <ATen/core/TensorBody.h>
        #include <torch/library.h>
        #include "registration.h"
        const char* schema();
        at::Tensor same(const at::Tensor& x, double) { return x; }
        TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, ops) {
          ops.def(schema());
          ops.impl("same", c10::kCPU, &same);
          ops.def("later(Tensor x) -> ()");
          ops.impl("smae", c10::kCPU, &same);
        #if defined(CUDA_KERNEL)
          ops.def("gpu_only(Tensor x) -> ()");
        #endif
        }
    """
    tiny.write("torch-ext/report.cpp", binding)
    schema = "same(Tensor x, float f) -> Tensor"
    for source in ("src/answer.cpp", "src/answer.cu"):
        tiny.write(source, f"const char* schema() {{ return {json.dumps(schema)}; }}")
    wrappers = "from ._ops import ops\ndef f(x):\n return ops.same(x), ops.gpu_only(x)\n"
    wrappers += """if True:
        import torch
        try:
            fast = ops.fast
        except AttributeError:
            pass
        @torch.library.custom_op(f"{__name__}::in_python", mutates_args=())
        def in_python(x: torch.Tensor) -> torch.Tensor: ...
    """
    tiny.write("torch-ext/tiny/__init__.py", wrappers)
    output = kiln("check", "--load", tiny.root)
    for fact in (r"-linux: .*later: .*cpu", r"gpu_only.*cpu", r"in_python, same: .*register_fake"):
        assert re.search(fact, output)

    tiny.edit("torch-ext/tiny/__init__.py", "ops.same", "ops.smae")
    for output in (kiln("check", "--load", tiny.root, status=1), tiny.build("--release", status=1)):
        assert re.search(r"__init__.py:3: .*ops.smae", output)

    tiny.edit("src/answer.cpp", "float f", "int f")
    output = kiln("check", "--load", tiny.root, status=1)
    assert "same(Tensor x, int f) -> Tensor" in output
    assert "(Tensor _0, float _1)" in output

    tiny.write("tests/test_it.py", "def test_loads(kernel): pass")
    head = "from kernel_kiln.workloads import reference\n"
    tiny.write("benchmarks/references.py", f"{head}@reference()\ndef f(x): return x\nf.workload(1)")
    for command in ("test", "verify"):
        output = kiln(command, tiny.root, status=1, XDG_CACHE_HOME=tiny.root.parent / "cache")
        # Torch's own abort message has the schema too, so the last word shows that Kiln spoke.
        assert "same(Tensor x, int f) -> Tensor disagrees" in output


def test_python_that_a_release_would_refuse_is_named_at_once(noarch):
    noarch.write("torch-ext/soft_cap/more.py", "\nimport soft_cap\ncustom_op('fixed::op')")
    for output in (noarch.build(), kiln("check", noarch.root)):
        assert len(re.findall(r"warning: .*torch-ext/soft_cap/more.py:2: ", output)) == 1
        assert re.search(r"more.py:3: .*'fixed'", output)
    assert error_code(kiln("check", "--strict", noarch.root, status=1)) == "strict-warnings"
    found = json.loads(kiln("check", "--json", noarch.root))["python"]
    assert [each["place"][-9:] for each in found] == ["more.py:2", "more.py:3"]
    assert len({each["code"] for each in found}) == 2


def test_only_includes_outside_every_condition_are_unconditional():
    text = """\ufeff#include <first.h>
        // #include <comment.h>
        # ifdef A
        #include <inner.h>
        #if B
        #endif
        #else
        #include <other.h>
        #endif
        auto code = R"(
        #include <string.h>
        )", glob = "dir/*";
        #  include "last.h" /* why */
    """
    assert list(unconditional_includes(text)) == ["first.h", "last.h"]


@pytest.mark.parametrize(
    ("second", "subjects"),
    [
        ("TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {}", ["TORCH_EXTENSION_NAME"]),
        ("TORCH_LIBRARY(own, m) {}\nSTABLE_TORCH_LIBRARY(own, m) {}", ["own"]),
        (f'TORCH_LIBRARY_FRAGMENT(TORCH_EXTENSION_NAME, m) {{ m.def("{SCHEMA}"); }}', ["scale"]),
        ("TORCH_LIBRARY_FRAGMENT(TORCH_EXTENSION_NAME, m) {}", []),
        ("#ifdef CUDA_KERNEL\nTORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {}\n#endif", []),
        ("#ifdef A\nTORCH_LIBRARY(own, m) {}\n#else\nTORCH_LIBRARY(own, m) {}\n#endif", []),
        ('auto text = "TORCH_LIBRARY(TORCH_EXTENSION_NAME, m)";', []),
    ],
)
def test_what_is_registered_twice_is_an_error(problems, second, subjects):
    found = problems(f"{DEFINITION}\n{second}")
    assert [summary(each)[:3] for each in found] == [
        ("registered-twice", s, True) for s in subjects
    ]


def test_a_library_in_a_header_is_registered_by_each_source(problems):
    source = f'#include "../torch-ext/ops.h"\n{DEFINITION}'
    (found,) = problems(source, header=f"{HEADER}\nTORCH_LIBRARY(own, m) {{}}")
    assert (found.code, found.subject) == ("registered-twice", "own")
    assert "src/answer.cpp" in " ".join(found.details)
