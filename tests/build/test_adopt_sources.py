"""How `kiln init --from` rewrites C++. Nothing here compiles."""

import re
import textwrap
from types import SimpleNamespace

import pytest

from helpers import Kernel
from kernel_kiln.adopt.cpp import adopt_sources
from kernel_kiln.adopt.extensions import merged_extensions
from kernel_kiln.adopt.setup_py import Extension, Setup
from kernel_kiln.adopt.stand_ins import stand_in
from kernel_kiln.adopt.todos import Todos


def extension(name, *sources, flags=()):
    return Extension(name, 1, False, False, list(sources), list(flags), [], [])


@pytest.fixture
def todos(tmp_path):
    (tmp_path / "setup.py").touch()
    return Todos(tmp_path)


@pytest.fixture
def adopt(tmp_path, todos):
    def adopt(files):
        """Each source is an extension of its own."""
        for name, text in files.items():
            Kernel(tmp_path).write(name, text)
        sources = [name for name in files if name.endswith(".cpp")]
        extensions = [extension(f"pkg.{name[:-4]}", name) for name in sources]
        return adopt_sources(tmp_path, {"cpu": Setup(extensions)}, {}, todos)

    return adopt


def module(before, body):
    return f"#include <torch/extension.h>\n{before}\nPYBIND11_MODULE(x, m) {{\n{body}\n}}\n"


def names(adopted):
    return [block.op_name(bound) for block in adopted.bindings.blocks for bound in block.ops]


DEF = 'm.def("f", &f);'


@pytest.mark.parametrize(
    ("before", "body"),
    [
        ("MY_API std::vector<at::Tensor> f(const torch::Tensor &a, unsigned, long long n);", DEF),
        ("void f(c10::optional<const at::Tensor>& a, const char* b, at::ScalarType t = {});", DEF),
        ("using T = std::array<int, 3>;\ntypedef float real;\nT f(T a, real);", DEF),
        ("template <typename T, int N> T f(T x) { return x; }", 'm.def("f", &f<float, 2>);'),
        ("namespace a { int f(int); } namespace b { int f(void*); }", 'm.def("f", a::f);'),
        ("struct S { static int f(int x) { return x; } };", 'm.def("f", &S::f);'),
        ("int f(int); int f(float);", 'm.def("f", static_cast<int (*)(int)>(&f));'),
        ("int f(int); int f(float);", 'm.def("f", (int (*)(int)) &f);'),
        ("void f() { py::gil_scoped_release no_gil; }", DEF),
        ("int f(int);", 'm.def("f", torch::wrap_pybind_function(f), py::pos_only());'),
        ("int f(int);\n#define BIND(x) m.def(#x, &x);", "BIND(f)"),
        ('int f(int);\nvoid add(py::module& it) { it.def("f", &f); }', "add(m);"),
        ("#ifdef _WIN32\nvoid g(py::object);\n#endif", 'm.def("f", [](int a) { return a < 2; });'),
    ],
)
def test_an_ordinary_function_becomes_an_op(adopt, todos, before, body):
    adopted = adopt({"a.cpp": module(before, body)})
    assert (names(adopted), todos.listed()) == (["f"], [])
    assert not adopted.bindings.keeps_pybind11
    assert not re.search(rb"PYBIND|extension\.h|py::[^o]", adopted.files["a.cpp"])


@pytest.mark.parametrize(
    ("before", "body", "cause"),
    [
        ("void f(py::object x);", DEF, "takes py::object"),
        ("void f(float* x);", DEF, "takes float*"),
        ("void f(char);", DEF, "takes char"),
        ("void f(std::function<void()> x);", DEF, "takes std::function"),
        ("struct Plan {};\nusing P = Plan;\nvoid f(const P&);", DEF, "takes const P&"),
        ("struct Device {};\nvoid f(Device d);", DEF, "takes Device"),
        ("at::ScalarType f();", DEF, "returns at::ScalarType"),
        ("struct Plan {};", 'm.def("f", [] { return Plan{}; });', "returns Plan"),
        ("void say() { py::print(1); }\nvoid f() { say(); }", DEF, "uses Python"),
        ("void f(int);", 'm.def("f", &f, py::arg("x") = py::int_(1));', "is bound with"),
        ("void f(int, int);", 'm.def("f", &f, py::arg("a") = 1, py::arg("b"));', "default"),
        ("struct Plan {};", 'py::class_<Plan>(m, "Plan").def(py::init<>());', "Plan is a class"),
        ("void f(int);\nusing namespace py;", 'm.def("f", &f, arg("x"));', "is bound with"),
        ("void f();", f"if (ready()) {{ {DEF} }}", "does not bind"),
    ],
)
def test_the_rest_stays_a_development_build_and_says_why(adopt, todos, before, body, cause):
    adopted = adopt({"a.cpp": module(f"{before}\nint g();", f'{body}\nm.def("g", g);')})
    assert (names(adopted), adopted.bindings.keeps_pybind11) == (["g"], True)
    (todo,) = todos.listed()
    assert cause in todo.message
    assert "development build" in todo.message
    text = adopted.files["a.cpp"].decode()
    assert text.splitlines()[int(todo.place.partition(":")[2]) - 1] == body
    assert text.index('m.def("g"') < text.index("PYBIND11_MODULE") < text.index(body)


def test_a_function_stays_if_what_stays_needs_it(adopt):
    body = """
        auto local = [] {};
        m.def("a", local);
        m.def("b", [](int) {});
        m.def("b", [](py::list) {});
        m.def("c", [] {});
        m.attr("d") = m.attr("c");
        m.def("e", [] {});
    """
    assert names(adopt({"a.cpp": module("", body)})) == ["e"]


def test_what_two_extensions_define_is_renamed_in_the_second(adopt, todos):
    code = """\
        #include "shared.h"
        #include "{}/copy.h"
        static int own() {{ return 0; }}
        const int size = 1;
        struct Params {{ int n; }};
        template <typename T> T sum(T x) {{ return x.sum() + at::sum(x) + Params{{}}.n; }}
        int forward(int x) {{ return std::forward<int>(x); }}
        PYBIND11_MODULE(x, m) {{ m.def("forward", &forward); }}
        """
    files = {"a.cpp": code.format("a"), "b.cpp": code.format("b"), "shared.h": "inline void s() {}"}
    adopted = adopt(files | dict.fromkeys(("a/copy.h", "b/copy.h"), "inline void c() {}"))
    renamed = re.findall(rb"\b(\w+)_b\b", b"".join(adopted.files[p] for p in ("b.cpp", "b/copy.h")))
    assert renamed == [b"Params", b"sum", b"Params", b"forward", b"forward"]
    assert b"_b" not in adopted.files["a.cpp"]
    assert (names(adopted), todos.listed()) == (["a_forward", "b_forward"], [])
    assert b"\nforward = _kernel_ops.b_forward\n" in stand_in(
        adopted.modules[1], adopted, ["cpu"], 1
    )


def test_a_name_that_one_backend_binds_is_set_only_there(tmp_path, todos):
    Kernel(tmp_path).write("cpu.cpp", module("", 'm.def("f", f);'))
    Kernel(tmp_path).write("gpu.cpp", module("", 'm.def("f", f); m.def("g", g);'))
    setups = {b: Setup([extension("x", f"{n}.cpp")]) for b, n in (("cpu", "cpu"), ("cuda", "gpu"))}
    adopted = adopt_sources(tmp_path, setups, {}, todos)
    code = stand_in(adopted.modules[0], adopted, setups, 1).decode().replace("from .", "# ")
    scope = {"_kernel_ops": SimpleNamespace(f=1)}
    exec(code, scope)
    assert (scope["f"], "g" in scope) == (1, False)


def test_a_header_of_the_projects_keeps_its_name(adopt):
    files = adopt({"a.cpp": "#include <torch/torch.h>", "csrc/torch_api.h": "// Mine."}).files
    assert files["csrc/torch_api.h"] == b"// Mine."
    assert files["a.cpp"] == b'#include "kiln_torch_api.h"'
    assert b"torch/all.h" in files["csrc/kiln_torch_api.h"]


@pytest.mark.parametrize("use", ["py::object kept;", "#define SAY(x) py::print(x)"])
def test_pybind11_outside_the_binding_is_listed(adopt, todos, use):
    adopted = adopt({"a.cpp": module(use, DEF)})
    assert (names(adopted), adopted.bindings.keeps_pybind11) == (["f"], True)
    assert [todo.place for todo in todos.listed()] == ["a.cpp:3"]
    assert b"torch/extension.h" in adopted.files["a.cpp"]


def test_a_clash_that_cannot_be_renamed_is_listed(adopt, todos):
    code = '#include "api.h"\nint run() { return 1; }'
    adopted = adopt({"a.cpp": code, "b.cpp": code, "api.h": "int run();"})
    assert adopted.files["b.cpp"].decode() == code
    assert [todo.place for todo in todos.listed()] == ["b.cpp:2"]


def test_the_larger_of_two_extensions_gets_their_sources(todos):
    small, large = extension("_cpu", "a.cpp"), extension("_gpu", "a.cpp", "a.cu", flags=["-DGPU"])
    other = extension("_other", "b.cu", flags=["-DGPU"])
    (merged,) = merged_extensions(Setup([small, large, other]), todos)
    assert (merged.sources, merged.cxx, todos.listed()) == (
        ["a.cpp", "a.cu", "b.cu"],
        ["-DGPU"],
        [],
    )
    merged_extensions(Setup([small, extension("_f64", "a.cpp", flags=["-DF64"])]), todos)
    (todo,) = todos.listed()
    assert "different macros" in todo.message


@pytest.mark.parametrize(
    ("code", "lines"),
    [
        ('TORCH_LIBRARY(a, m) { m.def("f", f); }\nTORCH_LIBRARY(b, m) { m.def("f", g); }', [1, 2]),
        ('m.set_python_module("pkg.ops");\nm.impl_abstract_pystub("pkg.ops");', [1, 2]),
        ("#define space one\nTORCH_LIBRARY(space, m) {}", [2]),
        ("TORCH_LIBRARY_IMPL(aten, CPU, m) {}\n/*\n*/ void* PyInit__C() { add(); }", [3]),
        ('TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {}\nauto op = find("a::op");', [2]),
        ("#ifdef _WIN32\nvoid* PyInit__C() { return NULL; }\n#endif", []),
    ],
)
def test_cpp_that_is_not_certain_is_listed_and_left(adopt, todos, code, lines):
    assert adopt({"a.cpp": '#include "b.inl"', "b.inl": code}).files["b.inl"] == code.encode()
    assert [todo.place for todo in todos.listed()] == [f"b.inl:{n}" for n in lines]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            "// Mine.\nTORCH_LIBRARY(x, m) {}\nTORCH_LIBRARY_IMPL(x, CPU, m) {}",
            """\
            // Mine.
            #include "registration.h"
            TORCH_LIBRARY_EXPAND(TORCH_EXTENSION_NAME, m) {}
            TORCH_LIBRARY_IMPL_EXPAND(TORCH_EXTENSION_NAME, CPU, m) {}""",
        ),
        (
            'TORCH_LIBRARY(x, m) { m.def("x::f", f); }\nTORCH_LIBRARY(y, m) {}',
            """\
            TORCH_LIBRARY_FRAGMENT(TORCH_EXTENSION_NAME, m) { m.def("f", f); }
            TORCH_LIBRARY_FRAGMENT(TORCH_EXTENSION_NAME, m) {}""",
        ),
        (
            'static auto r = torch::RegisterOperators("x::f", &f).op(\n"x::g", [] { return 1; });',
            """\
            TORCH_LIBRARY_FRAGMENT(TORCH_EXTENSION_NAME, m) {
              m.def("f", &f);
              m.def("g", [] { return 1; });
            }""",
        ),
        (
            'TORCH_LIBRARY_FRAGMENT(x, m) {}\nauto op = d.findSchemaOrThrow("x::f", "");',
            """\
            #include "registration.h"
            TORCH_LIBRARY_FRAGMENT(TORCH_EXTENSION_NAME, m) {}
            auto op = d.findSchemaOrThrow(STRINGIFY(TORCH_EXTENSION_NAME) "::f", "");""",
        ),
        (
            'extern "C" {\nPyObject* PyInit__C(void) { return PyModule_Create(&empty); }\n}\n',
            'extern "C" {\n}\n',
        ),
        ("#include <torch/extension.h>\nPYBIND11_MODULE(x, m) {}", '#include "torch_api.h"\n'),
    ],
)
def test_registered_ops_move_to_the_kernels_namespace(adopt, todos, before, after):
    assert adopt({"a.cpp": before}).files["a.cpp"].decode() == textwrap.dedent(after)
    assert todos.listed() == []


def test_bytes_survive_and_a_header_outside_the_project_is_listed(tmp_path, todos):
    root = tmp_path / "old"
    for name, text in {"../far.h": "", "near.inl": '\n#include "../far.h"'}.items():
        root.mkdir(exist_ok=True)
        Kernel(root).write(name, text)
    start = b'\xef\xbb\xbf/* \xe9 */\r\n#include "near.inl"\r\n'
    (root / "a.cpp").write_bytes(start + b'PYBIND11_MODULE(x, m) {\r\n  m.def("f", f);\r\n}')
    files = adopt_sources(root, {"cpu": Setup([extension("x", "a.cpp")])}, {}, todos).files
    assert files.keys() == {"a.cpp", "near.inl", "csrc/bind_ops.h"}
    rest = files["a.cpp"].replace(b'#include "bind_ops.h"\n', b"")
    assert rest == start + b'BIND_OPS(m) {\r\n  m.def("f", f);\r\n}'
    assert [todo.place for todo in todos.listed()] == [f"{todos.source}/near.inl:2"]
