"""What `load_inline` makes of sources that use Torch. Each script has a process of its own."""

import sys
import textwrap

import pytest

from helpers import CUDA_PYTHON, CUDA_WHEELS, command_for, explained, run
from optimisations import strategies

pytestmark = [pytest.mark.compile, pytest.mark.extended]

START = "import warnings, torch\nfrom kernel_kiln import load_inline\n"


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")

    def python(code, program=sys.executable, **variables):
        variables = {"XDG_CACHE_HOME": cache, "KILN_NO_PCH": 1} | variables
        return run(program, "-c", START + textwrap.dedent(code), **variables)

    return python


@pytest.mark.parametrize("wraps_errors", [True, False])
def test_the_shared_binding_behaves_as_pybind11s_own(python, wraps_errors):
    python(
        f"wraps_errors = {wraps_errors}"
        + textwrap.dedent('''
        source = """
        using torch::Tensor;
        void fill(Tensor& x, const at::Scalar& value) { x.fill_(value); }
        std::tuple<Tensor, Tensor> pair(const Tensor x, std::optional<Tensor> y) {
          return {x, y.value_or(x + 1)};
        }
        std::vector<int64_t> sizes(at::IntArrayRef given, bool twice) {
          return twice ? std::vector<int64_t>(2, given.at(0)) : given.vec();
        }
        static std::string text(std::string start, size_t count) { return start.append(count, 33); }
        double check(float x) {
          TORCH_CHECK_INDEX(x >= 0, "negative");
          if (x == 0) TORCH_WARN("zero");
          if (x == 1) throw std::invalid_argument("one");
          return x;
        }
        Tensor cast(std::vector<Tensor> all, at::ScalarType type, at::Device device) {
          return all[0].to(device, type);
        }
        #define int long long
        #define float double
        int large(int x, float y) { return x * y; }
        #define N 3
        """
        functions = {name: name for name in "fill pair sizes text cast large".split()}
        functions["check"] = 'A "quoted"\\nword.'
        options = {"functions": functions, "with_pytorch_error_handling": wraps_errors}
        shared = load_inline("shared", source, **options)
        source += "#undef int\\n#undef float\\nnamespace pybind11 {}"
        own = load_inline("own", source, **options)
        assert b"kiln_add_function" in open(shared.__file__, "rb").read()
        assert b"kiln_add_function" not in open(own.__file__, "rb").read()

        def outcome(module, call):
            x = torch.zeros(2)
            with warnings.catch_warnings(record=True) as said:
                warnings.simplefilter("always")
                try:
                    result = repr(eval(call, {**vars(module), "x": x, "torch": torch}))
                except Exception as error:
                    result = type(error), str(error).partition("\\nException raised")[0]
            return result, x.tolist(), [str(each.message).split(" (")[0] for each in said]

        for call in [
            "fill(x, 2)", "fill(x)", "fill(x, value=1)", "fill(None, 1)", "pair(x, None)",
            "pair(x, x)[1] is x", "sizes((1, 2), False)", "sizes([3], 1)", "sizes([], True)",
            "text('a', 2)", "text(b'a', -1)", "check(-1)", "check(0)", "check(1)", "check('a')",
            "check(2.5)", "cast([x], torch.int8, x.device)", "large(2**40, 0.5)",
            *(f"{name}.__doc__, {name}.__name__, type({name})" for name in functions),
        ]:
            assert outcome(shared, call) == outcome(own, call), (call, outcome(shared, call))
        assert outcome(shared, "large(2**40, 0.5)")[0] == str(2**39)
        assert outcome(shared, "check(0)")[2] == ["zero"] * wraps_errors
        assert (shared.__name__, shared.fill.__module__) == ("shared", "shared")
    ''')
    )


def test_other_types_get_a_binding_of_their_own(python):
    python("""
        source = "std::pair<short, at::Tensor> f(const char* s) { return {*s, torch::ones(1)}; }"
        assert load_inline("other", source, functions="f").f("a") == (97, torch.ones(1))
        try:
            load_inline("undefined", "void g(int);", functions="g")
        except ImportError as error:
            assert "g(int)" in error.__notes__[0]
        else:
            raise AssertionError
    """)


def test_a_files_plain_module_is_bound_as_pybind11_would(python, tmp_path):
    source = """/* A licence. */
#include <torch/extension.h>
#include "factor.h"

int scale(int x) { return x * FACTOR; }
namespace other { double scale(double x) { TORCH_CHECK_VALUE(x > 0, "low"); return x / 2; } }
std::string place() { return __FILE__ ":" + std::to_string(__LINE__); }
at::Tensor leaf() { return torch::zeros({1}, torch::requires_grad()); }
double sum(int a, long b, float c, bool d, std::string e, std::optional<int> f) {
  return a + b + c + d + e.size() + f.value_or(0);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("scale", &scale, "Whole " "numbers.");  // m.def("hidden", &scale);
  m.def("scale", other::scale);
  m.def("place", &place);
  m.def("leaf", &leaf);
  m.def("sum", &sum, py::arg("a"), py::arg("b") = -2, py::arg("c") = 5e-1f, py::arg("d") = true,
        py::arg("e") = "x, y", py::arg("f") = py::none(), "A sum.");
}
"""
    (tmp_path / "factor.h").write_text("#define FACTOR 2")
    (tmp_path / "shared.cpp").write_text(source)
    (tmp_path / "own.cpp").write_text(source + "int after;")
    python(f"""
        import pathlib, pytest
        from kernel_kiln import load
        folder = pathlib.Path("{tmp_path}")
        shared, own = (load(name, folder / f"{{name}}.cpp") for name in ("shared", "own"))
        assert b"kiln_add_function" in open(shared.__file__, "rb").read()
        assert (dir(shared), shared.scale.__doc__) == (dir(own), own.scale.__doc__)
        assert shared.sum.__doc__ == own.sum.__doc__
        for module in (shared, own):
            assert (module.sum(1), module.sum(f=10, a=1, e="")) == (4.5, 10.5)
            pytest.raises(TypeError, module.sum, b=1)
            assert (module.scale(3), module.scale(3.0)) == (6, 1.5)
            assert module.place() == f"{{folder}}/{{module.__name__}}.cpp:7"
            pytest.raises(ValueError, module.scale, -1.0)
            (leaf := module.leaf()).sum().backward()
            assert leaf.grad.tolist() == [1]
        (folder / "shared.cpp").write_text({source.replace("x *", "x +")!r})
        assert load("shared", folder / "shared.cpp").scale(3) == 5
        (folder / "factor.h").write_text("#define FACTOR 4")
        assert load("shared", folder / "shared.cpp").scale(3) == 7
    """)


def test_new_code_replaces_the_ops_of_a_namespace(python):
    python('''
        def load(name, namespace, function, macro="TORCH_LIBRARY"):
            source = f"""#include <torch/library.h>
                {macro}({namespace}, m) {{ m.def("op", {function}); }}"""
            load_inline(name, source, no_implicit_headers=True, is_python_module=False)

        first, second = "[]() { return 1.0; }", "[](int64_t x) { return x; }"
        load("ops", "fixed", first)
        packet, overload = torch.ops.fixed.op, torch.ops.fixed.op.default
        assert packet() == overload() == 1.0
        load("ops", "fixed", second)
        assert torch.ops.fixed.op(5) == packet(5) == overload(5) == 5
        load("ops", "fixed", first)
        assert torch.ops.fixed.op() == packet() == 1.0
        with warnings.catch_warnings(record=True) as said:
            load("other", "fixed", second)
        assert (torch.ops.fixed.op(6), len(said)) == (6, 1)

        # One name may have several namespaces, and a fragment is replaced by its ops' names.
        load("other", "second", first, "TORCH_LIBRARY_FRAGMENT")
        load("other", "second", second, "TORCH_LIBRARY_FRAGMENT")
        assert (torch.ops.fixed.op(6), torch.ops.second.op(7)) == (6, 7)

        taken = torch.library.Library("taken", "DEF")
        try:
            load("third", "taken", first)
        except RuntimeError as error:
            assert "taken" in str(error)
        else:
            raise AssertionError
    ''')


def test_a_new_source_uses_the_headers_that_another_left(python):
    code = """
        source = "torch::Tensor f(torch::Tensor x) { return torch::%s(x); }"
        module = load_inline("%s", source, functions="f")
        print(module.f(torch.tensor(-2.0)).item())
    """
    variables = {"KILN_NO_PCH": None, "KILN_EXPLAIN": 1}
    for op in ("neg", "relu"):
        python(code % (op, op), **variables)
    output = python(code % ("abs", "abs"), **variables)
    assert strategies(explained("main.cpp", output)) == {"trimmed", "shared precompiled header"}
    assert output.endswith("2.0\n")


def test_cuda_gets_cpp_extensions_flags_and_the_toolkits_libraries(python):
    code = '''
        source = """
        #include <cublas_v2.h>
        __global__ void fill(float* out) { *out = 1; }
        extern "C" int version() { int n; cublasGetProperty(MAJOR_VERSION, &n); return n; }
        extern "C" void run() { fill<<<1, 1>>>(nullptr); }
        """
        path = load_inline(
            "gpu", "", source, no_implicit_headers=True, is_python_module=False,
            extra_cuda_cflags=["-gencode arch=compute_80,code=sm_80"],
            extra_ldflags=["-lcublas", "-lcudart", "-lcuda"],
        )
        import ctypes
        print(ctypes.CDLL(path).version())
    '''
    variables = {"CUDA_HOME": CUDA_WHEELS, "TORCH_CUDA_ARCH_LIST": "9.0", "KILN_SHOW_COMMANDS": 1}
    output = python(code, CUDA_PYTHON, **variables)
    assert output.endswith("13\n")
    words = command_for("cuda.cu", output)
    assert {"-D__CUDA_NO_HALF_OPERATORS__", "--expt-relaxed-constexpr"} <= set(words)
    assert [word for word in words if "compute_" in word] == ["arch=compute_80,code=sm_80"]
    assert not {"-O3", "-DNDEBUG", "-DUSE_CUDA=1"} & set(words)
