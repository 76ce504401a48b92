"""A cpp_extension project whose two extensions bind many kinds of function with pybind11."""

from helpers import Kernel

PROJECT = {
    "setup.py": """\
        from setuptools import setup
        from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension, CUDA_HOME

        extensions = [CppExtension("my_op._C", ["csrc/ops.cpp"])]
        if CUDA_HOME:
            extensions.append(CUDAExtension("my_op._cuda", ["csrc/ops.cu"]))
        setup(packages=["my_op"], ext_modules=extensions, cmdclass={"build_ext": BuildExtension})
        """,
    "LICENSE": "Permission is hereby granted, free of charge. The above copyright notice stays.",
    "csrc/ops.cpp": """\
        #include <torch/extension.h>
        using namespace pybind11::literals;
        using torch::Tensor;

        Tensor scale(Tensor x, float by, std::optional<Tensor>& add) {
          return add ? x.mul(by).add(*add) : x.mul(by);
        }
        void fill(const Tensor& out, const Tensor& x) {
          *out.data_ptr<float>() = *x.data_ptr<float>();
        }
        std::tuple<int, Tensor, std::vector<Tensor>> split(Tensor& x, std::vector<int> sizes) {
          return {int(sizes.size()), Tensor(), {x.narrow(0, 0, sizes[0])}};
        }
        int pick(double) { return 1; }
        int pick(uint8_t) { return 2; }

        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
          m.doc() = "Everything.";
          m.attr("LIMIT") = 1 << 4;
          m.def("scale", &scale, "Scales " "it.", py::arg("in"), py::kw_only(), "by"_a = 2,
                py::arg("add") = py::none(), py::call_guard<py::gil_scoped_release>());
          m.def("fill", &fill);
          m.def("fill_too", fill).def("split", &split);
          m.def("pick", py::overload_cast<double>(&pick));
          m.def("pick", py::overload_cast<uint8_t>(&pick));
          m.def("zeros", [](int size) { return torch::zeros({size}); });
          m.def("narrow", [](int8_t x) { return abs(x * 0.5f); });
          m.def("label", [](const std::string& text, const char* more, at::ScalarType type) {
            return std::map<std::string, std::tuple<bool>>{{text + more, {type == at::kHalf}}};
          }, "text"_a = "a", "more"_a = "b", "type"_a = at::kHalf);
          m.def("bump", [](std::vector<std::vector<Tensor>> all, std::pair<size_t, bool> which) {
            *all[which.first][which.second].data_ptr<float>() += 1;
          });
        #ifdef WITH_MORE
          m.def("more", &more);
          m.def("mode", [] { return "more"; });
        #else
          m.def("mode", [] { return "less"; });
        #endif
        }
        """,
    "csrc/ops.cu": """\
        #include <torch/extension.h>

        __global__ void copy(float* out, const float* x) {
          assert(*x >= 0);
          *out = -*x;
        }
        void fill(const torch::Tensor& out, const torch::Tensor& x) {
          copy<<<1, 1>>>(out.data_ptr<float>(), x.data_ptr<float>());
        }
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("fill", &fill); }
        """,
    "my_op/__init__.py": """\
        import my_op._C
        from my_op._C import *

        try:
            from my_op._cuda import fill as fill_cuda
        except ImportError:
            fill_cuda = None
        LIMIT = my_op._C.LIMIT
        """,
    # They pass on the project's own build too.
    "tests/test_it.py": """\
        import pytest, torch
        import my_op

        def test_names_and_defaults():
            x = torch.ones(2)
            assert my_op.scale(x).tolist() == [2, 2]
            assert my_op.scale(**{"in": x}, add=x, by=0.5).tolist() == [1.5, 1.5]
            assert my_op.scale(torch.empty(0)).shape == (0,)
            with pytest.raises((TypeError, RuntimeError)):
                my_op.scale(x, 3.0)
            assert "Scales it." in my_op.scale.__doc__
            assert my_op.label(more="c") == {"ac": (True,)}
            assert my_op.label("é", type=torch.int) == {"éb": (False,)}

        def test_results():
            count, nothing, (part,) = my_op.split(torch.arange(3), torch.Size([2, 1]))
            assert (count, nothing, part.tolist()) == (2, None, [0, 1])
            assert (my_op.pick(0.5), my_op.pick(1), my_op.narrow(-3)) == (1, 2, 1.5)
            with pytest.raises((TypeError, RuntimeError)):
                my_op.narrow(128)
            assert (my_op.mode(), my_op.LIMIT, hasattr(my_op, "more")) == ("less", 16, False)

        def test_autograd_sees_inside():
            x = torch.ones(1, requires_grad=True)
            assert torch.autograd.grad(my_op.scale(x, by=3), x)[0].item() == 3
            with torch.no_grad():
                assert not my_op.scale(x).requires_grad

        def test_writes_survive_compiling():
            def step(x):
                first, second, third = torch.zeros(1), torch.zeros(1), my_op.zeros(1)
                my_op.fill(first, x)
                assert my_op.fill_too(second, x) is None
                my_op.bump([[x, third]], (0, True))
                return my_op.scale(first + second + third) * my_op.pick(0.5)

            compiled = torch.compile(step, backend="aot_eager")
            assert step(torch.ones(1)) == compiled(torch.ones(1)) == 6
        """,
}


def write(root, files):
    for name, text in files.items():
        Kernel(root).write(name, text)
    return root
