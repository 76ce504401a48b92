"""Which sources may do without pybind11. Any doubt must leave a source as it is."""

import pytest

from kernel_kiln.jit.request import Request
from kernel_kiln.jit.shared_binding import shared_form

MODULE = "PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {\n  %s\n}"
PLAIN = MODULE % 'm.def("f", &f);'


def form(text="", flags=(), paths=()):
    request = Request("name", None, list(flags), [], [], [], False, True, {})
    return shared_form(request._replace(texts={} if paths else {"main.cpp": text}, paths=paths))


def test_the_lines_before_the_module_stay_and_comments_bind_nothing():
    body = 'm.def("f", &a::f, "One, " "two.", py::arg("x") = 1e-5);  // m.def("g", &g);'
    text = form("int a;\n" + MODULE % body, ["-O3", "-march=native", "-DN=1"]).text
    assert text.startswith("int a;\n")
    assert [line for line in text.splitlines() if "(kiln_module, " in line] == [
        'kiln_name_parameter(kiln_module, "x", 1e-5);',
        'kiln_bind<1>(kiln_module, "f", &a::f, "One, " "two.", false);',
    ]


@pytest.mark.parametrize(
    "text",
    [
        f"#ifdef A\n{PLAIN}\n#endif",
        f"/*\n{PLAIN}\n*/",
        f"// {PLAIN}",
        PLAIN + "\nint after;",
        PLAIN.replace("TORCH_EXTENSION_NAME", "fixed"),
        MODULE % 'm.def("f", [] {});',
        MODULE % 'm.def("f", &f, py::call_guard<py::gil_scoped_release>());',
        MODULE % 'm.def("f", &f, py::arg("x").noconvert());',
        MODULE % 'm.def("f", &f, py::arg("x") = 1 + 2);',
        MODULE % 'm.def("f", &f);\n#ifdef A\nm.def("g", &g);\n#endif',
        MODULE % 'm.def("f", &f); // \\\nm.def("g", &g);',
    ],
)
def test_any_other_module_is_left_to_pybind11(text):
    assert form(text) is None


@pytest.mark.parametrize("flag", ["-D_GLIBCXX_DEBUG", "-fshort-enums", "-DPYBIND11_X", "-include"])
def test_so_is_a_flag_that_may_change_a_type(flag):
    assert form(PLAIN, [flag]) is None


def test_a_file_is_copied_only_if_it_would_find_the_same_headers(tmp_path):
    source = tmp_path / "a.cpp"
    source.write_text(f'#include <vector>\n#include "a.h"\nint a;\n{PLAIN}')
    assert form(paths=[str(source)]) is None
    (tmp_path / "a.h").touch()
    assert form(paths=[str(source)]).text.startswith(
        f'#include <vector>\n#include "{tmp_path}/a.h"\n#line 3 "{source}"\nint a;\n'
    )
    source.write_text(f'#if __has_include("a.h")\n#endif\n{PLAIN}')
    assert form(paths=[str(source)]) is None
