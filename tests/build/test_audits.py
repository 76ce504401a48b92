"""Each audit catches a planted error, and passes the same variant without it."""

import json
import re
import shutil
import sys

import pytest

from helpers import CUDA_WHEELS, error_code, error_line, git, kiln, run, warning_codes
from kernel_kiln.audit.findings import Policy
from kernel_kiln.audit.layers import layer_findings
from kernel_kiln.audit.run import audit
from kernel_kiln.util.digests import Digests
from kernel_kiln.util.versions import Version
from kernel_kiln.variant.contents import Variant
from kernel_kiln.variant.install import install
from nix_store import CPU_ROW, CUDA_ROW, commit_all

STABLE = "torch-stable-abi29-cpu-x86_64-linux"
ENTRY = 'extern "C" __attribute__((visibility("default"))) void PyInit_lib() {{ {} }}'


@pytest.fixture
def make(tmp_path):
    def make(files=None, name=None, by_kiln=True, **backend):
        name = name or (CPU_ROW if "lib.so" in (files or {}) else "torch-cpu")
        metadata = {"name": "my-op", "id": "_my_op_1", "version": 1, "license": "MIT"}
        metadata |= {"python-depends": [], "backend": {"type": "cpu", **backend}}
        metadata |= {"kiln": {}} if by_kiln else {}
        files = {"__init__.py": "", **(files or {})}
        files = {k: v.encode() if isinstance(v, str) else v for k, v in files.items()}
        variant = Variant(name, "cpu", metadata, files)
        install(variant, tmp_path / "build", Digests(None).of, force=True)
        return tmp_path / "build" / name

    return make


@pytest.fixture
def library(tmp_path):
    def library(body="", before="", *flags):
        source = tmp_path / "lib.cpp"
        source.write_text(f"{before}\n{ENTRY.format(body)}")
        output = tmp_path / "lib.so"
        run("g++", "-shared", "-fPIC", "-fvisibility=hidden", source, "-o", output, *flags)
        return {"lib.so": output.read_bytes()}

    return library


def findings(variant, **policy):
    (found,) = audit([variant], Policy(**{"load": "never", **policy})).by_variant.values()
    return found


def errors(variant, **policy):
    return [finding for finding in findings(variant, **policy) if finding.is_error]


def calling(*names):
    return "".join(f"{n}();" for n in names), "".join(f'extern "C" void {n}();' for n in names)


@pytest.mark.compile
@pytest.mark.parametrize(
    ("planted", "code", "facts"),
    [
        (("gettid();", "#include <unistd.h>"), "manylinux", ["GLIBC_2.30"]),
        (
            ("std::__throw_bad_array_new_length();", "#include <vector>"),
            "manylinux",
            ["GLIBCXX_3.4.29", "manylinux_2_28", "std::__throw_bad_array_new_length()"],
        ),
        (calling("PyFrame_FastToLocals"), "abi3", ["PyFrame_FastToLocals", "TORCH_LIBRARY"]),
        (calling("PyModule_AddObjectRef"), "abi3", ["PyModule_AddObjectRef (3.10)", "3.9"]),
        (("at::f();", "namespace at { void f(); }"), "stable-abi", ["at::f()"]),
        (calling("torch_call_dispatcher"), "stable-abi", ["torch_call_dispatcher (2.10)", "2.9"]),
        (calling("torch_from_the_future"), "stable-abi", ["torch_from_the_future", "2.13"]),
        (("", "", "-Wl,--no-as-needed", "-l:libcrypt.so.1"), "libraries", ["libcrypt.so.1"]),
        (("", "", "-Wl,-rpath,/opt/x"), "paths", ["/opt/x"]),
        (("", "", "-Wl,--disable-new-dtags,-rpath,/opt/x"), "paths", ["/opt/x"]),
        (
            (f'static const char* volatile p = "/nix/store/{"a" * 32}-torch/x.h"; p = p;', ""),
            "paths",
            [f"store/{'a' * 32}-torch/x.h"],
        ),
        (("", '__attribute__((visibility("default"))) void f(int) {}'), "exports", ["f(int)"]),
    ],
)
def test_an_error_in_a_library(make, library, planted, code, facts):
    (found,) = errors(make(library(*planted), STABLE))
    assert (found.code, found.place) == (code, "lib.so")
    assert all(fact in found.text for fact in facts)


@pytest.mark.compile
@pytest.mark.parametrize(
    ("soname", "fits"),
    [
        ("libcublas.so.13", ["cu130"]),
        ("libcufft.so.11", ["cu126"]),
        ("libcurand.so.10", ["cu126", "cu130"]),
    ],
)
def test_a_library_of_another_cuda_major_is_refused(make, library, tmp_path, soname, fits):
    library("", "", f"-Wl,-soname,{soname}")
    files = library("", "", "-Wl,--no-as-needed", (tmp_path / "lib.so").rename(tmp_path / soname))
    for flavour in ("cu126", "cu130"):
        found = errors(make(files, CUDA_ROW.replace("cu130", flavour), type="cuda"))
        assert [(each.code, soname in each.text) for each in found] == (
            [] if flavour in fits else [("libraries", True)]
        )


@pytest.mark.compile
def test_a_library_that_keeps_the_rules_passes_and_the_policy_can_be_changed(make, library):
    sound = library(*calling("PyModule_Create2", "aoti_torch_get_dim", "GOMP_parallel"))
    assert errors(make(sound, STABLE)) == []
    body, before = calling("PyModule_AddObjectRef", "torch_call_dispatcher")
    young = make(library(f"{body}gettid();", f"{before}\n#include <unistd.h>"), STABLE)
    assert len(errors(young)) == 3
    policy = {"python_abi": Version(3, 10), "torch_stable_abi": Version(2, 10)}
    assert errors(young, manylinux="manylinux_2_34", **policy) == []
    assert errors(make(library("at::f();", "namespace at { void f(); }"))) == []


@pytest.mark.compile
def test_a_function_that_came_before_torchs_headers_had_guards_is_dated(make, library):
    files = library(
        *calling("aoti_torch_get_dim", "aoti_torch_is_contiguous", "aoti_torch_aten_amax")
    )
    (found,) = errors(make(files, STABLE.replace("29", "27")))
    assert "aoti_torch_aten_amax (2.9), aoti_torch_is_contiguous (2.8)" in found.text
    assert "get_dim" not in found.text
    assert errors(make(files, STABLE)) == []


@pytest.mark.compile
def test_another_builders_variant_may_export_its_symbols(make, library):
    name, exported = "torch213-cxx11-rocm71-x86_64-linux", '__attribute__((visibility("default")))'
    variant = make(library("", f"{exported} void f() {{}}"), name, by_kiln=False, type="rocm")
    assert [(found.code, found.is_error) for found in findings(variant)] == [("exports", False)]
    young = library("gettid();", "#include <unistd.h>")
    assert [found.code for found in errors(make(young, name, False, type="rocm"))] == ["manylinux"]


@pytest.mark.compile
@pytest.mark.parametrize("strip", [(), ("-s",)])
def test_a_private_cxx_runtime_is_found_even_without_symbols(make, library, strip):
    code = ("std::cout << 1; throw 1;", "#include <iostream>")
    assert "cxx-runtime" not in [found.code for found in errors(make(library(*code, *strip)))]
    static = library(*code, "-static-libstdc++", "-Wl,--exclude-libs,ALL", *strip)
    (found,) = [found for found in errors(make(static)) if found.code == "cxx-runtime"]
    assert found.place == "lib.so"
    assert "streams" in found.text and "locales" in found.text


@pytest.mark.compile
def test_architectures_are_read_from_the_binary(make, library, tmp_path):
    (tmp_path / "k.cu").write_text("__global__ void k() {}")
    codes = [
        "80,code=sm_80",
        "90a,code=sm_90a",
        "100f,code=sm_100f",
        "120,code=[sm_120,compute_120]",
    ]
    flags = [f"-gencode=arch=compute_{code}" for code in codes]
    run(CUDA_WHEELS / "bin/nvcc", "-c", "-Xcompiler=-fPIC", "k.cu", *flags, cwd=tmp_path)
    files = library("", "", tmp_path / "k.o")

    def about(*archs):
        found = errors(make(files, CUDA_ROW, type="cuda", archs=archs))
        return "".join(error.text for error in found if error.code == "architectures")

    assert about("8.0", "9.0a", "10.0f", "12.0+PTX") == ""
    assert "lists 8.6," in about("8.0", "8.6", "9.0a", "10.0f", "12.0+PTX")
    assert "does not list 12.0+PTX 9.0a," in about("8.0", "9.0", "10.0f", "12.0")
    assert "lists 8.0+PTX," in about("8.0+PTX", "9.0a", "10.0f", "12.0+PTX")


@pytest.mark.parametrize(
    ("python", "code", "line", "facts"),
    [
        ("import my_op.sub", "imports", ":1", ["my_op.sub"]),
        ("class C:\n from my_op import x", "imports", ":2", ["my_op"]),
        ("try:\n from .gone import x\nexcept OSError:\n pass", "imports", ":2", [".gone", "pyext"]),
        ("from . import gone", "imports", ":1", ["gone", "pyext"]),
        ("from .sub import gone", "imports", ":1", ["gone", ".sub", "pyext"]),
        ("importlib.import_module('my_op.sub')", "imports", ":1", ["my_op.sub"]),
        ("from .. import x", "imports", ":1", ["..", "above"]),
        ("def f(:", "imports", "", ["line 1"]),
        ("@torch.library.custom_op('my::op')\ndef f(): ...", "op-names", ":1", ["'my'"]),
        ("from torch.library import define as d\nd('my::op', '')", "op-names", ":2", ["'my'"]),
        ("N = 'my'\ndef f(x): register_fake(f'{N}::{x}')", "op-names", ":2", ["'my'"]),
        ("triton_op(name='my::' + x)", "op-names", ":1", ["'my'"]),
        ("torch.library.Library('my', 'DEF')", "op-names", ":1", ["'my'"]),
    ],
)
def test_an_error_in_python(make, python, code, line, facts):
    (found,) = errors(make({"__init__.py": python, "sub/__init__.py": "x = 1"}))
    assert (found.code, found.place) == (code, f"__init__.py{line}")
    assert all(fact in found.text for fact in facts)


@pytest.mark.parametrize(
    "code",
    [
        "from . import sub, plain\nfrom .sub import x, leaf\nfrom .plain import anything",
        "from .sub.leaf import *\nimport my_operator",
        "try:\n from . import gone\nexcept ImportError:\n pass",
        "with contextlib.suppress(ImportError):\n from . import gone",
        "if typing.TYPE_CHECKING:\n import my_op",
        "custom_op(add_op_namespace_prefix('op'))\nregister_fake(f'{ops_name}::op')",
        "op.register_kernel('cuda')\nother.define('a::b')\ntorch.library.Library('aten', 'IMPL')",
    ],
)
def test_python_that_works_passes(make, code):
    files = {"sub/__init__.py": "x = 1", "sub/leaf.py": "from .. import plain", "plain.py": ""}
    assert errors(make({"__init__.py": code, **files})) == []


def test_a_bare_import_of_a_file_beside_it_is_noted(make):
    variant = make(
        {"__init__.py": "def f():\n import helper, json", "helper.py": "", "json.py": ""}
    )
    output = kiln("check-abi", variant, "--no-load")
    assert warning_codes(output) == ["imports"]
    assert "__init__.py:2" in output and "helper" in output
    assert "json" not in output


@pytest.mark.parametrize("broken", ["from . import gone", "import my_op", "print 'old'"])
@pytest.mark.parametrize(
    ("init", "breaks_loading"),
    [
        ("from .sub import deep", True),
        ("", False),
        ("def f():\n from .sub import deep", False),
        ("if hip:\n from .sub import deep", False),
        ("try:\n from .sub import deep\nexcept Exception:\n pass", False),
    ],
)
def test_only_what_breaks_loading_is_an_error(make, init, broken, breaks_loading):
    (found,) = findings(make({"__init__.py": init, "sub/deep.py": broken}))
    assert (found.code, found.is_error) == ("imports", breaks_loading)
    assert found.place.startswith("sub/deep.py")


def test_a_broken_import_inside_a_function_only_warns(make):
    variant = make({"__init__.py": "def f():\n from .gone import x"})
    output = kiln("check-abi", variant, "--no-load")
    assert warning_codes(output) == ["imports"]
    assert "torch-cpu: __init__.py:2" in output and ".gone" in output


@pytest.mark.parametrize(
    ("name", "content", "fact"),
    [
        ("__init__.py", "# edited", "__init__.py"),
        ("stray.log", "", "stray.log"),
        ("metadata.json", "[", "JSON object"),
        ("metadata.json", '{"version": "1"}', "name, id, version"),
    ],
)
def test_a_variant_that_was_changed_after_its_build(make, name, content, fact):
    variant = make()
    (variant / name).write_text(content)
    (found,) = errors(variant)
    assert (found.code, found.place) == ("metadata", "metadata.json")
    assert fact in found.text


@pytest.mark.parametrize(
    ("name", "fact"),
    [
        ("torch-cpu.bak", "rename"),
        ("torch-cuda", "cuda"),
        ("torch-2.13-cpu-cpython-3.9-abi3-x86_64-linux", "library"),
    ],
)
def test_a_name_that_does_not_fit(make, name, fact):
    (found,) = errors(make(name=name))
    assert (found.code, found.place) == ("metadata", name)
    assert fact in found.text


def test_a_variant_without_metadata_is_not_passed_over(make):
    (make().parent / "torch-cuda").mkdir()
    output = kiln("check-abi", make().parent, "--no-load", status=1)
    assert "torch-cuda\n  [metadata] metadata.json" in output


def test_loading_finds_a_fixed_namespace_that_reading_cannot(make):
    code = """if True:
        import torch, torch._prims
        torch.library.define(f"{__name__}::good", "() -> ()")
        @torch.library.custom_op("fixed".lower() + "::bad", mutates_args=())
        def bad(x: torch.Tensor) -> None: ...
    """
    (found,) = errors(make({"__init__.py": code}), load="always")
    assert (found.code, found.place) == ("op-names", "__init__.py")
    assert "fixed::bad" in found.text


def test_a_damaged_library_is_a_finding(make):
    (found,) = errors(make({"lib.so": b"\x7fELF\x02\x01"}))
    assert (found.code, found.place) == ("libraries", "lib.so")


@pytest.mark.parametrize(
    ("code", "fact"),
    [
        ("\nimport nowhere", "No module named 'nowhere' (__init__.py:2)"),
        ("import os; os.abort()", "Aborted"),
        ("import os; os._exit(0)", "ended the process"),
    ],
)
def test_a_variant_that_does_not_load(make, code, fact):
    (found,) = errors(make({"__init__.py": code}), load="if-possible")
    assert found.code == "load"
    assert fact in found.text


def test_loading_that_never_ends_is_stopped(make):
    variant = make({"__init__.py": "import time; time.sleep(600)"})
    (found,) = errors(variant, load="if-possible", load_timeout=0.5)
    assert found.code == "load"
    assert "0.5 s" in found.text


def test_a_variant_for_another_torch_is_not_called_loaded(make):
    variant = make({"__init__.py": "raise SystemExit(1)"}, "torch-cuda", type="cuda")
    assert "torch-cuda: not loaded" in kiln("check-abi", variant)
    (found,) = errors(variant, load="always")
    assert found.code == "load"
    assert "not loaded" in found.text


def test_json_has_the_audits_name_beside_its_code(make):
    variant = make({"__init__.py": "custom_op('a::b')"})
    output = kiln("check-abi", variant, "--no-load", "--json", status=1)
    answer, _ = json.JSONDecoder().raw_decode(output)
    (found,) = answer["variants"][0]["findings"]
    assert "'a'" in found.pop("text")
    assert found == {
        "audit": "op names",
        "code": "op-names",
        "place": "__init__.py:1",
        "is_fault": True,
    }


def test_one_report_holds_every_error_of_every_variant(make, tmp_path):
    make({"__init__.py": "import my_op\ncustom_op('a::b')"})
    make({"__init__.py": "from . import gone"}, "torch-universal")
    output = kiln("check-abi", tmp_path, "--no-load", status=1)
    assert error_code(output) == "audit-failed"
    assert re.findall(r"(?m)^  \[(.*?)\]", output) == ["imports", "op-names", "imports"]
    assert [line for line in output.splitlines() if line.startswith("torch")] == [
        "torch-cpu",
        "torch-universal",
    ]
    output = kiln("check-abi", tmp_path, "-m", "new", status=1)
    assert error_code(output) == "usage"
    assert "manylinux_2_28" in output


def test_kiln_does_not_guess_between_two_releases(make, tmp_path):
    assert "kiln build" in error_line(kiln("check-abi", tmp_path, status=1))
    shutil.copytree(make().parent, tmp_path / "result")
    assert "passed result/" in kiln("check-abi", "--no-load", cwd=tmp_path)
    make({"new.py": ""})
    assert "--from" in error_line(kiln("check-abi", tmp_path, status=1))
    assert "passed build/" in kiln("check-abi", "--no-load", "--from=build", cwd=tmp_path)


def test_a_release_that_fails_leaves_the_last_good_variant(noarch):
    noarch.build("--release", "--backend=cpu")
    good = noarch.id
    noarch.write("torch-ext/soft_cap/__init__.py", "import soft_cap")
    output = noarch.build("--release", "--backend=cpu", status=1)
    assert "[imports]" in output
    assert "[load]" in output
    assert noarch.id == good
    noarch.build("--release", "--backend=cpu", "--no-audit")
    assert "[imports]" in noarch.build("--release", "--backend=cpu", status=1)


@pytest.mark.compile
def test_a_release_names_a_fixed_cxx_namespace_and_warns_of_the_hosts_toolchain(tiny):
    code = "#include <torch/library.h>\n#include <unistd.h>\nint id = gettid();\n"
    tiny.write("torch-ext/report.cpp", code + 'TORCH_LIBRARY(fixed, m) { m.def("f() -> ()"); }')
    assert re.search(r"\[op-names\] .* fixed::f", tiny.build("--release", status=1))
    tiny.write("torch-ext/report.cpp", code.replace("torch/library.h", "stdio.h"))
    assert "not-portable" in warning_codes(tiny.build("--release"))
    assert "GLIBC_2.30" in kiln("check-abi", tiny.root, "--no-load", status=1)


def test_a_release_records_its_commit_without_changing_its_id(noarch):
    def release():
        noarch.build("--release", "--backend=cpu", "--no-audit")
        return noarch.id, noarch.metadata()["provenance"]["kernel"]

    noarch.write(".gitignore", "")
    commit_all(noarch.root)
    commit = git(noarch.root, "rev-parse", "HEAD").strip()
    first, source = release()
    assert source == {"commit": commit, "dirty": False}
    assert release() == (first, source)
    noarch.write("NOTES", "")
    assert release() == (first, {"commit": commit, "dirty": True})
    assert noarch.loaded("kernel.__name__") == first


LAYERS = """if True:
    from torch import nn
    from torch.nn import Linear

    class Good(nn.Module):
        has_backward = False
        def forward(self, x): ...
    class Stateful(nn.Module):
        def __init__(self): ...
        def forward(self, x): ...
    class Extra(Good):
        eps = 1e-6
    class Plain:
        def forward(self, x): ...
    class _Private(Stateful): ...
"""
KERNELIZE = """if True:
    import kernels, pathlib, sys, torch

    @kernels.use_kernel_forward_from_hub("Layer")
    class Layer(torch.nn.Module):
        def forward(self, x): ...

    for name in ("Extra", "Good", "Plain", "Stateful"):
        layer = kernels.LocalLayerRepository(pathlib.Path(sys.argv[1]), layer_name=name)
        with kernels.use_kernel_mapping({"Layer": {"cpu": layer}}):
            try:
                kernels.kernelize(Layer(), mode=kernels.Mode.INFERENCE, device="cpu")
            except TypeError:
                print("refuse", name)
"""


def test_loading_finds_the_layers_that_kernelize_refuses(make):
    variant = make({"__init__.py": "from . import layers", "layers.py": LAYERS})
    found = errors(variant, load="always", requires_layers=True)
    assert [(each.code, each.place) for each in found] == [
        ("layers", f"layers.py:{line}") for line in (11, 13, 8)
    ]
    refused = re.findall(r"refuse (\w+)", run(sys.executable, "-c", KERNELIZE, variant.parent))
    assert [re.search(r"refuse (\w+)", each.text)[1] for each in found] == refused


@pytest.mark.parametrize(
    ("layer", "is_imported", "expected"),
    [
        ({"has_constructor": True}, True, [False]),
        ({"has_constructor": True}, False, []),
        ({"has_constructor": True, "members": ["has_backward"]}, True, [True]),
        ({}, False, [True]),
        ({}, True, []),
    ],
)
def test_ordinary_modules_in_layers_are_no_error(layer, is_imported, expected):
    good = {"is_module": True, "has_constructor": False, "has_forward": True, "members": []}
    answer = {"classes": {"A": {**good, "place": "layers.py:1", **layer}}}
    answer |= {"is_imported": is_imported}
    found = layer_findings(answer, Policy(requires_layers=True))
    assert [each.is_error for each in found] == expected
    assert not any(each.is_error for each in layer_findings(answer, Policy()))


def test_loading_finds_a_generated_module_that_is_empty_or_lacks_a_name(make):
    mark = '"""Stands for the old extension module: it has what that bound."""\n'
    files = {
        # No import runs here, as on a machine without a GPU.
        "__init__.py": "def f():\n from .empty import a\n from . import part\n part.b, part.c",
        "empty.py": f"{mark}globals().update(dict.fromkeys([]))",
        "part.py": f"{mark}b = 1",
        "gpu_only.py": f"{mark}raise ImportError('not here', name=__name__)",
    }
    found = sorted(errors(make(files), load="always"), key=lambda each: each.place)
    assert [(each.code, each.place) for each in found] == [
        ("dispatcher", "empty.py"),
        ("dispatcher", "part.py"),
    ]
    assert [re.search(r"takes (\w+) from", each.text)[1] for each in found] == ["a", "c"]
