"""The libraries that build.toml names: prebuilt, from a subproject, of the toolkit, the driver."""

import json
import random
import shutil

import pytest

from helpers import CUDA_WHEELS, Kernel, compiled, error_code, kiln, run
from kernel_kiln.binary.fatbin import entries_of_library
from kernel_kiln.binary.symbols import SharedLibrary
from kernel_kiln.project.reader import read_project
from kernel_kiln.variant.sources import changes
from toolkits import fake_driver

pytestmark = pytest.mark.compile

CALLS_WORD = 'extern "C" const char* word();\n#define VALUE word()'


def add_keys(kernel, section="cpu", **keys):
    lines = "".join(f"\n{key.replace('_', '-')} = {json.dumps(keys[key])}" for key in keys)
    kernel.edit("build.toml", f"[kernel.{section}]", f"[kernel.{section}]{lines}")


def make_library(path, code, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    source = path.with_name("made.c")
    source.write_text(code)
    if ".so" in path.name:
        run("gcc", "-shared", "-fPIC", source, "-o", path, *flags)
    else:
        run("gcc", "-c", "-fPIC", source, "-o", path.with_suffix(".o"))
        run("ar", "rcs", path, path.with_suffix(".o"))
    source.unlink()


def says(text, name="word"):
    return f'const char* {name}(void) {{ return "{text}"; }}'


def passes_on(name):
    return f"const char* {name}(void); const char* word(void) {{ return {name}(); }}"


def own_library(kernel):
    return kernel.variant() / f"{kernel.id}.abi3.so"


def load_all(*libraries, **variables):
    code = "import ctypes, sys; [ctypes.CDLL(path) for path in sys.argv[1:]]"
    return run("python", "-c", code, *libraries, **variables)


def test_static_libraries_link_in_any_order_and_are_tracked(tiny):
    tiny.write("include/value.h", CALLS_WORD)
    make_library(tiny.root / "odd $dir, é/libinner.a", says("first", "inner"))
    make_library(tiny.root / "lib/libouter.a", passes_on("inner"))
    add_keys(tiny, libraries=["odd $dir, é/libinner.a", "outer"], library_dirs=["early", "lib"])
    tiny.build()
    assert tiny.answer() == "first"

    make_library(tiny.root / "odd $dir, é/libinner.a", says("second", "inner"))
    stale = changes(read_project(tiny.root), tiny.metadata()["kiln"]["sources"])
    assert list(stale) == ["odd $dir, é/libinner.a changed"]
    assert compiled(tiny.build()) == []
    assert tiny.answer() == "second"

    make_library(tiny.root / "early/libouter.a", says("found earlier"))
    tiny.build()
    assert tiny.answer() == "found earlier"

    shutil.rmtree(tiny.root / "odd $dir, é")
    assert error_code(tiny.build(status=1)) == "missing-library"


def test_two_builds_in_one_process_keep_their_own_shared_libraries(tiny, tmp_path):
    """The outer one has no soname, and the inner one's file is not named by its soname."""
    inner, vendor = tiny.root / "vendor/libinner.so", tiny.root / "vendor"
    tiny.write("include/value.h", CALLS_WORD)
    make_library(inner, says("old ", "inner"), "-Wl,-soname,libinner.so.1")
    make_library(vendor / "libouter.so", passes_on("inner"), f"-L{vendor}", "-linner")
    add_keys(tiny, libraries=["vendor/libouter.so"])
    assert "warning" not in tiny.build()
    old = shutil.copytree(tiny.variant(), tmp_path / "old") / own_library(tiny).name

    make_library(inner, says("new", "inner"), "-Wl,-soname,libinner.so.1")
    tiny.build()
    shutil.rmtree(vendor)
    assert load_all(old, own_library(tiny)) == "old new"

    # The Hub's cache has a link for each file, to a blob of another name.
    (snapshot := tmp_path / "snapshot").mkdir()
    for number, path in enumerate(tiny.variant().iterdir()):
        (snapshot / path.name).symlink_to(shutil.copy(path, tmp_path / f"blob{number}"))
    assert load_all(snapshot / own_library(tiny).name) == "new"


def test_a_release_with_a_shared_library_passes_the_audits_and_is_the_same_anywhere(tiny, tmp_path):
    tiny.write("include/value.h", CALLS_WORD)
    make_library(tiny.root / "vendor/libword.so", says("vendored\\n"), "-Wl,-rpath,/opt/builder")
    add_keys(tiny, link_flags=["-Lvendor", "-l", "word"])
    tiny.edit("build.toml", "edition = 6", 'edition = 6\nbuild-layout = "zip"')
    elsewhere = Kernel.copy(tiny.root, tmp_path / "elsewhere")
    tiny.build("--release", "--no-audit")
    assert "passed" in kiln("check-abi", tiny.root)
    elsewhere.build("--release", "--no-audit")
    assert elsewhere.metadata()["digest"] == tiny.metadata()["digest"]


def test_a_library_at_an_absolute_path_stays_there_and_cannot_be_released(tiny, tmp_path):
    tiny.write("include/value.h", CALLS_WORD)
    make_library(tmp_path / "opt/libword.so", says("installed"))
    add_keys(tiny, libraries=["word"], library_dirs=[str(tmp_path / "opt")])
    tiny.build()
    assert tiny.answer() == "installed"
    output = tiny.build("--release", status=1)
    assert "[libraries]" in output
    assert "libword.so" in output


@pytest.mark.parametrize("kind", ["", "SHARED"])
def test_a_subproject_gets_its_options_and_is_tracked(tiny, kind):
    lists = f"""
        cmake_minimum_required(VERSION 3.10)
        project(words C)
        option(LOUD "" OFF)
        add_library(words {kind} word.c)
        add_library(Words::words ALIAS words)
        set_target_properties(words PROPERTIES SOVERSION 2)
        target_include_directories(words PUBLIC api)
        target_compile_definitions(words PRIVATE LOUD=$<BOOL:${{LOUD}}>)
    """
    tiny.write("third party/CMakeLists.txt", lists)
    tiny.write("third party/api/word.h", CALLS_WORD)
    tiny.write("third party/word.c", 'const char* word(void) { return LOUD ? "A" : "a"; }')
    tiny.write("include/value.h", "#include <word.h>")
    table = (
        '[cmake-library.w]\npath = "third party"\ntarget = "Words::words"\noptions = ["LOUD=ON"]'
    )
    tiny.edit("build.toml", "[torch]", f"{table}\n[torch]")
    add_keys(tiny, libraries=["w"])
    tiny.build()
    assert load_all(own_library(tiny)) == "A"
    assert len(list(tiny.variant().glob("libwords-*.so.2"))) == bool(kind)

    tiny.edit("build.toml", '["LOUD=ON"]', "[]")
    tiny.edit("third party/word.c", '"a"', '"b"', keep_mtime=True)
    tiny.build()
    shutil.rmtree(tiny.root / "_cmake_build")
    assert load_all(own_library(tiny)) == "b"


def test_an_undefined_symbol_of_a_library_names_the_library(tiny):
    names = ("word", "__asan_report_load4", "ns_initparse", "unwritten")
    declared = "".join(f'extern "C" void {name}();' for name in names)
    calls = "word(); __asan_report_load4(); ns_initparse();"
    tiny.write("include/value.h", f'{declared} void f() {{ {calls} }}\n#define VALUE ""')
    make_library(tiny.root / "vendor/libword.a", says(""))
    output = tiny.build(status=1)
    assert error_code(output) == "undefined-symbol"
    assert all(text in output for text in ('"vendor/libword.a"', "-fsanitize=address", '"resolv"'))
    assert "define" not in output.replace("undefined", "")

    tiny.edit("include/value.h", calls, f"{calls} unwritten();")
    output = tiny.build(status=1)
    assert output.count("[missing-definition]") == 1
    assert output.count("[missing-library]") == 3


DRIVER_USER = """
    #include <cuda.h>
    #include <cusolver_common.h>
    #include <cstdio>
    const char* answer() {
      static char text[200];
      int version = 0;
      cusolverGetVersion(&version);
      CUresult status = cuTensorMapEncodeTiled(
          nullptr, CU_TENSOR_MAP_DATA_TYPE_UINT8, 3, nullptr, nullptr, nullptr, nullptr, nullptr,
          CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_NONE,
          CU_TENSOR_MAP_L2_PROMOTION_NONE, CUtensorMapFloatOOBfill(1));
      const char* why = "";
      cuGetErrorString(status, &why);
      std::snprintf(text, 200, "solver %d, status %d, %d: %s\\n",
                    version > 0, status, cuMemFree(0), why);
      return text;
    }
"""


def test_the_driver_is_opened_late_and_the_toolkits_libraries_are_found(tiny_cuda, tmp_path):
    tiny_cuda.write("src/answer.cpp", DRIVER_USER)
    tiny_cuda.edit("build.toml", "src/answer.cu", "src/answer.cpp")
    assert '"cusolver"' in tiny_cuda.build(status=1)
    add_keys(tiny_cuda, "cuda", libraries=["cuda", "cusolver"])
    tiny_cuda.build()
    assert not SharedLibrary(tiny_cuda.library).search_folders()
    load = (
        "import kernels, pathlib; kernels.get_local_kernel(pathlib.Path('build'), backend='cuda')"
    )
    assert "solver 1, status 34, 34: there is no CUDA driver" in tiny_cuda.run(
        tiny_cuda.python, "-c", load
    )

    words = ", ".join(f"long a{n}" for n in range(11))
    more = f"int cuTensorMapEncodeTiled({words}, int last) {{ return 10 * (int)a2 + last; }}"
    folders = f"{fake_driver(tmp_path / 'driver', more=more)}:{CUDA_WHEELS / 'lib'}"
    assert "status 31, 500:" in load_all(tiny_cuda.library, LD_LIBRARY_PATH=folders)


def test_a_function_that_only_looks_like_the_drivers_must_be_written(tiny_cuda):
    tiny_cuda.write(
        "src/answer.cpp", 'extern "C" char* cuMine(); char* answer() { return cuMine(); }'
    )
    tiny_cuda.edit("build.toml", "src/answer.cu", "src/answer.cpp")
    assert "cuMine" in tiny_cuda.build(status=1)


CALLER = """
    __device__ int far(int);
    __global__ void child(int* out) { *out = far(*out); }
    __global__ void parent(int* out) { child<<<1, 1>>>(out); }
    const char* answer() { return "joined"; }
"""


@pytest.mark.parametrize("flags", [["-dc"], pytest.param(["-dlto"], marks=pytest.mark.extended)])
def test_relocatable_device_code_is_linked_and_tracked(tiny_cuda, flags):
    def machine_code():
        return run(
            CUDA_WHEELS / "bin/cuobjdump", "-sass", tiny_cuda.library, PATH=CUDA_WHEELS / "bin"
        )

    tiny_cuda.write("src/answer.cu", CALLER)
    tiny_cuda.write("src/far.cu", "__device__ int far(int x) { return x + 0x1234; }")
    tiny_cuda.edit("build.toml", '"src/answer.cu"', '"src/*.cu"')
    keys = f'cuda-flags = {json.dumps(flags)}\ncuda-capabilities = ["9.0+PTX"]'
    tiny_cuda.edit("build.toml", "cuda-flags = []", keys)
    tiny_cuda.build()
    first = tiny_cuda.library.read_bytes()
    assert tiny_cuda.answer() == "joined"
    assert "0x1234" in machine_code()
    assert tiny_cuda.metadata()["backend"]["archs"] == ["9.0+PTX"]
    assert "passed" in kiln("check-abi", tiny_cuda.root)

    tiny_cuda.edit("src/far.cu", "0x1234", "0x4321")
    assert compiled(tiny_cuda.build()) == ["src/far.cu"]
    inspect = [tiny_cuda.python, "-m", "kernel_kiln", "inspect", "--json"]
    inspected = json.loads(tiny_cuda.run("sh", "-c", '"$@" 2> log', "sh", *inspect))
    assert {each["name"] for each in inspected["kernels"]} == {"child(int*)", "parent(int*)"}
    assert "0x4321" in machine_code()
    tiny_cuda.edit("src/far.cu", "0x4321", "0x1234")
    tiny_cuda.build()
    assert tiny_cuda.library.read_bytes() == first

    tiny_cuda.write("src/far.cu", "")
    output = tiny_cuda.build(status=1)
    assert error_code(output) == "link-failed"
    assert "far" in output


@pytest.mark.extended
def test_relocatable_code_in_a_static_library_and_for_other_architectures(tiny_cuda):
    tiny_cuda.write("far.cu", "__device__ int far(int x) { return x; } __global__ void other() {}")
    nvcc = [CUDA_WHEELS / "bin/nvcc", "-arch=sm_80", "-Xcompiler=-fPIC"]
    tiny_cuda.run(*nvcc, "-rdc=true", "-lib", "far.cu", "-o", "libfar.a")
    tiny_cuda.write("src/answer.cu", CALLER)
    tiny_cuda.write("src/whole.cu", "__global__ void whole() {}")
    keys = 'cuda-flags = ["-rdc", "true"]\ncuda-capabilities = ["8.0"]\nlibraries = ["libfar.a"]'
    other = '[kernel.whole]\nlanguage = "cpp-cuda"\ndepends = []\nsrc = ["src/whole.cu"]\n'
    tiny_cuda.edit("build.toml", "cuda-flags = []", keys)
    tiny_cuda.edit("build.toml", "[torch]", f"{other}[torch]")
    tiny_cuda.build()
    assert tiny_cuda.answer() == "joined"
    assert sorted(entry.arch for entry in entries_of_library(tiny_cuda.library)) == ["8.0", "9.0"]


def test_check_leaves_a_function_of_a_library_or_a_c_file_to_the_build(tiny):
    tiny.write("src/answer.cpp", "")
    assert "[missing-definition]" in kiln("check", "--backend=cpu", tiny.root)
    tiny.write("src/more.c", "")
    tiny.edit("build.toml", '"src/answer.cpp"', '"src/*.c"')
    assert "[missing-definition]" not in kiln("check", "--backend=cpu", "--strict", tiny.root)
    tiny.edit("build.toml", '"src/*.c"', '"src/answer.cpp"')
    add_keys(tiny, libraries=["answers"])
    assert "[missing-definition]" not in kiln("check", "--backend=cpu", "--strict", tiny.root)


@pytest.mark.extended
def test_after_any_edits_of_what_is_linked_a_build_equals_a_clean_one(tiny, tmp_path):
    vendor, choose = tiny.root / "vendor", random.Random(3)

    def swap_kind(text):
        for path in vendor.glob("libswapped.*"):
            path.unlink()
        make_library(vendor / f"libswapped.{choose.choice(['a', 'so'])}", says(text, "swapped"))

    edits = [
        swap_kind,
        lambda text: make_library(vendor / "libinner.so", says(text, "inner")),
        lambda text: make_library(vendor / "libstatic.a", says(text, "archived")),
        lambda text: tiny.write("src/plain.c", says(text, "plain")),
        lambda text: tiny.write("seed.txt", says(text, "made")),
        lambda text: tiny.write("sub/part.c", says(text, "part")),
    ]
    for edit in edits:
        edit("0")
    make_library(vendor / "libouter.so", passes_on("inner"), f"-L{vendor}", "-linner")
    tiny.write("sub/CMakeLists.txt", "project(sub C)\nadd_library(sub SHARED part.c)")
    names = ("swapped", "word", "archived", "plain", "made", "part")
    declared = "".join(f'extern "C" const char* {name}();' for name in names)
    joined = " + ".join(["std::string()", *(f"{name}()" for name in names)])
    tiny.write(
        "include/value.h",
        f"#include <string>\n{declared}\n#define VALUE (new auto({joined}))->c_str()",
    )
    tables = '[generate.g]\ncommand = ["cp", "seed.txt", "src/made.c"]\noutputs = ["src/made.c"]\n'
    tiny.edit("build.toml", "[torch]", f'{tables}[cmake-library.sub]\npath = "sub"\n[torch]')
    tiny.edit("build.toml", '"src/answer.cpp"', '"src/answer.cpp", "src/*.c"')
    add_keys(tiny, libraries=["swapped", "outer", "static", "sub"], library_dirs=["vendor"])
    tiny.variables["XDG_CACHE_HOME"] = tmp_path / "cache"
    tiny.build()
    answers = set()
    for step, edit in enumerate(choose.sample(2 * edits, 12)):
        edit(str(step % 5))
        tiny.build()
        clean = Kernel.copy(tiny.root, tmp_path / f"clean{step}", **tiny.variables)
        clean.build()
        assert clean.metadata()["digest"] == tiny.metadata()["digest"], step
        answers.add(load_all(own_library(tiny)))
    assert len(answers) > 6
