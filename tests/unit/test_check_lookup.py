"""`kiln check` accepts valid C++ that is hard to parse, and still finds the errors beside it.

Each case is a binding, and may have a header and a kernel source after the marks `//h` and `//k`.
OP(f) registers `f` for a schema with one argument.
"""

import re
from types import SimpleNamespace

import pytest

from kernel_kiln.check import linked
from kernel_kiln.check.missing import SourceCheck
from kernel_kiln.project.reader import read_project

ONE = "long scale(long x) { return x; }"
THREE = "long scale(long x, long, long) { return x; }"
RAW = f"//h\nnamespace raw {{ long scale(long, long, long); }}\n//k\nnamespace raw {{ {THREE} }}"
STRUCT = f"struct Kernel {{ static {ONE} }};"

SAME_NAMED = {
    "global": f"{ONE} OP(&scale) {RAW}",
    "static": f"static {ONE} OP(&scale) {RAW}",
    "unnamed": f"namespace {{ {ONE} }} OP(&scale) {RAW}",
    "rooted": f"{ONE} namespace raw {{ OP(&::scale) }} {RAW}",
    "inner": f"namespace raw::op {{ {ONE} OP(&scale) }} {RAW}",
    "suffix": f"namespace a::raw {{ {ONE} }} namespace a {{ OP(&raw::scale) }} {RAW}",
    "directive": f"namespace op {{ {ONE} }} using namespace op; OP(&scale) {RAW}",
    "two directives": f"namespace b {{ {ONE} }} namespace a {{ using namespace b; }}"
    f"using namespace a; OP(&scale) {RAW}",
    "declaration": f"namespace op {{ {ONE} }} namespace raw::in {{ using op::scale; OP(&scale) }}"
    + RAW,
    "local using": f"namespace op {{ {ONE} }} {THREE} TORCH_LIBRARY(a, m) {{ using op::scale;"
    'm.def("scale(int x) -> int", &scale); }',
    "alias": f"namespace op {{ {ONE} }} namespace in {{ namespace raw = op; OP(&raw::scale) }}"
    + RAW,
    "directive of an alias": f"namespace op {{ {ONE} }} namespace o = op; using namespace o;"
    f"OP(&scale) {RAW}",
    "inline namespace": f"inline namespace v1 {{ {ONE} }} OP(&scale) {RAW}",
    "nested inline": f"namespace op::inline v1 {{ {ONE} }} OP(&op::scale) {RAW}",
    "extern C": f'extern "C" {ONE} OP(&scale) {RAW}',
    "class": f"namespace in {{ {STRUCT} using raw = Kernel; OP(&raw::scale) }} {RAW}",
    "variable": f"auto scale = [](long x) {{ return x; }}; OP(scale) {RAW}",
    "template": f"template <class T = long> T scale(T x) {{ return x; }} OP(&scale<>) {RAW}",
    "macro": f"#define MAKE(f) long f(long x) {{ return x; }}\nMAKE(scale) OP(&scale) {RAW}",
    "pasted": "#define MAKE(a) long a##ale(long x) { return x; }\n"
    f"namespace raw::in {{\nMAKE(sc)\nOP(&scale) }} {RAW}",
    "renamed": f"{ONE.replace('scale', 'one')}\n#define scale one\nOP(&scale) {RAW}",
    "condition": f"#ifndef OTHER\n{ONE}\n#else\n{THREE}\n#endif\nOP(&scale)",
    "overload": f"{ONE} OP(static_cast<long (*)(long)>(&scale))"
    f"//h\nlong scale(long, long, long);\n//k\n{THREE}",
    "adapter": f"{THREE} template <class F> F adapt(F f) {{ return f; }}"
    "OP(adapt(static_cast<long (*)(long, long, long)>(&scale)))",
    "other file": f"using namespace at; OP(&relu) //k\n{THREE.replace('scale', 'relu')}",
    "library": "using at::relu; OP(&relu) namespace raw { void relu(int, int) {} }",
    "inside a library": "namespace at { OP(&relu) }",
    "other library": f"{ONE} {THREE.replace('scale', 'three')} OP(&scale) "
    'TORCH_LIBRARY_IMPL(aten, CPU, m) { m.impl("scale", &three); }',
    "key set": "using Keys = c10::DispatchKeySet;long scale(Keys, long x) { return x; } OP(&scale)",
    "annotation": f'{ONE} TORCH_LIBRARY(a, m) {{ m.def("s(Tensor(a -> *) x) -> (Tensor(a -> *), '
    'int)", &scale); }',
    "method": f"struct K {{ static {ONE} void add(Lib&); }}; {THREE}"
    'void K::add(Lib& m) { m.def("scale(int x) -> int", &scale); }',
    "helper of another library": f"{ONE} {THREE.replace('scale', 'three')} OP(&scale)"
    'void add(Lib& m) { m.impl("scale", &three); } TORCH_LIBRARY_IMPL(aten, CPU, m) { add(m); }',
    "key in a variable": f"{ONE} const int kCUDA_or_host = 1; TORCH_LIBRARY(a, m) {{"
    'm.def("scale(int x) -> int"); m.impl("scale", kCUDA_or_host, &scale); }',
    "second declarator": "void first(), scale(long); OP(&scale) //k\nvoid first() {}"
    "void scale(long) {}",
    "local pointer": f"{THREE} long one(long x) {{ return x; }} TORCH_LIBRARY(a, m) {{"
    'long (*const scale)(long) = one; m.def("scale(int x) -> int", scale); }',
    "loop": f"{THREE} long one(long x) {{ return x; }} TORCH_LIBRARY(a, m) {{"
    'decltype(&one) all[] = {one}; for (auto scale : all) m.def("scale(int x) -> int", scale); }',
}
DEFINED = {
    "type alias": "using Scalar = double; void f(Scalar); void g() { f(1); }//k\nvoid f(double) {}",
    "constant alias": "using Tensor = const at::Tensor; void f(Tensor&); void g() { f({}); }"
    "//k\nvoid f(const at::Tensor&) {}",
    "two typedefs": "typedef float *Scalar, Other; void f(Scalar); void g() { f(0); }"
    "//k\nvoid f(float*) {}",
    "pasted name": "void op_cpu(int); void g() { op_cpu(1); } //k\n"
    "#define PASTE(a, b) a##b\n#define NAME PASTE(op, _cpu)\nvoid NAME(int) {}",
    "enumerators": "struct T { T(int) {} }; enum { rows, columns }; T t(rows * columns);",
    "word order": "void f(int long); void g() { f(1); } //k\nvoid f(long) {}",
    "label": 'void f() asm("other"); void g() { f(); } //k\nextern "C" void other() {}',
    "symbol alias": 'void f(); void g() { f(); } //k\nextern "C" void other() {}'
    'void f() __attribute__((alias("other")));',
    "weak macro": "#define WEAK __attribute__((weak))\nvoid f() WEAK; void g() { f(); }",
    "weak pragma": "void f();\n#pragma weak f\nvoid g() { f(); }",
    "default of a macro": "void f(); void g() { f(); } //h\n#define FAST\n"
    '//k\n#include "ops.h"\n#ifndef FAST\n#define FAST\n#else\nvoid f() {}\n#endif',
    "backend macro": 'void f(); void g() { f(); } //h\n#define USE_ROCM\n//k\n#include "ops.h"\n'
    "#ifdef USE_ROCM\nvoid f() {}\n#endif",
    "namespace attribute": "namespace n { void f(); } void g() { n::f(); } //k\n"
    'namespace n __attribute__((visibility("default"))) { void f() {} }',
    "brace in each branch": "namespace n { void f(); } void g() { n::f(); } //k\n"
    "namespace n { void a() {\n#ifdef A\n}\n#else\n}\n#endif\nvoid f() {} }",
    "static undone": "void f(); void g() { f(); } //k\n#define static\nstatic void f() {}",
    "raw string": 'void f(); void g() { f(); } //k\nauto a = R"-(\n#if 0\n)-"; void f() {}',
    "variable": "struct T { T(int) {} }; const int rows = 2, columns = 3; T t(rows * columns);",
    "declaration in a macro": "#define IF_CUDA(x)\nIF_CUDA(void f(int);)",
    "friend": "void f(int); struct S { friend void f(int) {} }; void g() { f(1); }",
    "try block": "void f(); void g() { f(); } //k\nvoid f() try {} catch (...) {}",
    "deleted": "void f(double) = delete; void f(int) {} void g() { f(1); }",
    "directive": "namespace n { void f(); } void g() { n::f(); } //k\n"
    "namespace n { void f(); } namespace k = n; void k::f() {}",
}
# `gpu` has no definition, and needs none.
NEVER_CALLED = {
    "dead chain": "static void a() { gpu(1); } static void b() { a(); }",
    "attribute": "__attribute__((unused)) static void a() { gpu(1); }",
    "constant argument": "static void a(int n) { if (n > 0) gpu(1); } void b() { a(0); }",
    "macro that returns": "#define GPU_ONLY return\nvoid a() { GPU_ONLY; gpu(1); }",
    "no return": "[[noreturn]] void die() { __builtin_trap(); } void a() { die(); gpu(1); }",
    "return in a loop": "void a() { do { return; } while (0); gpu(1); }",
    "ignored lambda": "template <class F> void skip(F) {} void a() { skip([] { gpu(1); }); }",
    "inline method": "struct S { inline void a(); }; void S::a() { gpu(1); }",
    "internal method": "namespace { struct S { void a(); }; } void S::a() { gpu(1); }",
    "recursion": "static void a(int n) { gpu(1); a(n); }",
    "same name as the caller": "namespace n { inline void a() { gpu(1); } } void a() {}"
    "void b() { a(); }",
    "inline macro": "#define INLINE inline\nINLINE void a() { gpu(1); }",
    "declared static": "static void a(); void a() { gpu(1); }",
    "block macro": "#define CASE(name) static void name()\nCASE(a) { gpu(1); }",
    "auto parameter": "void a(auto x) { gpu(x); }",
    "assert": "#include <cassert>\nvoid a(int x) { assert(gpu(x)); }",
    "small macro": "#define if_cuda(x)\nvoid a(int x) { if_cuda(gpu(x)); }",
    "noexcept": "bool a() { return noexcept(gpu(1)); }",
    "comparison": "constexpr int level = 1; void a() { if (level > 2) gpu(1); }",
    "conjunction": "constexpr bool on = false; void a(int x) { if (x > 1 && on) gpu(x); }",
    "lazy": "constexpr bool on = false; bool a(int x) { return on && gpu(x); }",
    "early return": "constexpr bool on = false; void a() { if (!on) return; gpu(1); }",
    "return of this backend": "void a() {\n#ifdef CPU_KERNEL\nreturn;\n#endif\ngpu(1); }",
    "failed check": 'void a() { TORCH_CHECK(false, "no"); gpu(1); }',
    "loop": "void a() { while (false) gpu(1); }",
    "lambda": "void a() { auto unused = [] { gpu(1); }; }",
    "local class": "void a() { struct S { void b() { gpu(1); } }; }",
    "pack": "template <class... T> void two(T...) {} void two(int, int); void a() { two(1., 2.); }",
    "rooted": "namespace n { int abs(int); int a(int x) { return ::abs(x); } }",
    "local using": "namespace n { void gpu(int) {} } void a() { using n::gpu; gpu(1); }",
    "capture": "void a() { [gpu = [](int) {}] { gpu(1); }(); }",
    "member": "struct S { void gpu(int) {} void a(); }; void S::a() { gpu(1); }",
    "argument's namespace": "namespace n { struct S {}; void gpu(S) {} } void a() { gpu(n::S{}); }",
}
WRONG_COUNT = {
    "beside another of its name": f"{THREE} OP(&scale) namespace raw {{ {ONE} }}",
    "static": f"static {THREE} OP(&scale)",
    "qualified": f"{ONE} OP(&raw::scale) {RAW}",
    "directive": f"using namespace raw; OP(&scale) {RAW}",
    "declaration": f"using raw::scale; OP(&scale) {RAW}",
    "alias": f"namespace r = raw; OP(&r::scale) {RAW}",
    "inside": f"namespace raw {{ OP(&scale) }} {RAW}",
    "beside a library": f"using namespace at; {THREE} OP(&scale)",
    "beside a member": f"struct P {{ float scale; }}; {THREE} OP(&scale)",
    "beside another file": f"{THREE} OP(&scale) //k\nstatic {ONE}",
    "extern C": f'extern "C" {THREE} OP(&scale)',
    "cast": f"{ONE} {THREE} OP(static_cast<long (*)(long, long, long)>(&scale))",
}
UNDEFINED = {
    "beside another of its name": f"long scale(long); OP(&scale) {RAW}",
    "behind another of its name": "long scale(long x) { return raw::scale(x, 1, 2); } OP(&scale)"
    "//h\nnamespace raw { long scale(long, long, long); }",
    "directive": "namespace n { long scale(long); } using namespace n; OP(&scale)",
    "chain": "void gpu(); static void a() { gpu(); } static void b(long) { a(); } OP(&b)",
    "method": "void gpu(); struct S { void a(); }; void S::a() { gpu(); }",
    "after a check": 'void gpu(); void a(int x) { TORCH_CHECK(x > 1, ""); gpu(); }',
    "after a return": "void gpu(); void a(int x) { int n = x * 2; if (n == 0) return; gpu(); }",
    "lambda": "void gpu(); void a() { auto run = [] { gpu(); }; run(); }",
    "alias of itself": "using Tensor = at::Tensor; void f(Tensor&); void g(Tensor x) { f(x); }"
    "//k\nvoid f(const at::Tensor&) {}",
}


def files_of(case):
    binding, *rest = re.split(r"//([hk])\n", case)
    parts = dict(zip(rest[::2], rest[1::2], strict=True))
    block = r'\nTORCH_LIBRARY(op, m) { m.def("scale(int x) -> int"); m.impl("scale", \1); }\n'
    binding = re.sub(r"OP\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)", block, binding)
    return {
        "torch-ext/report.cpp": f'#include "ops.h"\n{binding}\n',
        "torch-ext/ops.h": parts.get("h", "") + "\n",
        "src/answer.cpp": parts.get("k", "").replace('"ops.h"', '"../torch-ext/ops.h"') + "\n",
    }


@pytest.fixture
def problems(tiny):
    def problems(case):
        for path, text in files_of(case).items():
            tiny.write(path, text)
        return SourceCheck(read_project(tiny.root), "cpu").problems

    return problems


@pytest.mark.parametrize("name", SAME_NAMED)
def test_a_schema_is_not_compared_with_another_function_of_its_name(problems, name):
    assert problems(SAME_NAMED[name]) == []


@pytest.mark.parametrize("name", DEFINED)
def test_a_definition_that_is_hard_to_see_gets_no_warning(problems, name):
    assert problems(DEFINED[name]) == []


@pytest.mark.parametrize("name", NEVER_CALLED)
def test_a_call_that_leaves_no_symbol_is_no_error(problems, name):
    found = problems(f"int gpu(int);\n{NEVER_CALLED[name]}")
    assert [problem for problem in found if problem.is_error] == []


@pytest.mark.parametrize("name", WRONG_COUNT)
def test_a_schema_is_compared_with_the_function_that_it_means(problems, name):
    (found,) = problems(WRONG_COUNT[name])
    assert (found.code, found.subject, found.is_error) == ("argument-count", "scale", True)
    assert re.findall(r"\d+", found.message) == ["1", "3"]


@pytest.mark.parametrize("name", UNDEFINED)
def test_a_missing_function_that_is_certainly_used_is_an_error(problems, name):
    (found,) = problems(UNDEFINED[name])
    assert (found.code, found.is_error) == ("missing-definition", True)


def test_a_flag_may_name_the_function(problems, tiny):
    tiny.edit("build.toml", "[torch]", '[torch]\ncxx-flags = ["-DNAME=scale"]')
    assert problems("long NAME(long x) { return x; } long scale(long); OP(&scale)") == []


def test_python_may_implement_an_op(problems, tiny):
    binding = 'TORCH_LIBRARY(a, m) { m.def("scale(int x) -> int"); }'
    assert [each.code for each in problems(binding)] == ["no-implementation"]
    code = '@torch.library.impl(add_op_namespace_prefix("scale"), "cpu")\ndef scale(x): ...'
    tiny.write("torch-ext/tiny/more.py", code)
    assert problems(binding) == []


def test_a_build_warns_only_of_what_no_symbol_or_library_may_supply(problems, tiny, monkeypatch):
    def warned(*symbols):
        library = SimpleNamespace(functions=lambda: set(symbols), unversioned_imports=list)
        return [each.subject for each in linked.warnings(read_project(tiny.root), "cpu", library)]

    # The inline overload leaves no symbol, and needs none.
    problems(f"{ONE} OP(&scale) void f(int); void f(float); inline void f(float) {{}} {RAW}")
    assert warned() == ["f"]
    assert warned("_Z1fi") == []
    monkeypatch.setenv("LDFLAGS", "-lmore")
    assert warned() == []
