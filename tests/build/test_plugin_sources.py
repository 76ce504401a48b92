"""What a variant records of its sources, and what the pytest plugin refuses to test."""

import json
import os
import py_compile
import shutil
import signal
import sys

import pytest

from helpers import REPO, Kernel, error_code, error_line, kiln
from kernel_kiln.project.reader import read_project
from kernel_kiln.testing import PLUGIN
from kernel_kiln.testing.freshness import require_fresh
from kernel_kiln.util.diagnostics import KilnError

PACKAGE = "torch-ext/tiny"
# What `m.def` calls, declared by hand since Torch's headers take long to compile.
BAD_SCHEMA = """\
    #include <cstdlib>
    #include <stdexcept>
    #include <string>
    #include <sys/resource.h>

    namespace torch::jit {
    struct Schema { alignas(16) char bytes[1024]; };
    Schema parseSchema(const std::string&, bool);
    }
    extern "C" int aoti_torch_library_init_def(const char*, const char*, unsigned, void**);
    extern "C" int aoti_torch_library_def(void*, const char*);

    __attribute__((constructor)) static void define() {
      const char* schema = "relu(Tensor x -> Tensor";
      rlimit no_core{};
      setrlimit(RLIMIT_CORE, &no_core);
      if (!std::getenv("STABLE")) torch::jit::parseSchema(schema, true);
      void* library;
      aoti_torch_library_init_def("tiny", __FILE__, __LINE__, &library);
      if (aoti_torch_library_def(library, schema)) throw std::runtime_error("API call failed at");
    }
"""


def checked(root, variant):
    return require_fresh(read_project(root), variant)


def refusal(kernel, code):
    with pytest.raises(KilnError) as raised:
        checked(kernel.root, kernel.variant())
    assert raised.value.diagnostic.code == code
    return str(raised.value)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    kernel = Kernel.copy(REPO / "tests/support/kernels/tiny", folder / "tiny")
    kernel.edit("build.toml", '["include"]', '["include", "../beside"]')
    kernel.edit("src/answer.cpp", '"value.h"', '"value.h"\n#include "far.h"\n#include <climits>')
    kernel.write("../beside/far.h", "")
    kernel.write(f"{PACKAGE}/extra.py", "VALUE = 1\n")
    kernel.build()
    return kernel


@pytest.fixture
def clone(built, tmp_path):
    shutil.copytree(built.root.parent / "beside", tmp_path / "beside")
    kernel = Kernel.copy(built.root, tmp_path / "clone")
    shutil.copytree(built.root / "build", kernel.root / "build")
    return kernel


@pytest.mark.compile
def test_another_checkout_records_the_same_and_no_place(built, clone):
    clone.write("tests/value.h", "")
    clone.build()
    sources = clone.metadata()["kiln"]["sources"]
    assert sources == built.metadata()["kiln"]["sources"]
    assert list(sources["compiled"]["files"]) == [
        "../beside/far.h",
        "include/value.h",
        "src/answer.cpp",
        "torch-ext/report.cpp",
    ]
    assert '"/' not in json.dumps(sources)


@pytest.mark.compile
def test_a_header_that_only_an_include_line_leads_to_counts(tiny):
    tiny.write("../common/shared.h", "")
    tiny.edit("src/answer.cpp", '"value.h"', '"value.h"\n#include "../../common/shared.h"')
    tiny.build()
    checked(tiny.root, tiny.variant())
    tiny.write("../common/shared.h", "// Edited.")
    assert "common/shared.h" in refusal(tiny, "stale-build")


@pytest.mark.compile
def test_what_the_build_does_not_read_leaves_the_build_fresh(built, clone):
    for name in ("CMakeLists.txt", "setup.py"):
        (clone.root / name).unlink()
    clone.edit("build.toml", "[torch]", "# A comment.\r\n[torch]")
    clone.edit("src/answer.cu", "= 1", "= 2")
    clone.write("tests/value.h", "")
    os.utime(clone.root / "src/answer.cpp", (4e9, 4e9))
    assert checked(clone.root, clone.variant())["id"] == built.id


@pytest.mark.compile
@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("include/value.h", '#define VALUE "two"\n', "include/value.h changed"),
        ("../beside/far.h", "//", "../beside/far.h changed"),
        ("src/answer.cpp", None, "src/answer.cpp was removed"),
        ("src/value.h", "", "a header came or went in src/"),
        ("csrc/limits.h", "", "a header came or went in csrc/"),
        (f"{PACKAGE}/extra.py", "VALUE = 2\n", f"{PACKAGE}/extra.py changed"),
        (f"{PACKAGE}/extra.py", None, f"{PACKAGE}/extra.py was removed"),
        (f"{PACKAGE}/sub/new.py", "", f"{PACKAGE}/sub/new.py was added"),
    ],
)
def test_a_changed_source_is_named_whatever_its_modification_time(clone, name, text, cause):
    if text is None:
        (clone.root / name).unlink()
    else:
        clone.write(name, text)
        os.utime(clone.root / name, (1, 1))
    assert f": {cause};" in refusal(clone, "stale-build")


@pytest.mark.compile
def test_new_flags_and_cmake_code_make_it_stale(clone):
    clone.edit("build.toml", "cxx-flags = []", 'cxx-flags = ["-DX"]')
    clone.edit("CMakeLists.txt", "kiln_add_kernel()", "add_definitions(-DY)\nkiln_add_kernel()")
    message = refusal(clone, "stale-build")
    assert "build.toml" in message and "CMakeLists.txt" in message


@pytest.mark.compile
def test_a_build_refreshes_it_even_when_the_id_stays(built):
    before = built.id
    built.write("include/unused.h", "")
    built.build()
    assert checked(built.root, built.variant())["id"] == before


@pytest.mark.compile
def test_an_altered_variant_is_refused(clone):
    variant = clone.variant()
    module = variant / "extra.py"
    py_compile.compile(module)
    checked(clone.root, variant)

    name = str(module.relative_to(clone.root))
    clone.edit(name, "1", "2", keep_mtime=True)
    py_compile.compile(module)
    assert "extra.py changed" in refusal(clone, "altered-variant")
    clone.edit(name, "2", "1", keep_mtime=True)
    assert "bytecode for extra.py" in refusal(clone, "altered-variant")

    shutil.rmtree(variant / "__pycache__")
    (variant / "linked").symlink_to(clone.root / "src")
    assert "linked is a link" in refusal(clone, "altered-variant")


@pytest.mark.compile
@pytest.mark.parametrize("key", ["kiln", "digest"])
def test_a_variant_without_its_records_is_refused(clone, key):
    metadata = clone.metadata()
    del metadata[key]
    (clone.variant() / "metadata.json").write_text(json.dumps(metadata))
    refusal(clone, "bad-metadata")


@pytest.mark.compile
def test_a_schema_that_torch_refuses_gives_its_reason_and_no_stack_dump(tiny):
    tiny.write("torch-ext/report.cpp", BAD_SCHEMA)
    tiny.write("tests/test_it.py", "def test_it(kernel): pass")
    in_a_test = kiln("test", tiny.root, status=1)
    command = (sys.executable, "-m", "pytest", "-p", PLUGIN)
    tiny.write("tests/test_it.py", "import tiny")
    in_collection = tiny.run(*command, "-s", status=-signal.SIGABRT)
    tiny.write("tests/conftest.py", "import tiny")
    with_the_stable_abi = tiny.run(*command, status=-signal.SIGABRT, STABLE=1)
    for output in (in_a_test, in_collection, with_the_stable_abi):
        assert error_code(output) == "load-failed"
        assert "expected ) but found" in error_line(output)
        assert output.endswith(f"{error_line(output)}\n")
        assert len(output.splitlines()) < 25
