"""What one project's binding saves another: a precompiled header, and the name of its ops."""

import pytest

from helpers import REPO, Kernel, compiled, error_code, explained
from optimisations import strategies

pytestmark = pytest.mark.compile

BINDING = "src/answer.cpp"
SHARED = "shared precompiled header"
CODE = """
    #include <torch/library.h>
    #include <torch/all.h>

    at::Tensor apply(const at::Tensor& x) { return at::OP(x); }
    TORCH_LIBRARY_FRAGMENT(TORCH_EXTENSION_NAME, m) { m.def("apply(Tensor x) -> Tensor"); }
    TORCH_LIBRARY_IMPL(TORCH_EXTENSION_NAME, CPU, m) { m.impl("apply", &apply); }
    TORCH_LIBRARY_FRAGMENT(fixed_name, m) { m.def("seven", []() -> int64_t { return 7; }); }
    const char* answer() { return ""; }
"""


def project(root, cache, op):
    kernel = Kernel.copy(REPO / "tests/support/kernels/tiny", root, XDG_CACHE_HOME=cache)
    kernel.write(BINDING, CODE.replace("OP", op))
    return kernel


def used(kernel, *flags):
    return strategies(explained(BINDING, kernel.build("--explain", *flags)))


@pytest.mark.extended
def test_a_bindings_header_serves_other_projects_until_it_is_cleaned_away(tmp_path):
    cache = tmp_path / "cache"
    first = project(tmp_path / "first", cache, "neg")
    assert used(first) == {"trimmed"}
    (plain,) = (path.read_bytes() for path in first.root.glob("_cmake_build/**/answer.cpp.o"))
    first.edit(BINDING, "neg", "relu")
    assert "precompiling the headers" in first.build()

    second = project(tmp_path / "second", cache, "neg")
    second.edit("build.toml", 'include = ["include"]', 'include = ["include", "src"]')
    assert used(second) == {"trimmed", SHARED}
    assert [p.read_bytes() for p in second.root.glob("_cmake_build/**/answer.cpp.o")] == [plain]
    both = "kernel.ops.apply(torch.ones(1)).item(), torch.ops.fixed_name.seven()"
    assert second.loaded(both) == "-1.0 7"

    # Torch's own macros take the id at link time, so a new one compiles nothing.
    second.edit("torch-ext/tiny/__init__.py", "import", "import ")
    output = second.build()
    assert (compiled(output), "needs the id" in output) == ([], False)
    assert second.loaded(both) == "-1.0 7"

    # A mistake whose notes name Torch's headers does not cost everyone the precompiled one.
    second.edit(BINDING, "neg(x)", 'neg(x).size("a")')
    assert error_code(second.build(status=1)) == "compile-failed"
    second.edit(BINDING, '.size("a")', " ")
    assert used(second) == {"trimmed", SHARED}

    second.write("include/c10/core/Layout.h", "#error shadowed")
    assert "shadowed" in second.build(status=1)

    assert list(cache.glob("kiln/precompiled/*/*.gch"))
    second.run(second.python, "-m", "kernel_kiln", "clean")
    assert not list(cache.glob("kiln/precompiled/*"))
