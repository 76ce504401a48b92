"""What a variant records of its sources, and what the pytest plugin proves from that."""

import json
import os
import py_compile
import shutil

import pytest

from helpers import REPO, Kernel
from kernel_kiln.project.reader import read_project
from kernel_kiln.testing.proof import prove
from kernel_kiln.util.diagnostics import KilnError

PACKAGE = "torch-ext/tiny"


def proven(root, variant):
    return prove(read_project(root), variant)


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
    proven(tiny.root, tiny.variant())
    tiny.write("../common/shared.h", "// Edited.")
    with pytest.raises(KilnError, match=r"common/shared\.h changed"):
        proven(tiny.root, tiny.variant())


@pytest.mark.compile
def test_what_shapes_nothing_leaves_the_build_fresh(built, clone):
    for name in ("CMakeLists.txt", "setup.py"):
        (clone.root / name).unlink()
    clone.edit("build.toml", "[torch]", "# A comment.\r\n[torch]")
    clone.edit("src/answer.cu", "= 1", "= 2")
    clone.write("tests/value.h", "")
    os.utime(clone.root / "src/answer.cpp", (4e9, 4e9))
    assert proven(clone.root, clone.variant())["id"] == built.id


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
def test_a_changed_source_is_named_whatever_its_date(clone, name, text, cause):
    if text is None:
        (clone.root / name).unlink()
    else:
        clone.write(name, text)
        os.utime(clone.root / name, (1, 1))
    with pytest.raises(KilnError, match=f"is stale: {cause}; run `python setup.py build_kernel`"):
        proven(clone.root, clone.variant())


@pytest.mark.compile
def test_new_flags_and_cmake_code_make_it_stale(clone):
    clone.edit("build.toml", "cxx-flags = []", 'cxx-flags = ["-DX"]')
    clone.edit("CMakeLists.txt", "kiln_add_kernel()", "add_definitions(-DY)\nkiln_add_kernel()")
    causes = r"build\.toml changed \(or what its patterns match\), CMakeLists\.txt changed;"
    with pytest.raises(KilnError, match=causes):
        proven(clone.root, clone.variant())


@pytest.mark.compile
def test_a_build_mends_it_even_when_the_id_stays(built):
    before = built.id
    built.write("include/unused.h", "")
    built.build()
    assert proven(built.root, built.variant())["id"] == before


@pytest.mark.compile
def test_an_altered_variant_is_refused(clone):
    variant = clone.variant()
    module = variant / "extra.py"
    py_compile.compile(module)
    proven(clone.root, variant)

    name = str(module.relative_to(clone.root))
    clone.edit(name, "1", "2", keep_date=True)
    py_compile.compile(module)
    with pytest.raises(KilnError, match=r"altered after its build: extra\.py changed"):
        proven(clone.root, variant)
    clone.edit(name, "2", "1", keep_date=True)
    with pytest.raises(KilnError, match=r"would run other bytecode for extra\.py"):
        proven(clone.root, variant)

    shutil.rmtree(variant / "__pycache__")
    (variant / "linked").symlink_to(clone.root / "src")
    with pytest.raises(KilnError, match="linked is a link to a folder"):
        proven(clone.root, variant)


@pytest.mark.compile
@pytest.mark.parametrize("key", ["kiln", "digest"])
def test_a_variant_that_proves_nothing_is_refused(clone, key):
    metadata = clone.metadata()
    del metadata[key]
    (clone.variant() / "metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(KilnError, match="no record of its sources"):
        proven(clone.root, clone.variant())
