"""What a kernel's CMakeLists.txt adds is kept up to date by content, or refused by name."""

import os
import re
import time

import pytest

from helpers import CUDA_WHEELS, compiled, error_code, error_line, run, script
from kernel_kiln.project.reader import read_project
from kernel_kiln.testing.freshness import require_fresh
from kernel_kiln.util.diagnostics import KilnError

pytestmark = pytest.mark.compile

CALLS_HELPER = 'extern "C" const char* helper();\n#define VALUE helper()\n'
HELPER = '#include "word.h"\nextern "C" const char* helper() { return WORD; }\n'


def extend(kernel, text):
    with (kernel.root / "CMakeLists.txt").open("a") as lists:
        lists.write(f"{text}\n")


def follows(kernel, name, *words):
    """Edit the file from word to word, keeping its modification time; the library must follow."""
    ids = []
    for before, word in zip((None, *words), words, strict=False):
        if before:
            kernel.edit(name, before, word, keep_mtime=True)
            with pytest.raises(KilnError, match=f"stale: {name} changed"):
                require_fresh(read_project(kernel.root), kernel.variant())
        kernel.build()
        assert kernel.answer() == word
        ids.append(kernel.id)
    output = kernel.build()
    assert "up to date" in output
    return ids, output


@pytest.mark.parametrize(
    "addition",
    [
        "add_subdirectory(lib)\ntarget_link_libraries(${KILN_LIBRARY} PRIVATE helper)",
        "add_subdirectory(lib)\ntarget_link_libraries(${KILN_OBJECTS} PRIVATE helper)",
        "add_library(o OBJECT lib/helper.cpp)\ntarget_link_libraries(kiln_library PRIVATE o)",
        "target_sources(kiln_cpu_objects PRIVATE lib/helper.cpp)",
        "target_sources(${KILN_LIBRARY} PRIVATE lib/helper.cpp)",
    ],
)
def test_added_code_is_linked_and_follows_its_headers(tiny, addition):
    tiny.write("include/value.h", CALLS_HELPER)
    tiny.write("lib/CMakeLists.txt", "add_library(helper helper.cpp)")
    tiny.write("lib/helper.cpp", HELPER)
    tiny.write("lib/word.h", '#define WORD "old"')
    extend(tiny, addition)
    ids, last = follows(tiny, "lib/word.h", "old", "new", "old")
    assert ids[0] == ids[2] != ids[1]
    assert "updating" not in last


def test_an_added_source_gets_kilns_flags_and_leaves_when_it_is_removed(tiny):
    code = '#include <cstdio>\n#include "registration.h"\n#include "value.h"\n'
    tiny.write("more.cpp", code + 'static int said = std::printf("%d" VALUE, OWN + CPU_KERNEL);')
    original = (tiny.root / "CMakeLists.txt").read_text()
    extend(tiny, "target_sources(${KILN_OBJECTS} PRIVATE more.cpp)")
    extend(tiny, "set_source_files_properties(more.cpp PROPERTIES COMPILE_OPTIONS -DOWN=6)")
    assert compiled(tiny.build()).count("more.cpp") == 1
    assert "7one" in tiny.answer()
    tiny.write("CMakeLists.txt", original)
    assert (compiled(tiny.build()), tiny.answer()) == ([], "one")


@pytest.mark.parametrize("folder", ["${CMAKE_BINARY_DIR}/made", "${CMAKE_SOURCE_DIR}/made"])
def test_a_custom_command_runs_again_and_a_failing_one_loses_nothing(tiny, folder):
    tiny.write("word.txt", "old")
    # DEPENDS leaves the script out.
    script(
        tiny.root / "make.sh", 'mkdir -p "${2%/*}"; echo "#define VALUE \\"$(cat "$1")\\"" > "$2"'
    )
    tiny.write("include/value.h", "#include <made.h>")
    extend(
        tiny,
        f"""
        add_custom_command(OUTPUT {folder}/made.h DEPENDS word.txt
          COMMAND ${{CMAKE_SOURCE_DIR}}/make.sh ${{CMAKE_SOURCE_DIR}}/word.txt {folder}/made.h)
        target_sources(${{KILN_OBJECTS}} PRIVATE {folder}/made.h)
        target_include_directories(${{KILN_OBJECTS}} PRIVATE {folder})
        """,
    )
    follows(tiny, "word.txt", "old", "new")
    tiny.edit("make.sh", '\\"$(cat', '\\"re$(cat', keep_mtime=True)
    tiny.build()
    assert tiny.answer() == "renew"
    script(tiny.root / "make.sh", "exit 1")
    output = tiny.build(status=1)
    assert error_code(output) == "compile-failed"
    assert "CMakeLists.txt" in error_line(output)
    assert (tiny.root / "made/made.h").exists() == ("SOURCE" in folder)


def test_a_generated_source_and_a_target_that_always_runs(tiny):
    tiny.write("include/value.h", CALLS_HELPER)
    tiny.write("template.txt", 'extern "C" const char* helper() { return "old"; }')
    extend(
        tiny,
        """
        add_custom_target(generate BYPRODUCTS made.cpp
          COMMAND sh -c "cat ../*e.txt > made.cpp" VERBATIM)
        add_dependencies(${KILN_OBJECTS} generate)
        target_sources(${KILN_OBJECTS} PRIVATE ${CMAKE_BINARY_DIR}/made.cpp)
        """,
    )
    for before, word in [("old", "old"), ("old", "new")]:
        tiny.edit("template.txt", before, word, keep_mtime=True)
        tiny.build()
        assert tiny.answer() == word


FILES = {
    "helper.cpp": 'extern "C" const char* helper() { return "old"; }',
    "print.cpp": "#include <cstdio>\n"
    'int main() { puts(R"(extern "C" auto helper() { return "old"; })"); }',
    "copy.cmake": "configure_file(${FROM} made.cpp COPYONLY)",
    "patch.sh": 'sed -i s/ZZZ/old/ "$1"',
}
MADE = "\ntarget_sources(${KILN_OBJECTS} PRIVATE ${CMAKE_BINARY_DIR}/made.cpp)"


@pytest.mark.parametrize(
    ("edited", "addition"),
    [
        (
            "print.cpp",
            "add_executable(print print.cpp)\n"
            "add_custom_command(OUTPUT made.cpp COMMAND print > made.cpp)" + MADE,
        ),
        (
            "helper.cpp",
            "add_custom_command(OUTPUT made.cpp COMMAND ${CMAKE_COMMAND}\n"
            "  -DFROM=${CMAKE_SOURCE_DIR}/helper.cpp -P ../copy.cmake)" + MADE,
        ),
        (
            "helper.cpp",
            "add_library(e helper.cpp)\ntarget_link_libraries(kiln_library PRIVATE e)\n"
            "add_custom_command(TARGET e POST_BUILD COMMAND cp $<TARGET_FILE:e> ../copy.a)\n"
            "add_custom_command(TARGET kiln_library POST_BUILD COMMAND cp kiln_cpu.so ../linked)",
        ),
        (
            "patch.sh",
            'file(WRITE ${CMAKE_SOURCE_DIR}/z.in [[extern "C" auto helper() { return "ZZZ"; }]])\n'
            "configure_file(z.in made.cpp)\nadd_custom_command(TARGET kiln_library POST_BUILD\n"
            "  COMMAND sh ../patch.sh $<TARGET_FILE:kiln_library>)" + MADE,
        ),
        (
            "helper.cpp",
            "add_library(e INTERFACE)\ntarget_sources(e INTERFACE helper.cpp)\n"
            "target_link_libraries(${KILN_OBJECTS} PRIVATE e)",
        ),
        (
            "helper.cpp",
            "add_library(e OBJECT helper.cpp)\n"
            "target_sources(${KILN_OBJECTS} PRIVATE $<TARGET_OBJECTS:e>)",
        ),
        (
            "CMakeLists.txt",
            'set(WORD old CACHE STRING "")\n'
            "file(CONFIGURE OUTPUT made.cpp\n"
            '  CONTENT [[extern "C" auto helper() { return "@WORD@"; }]])' + MADE,
        ),
    ],
)
def test_other_ways_to_make_code_follow_their_inputs(tiny, edited, addition):
    tiny.write("include/value.h", CALLS_HELPER)
    for name, text in FILES.items():
        tiny.write(name, text)
    extend(tiny, addition)
    tiny.build()
    assert tiny.answer() == "old"
    # "folder", in CMakeLists.txt, must stay.
    text = (tiny.root / edited).read_text()
    tiny.edit(edited, text, re.sub(r"\bold\b", "new", text), keep_mtime=True)
    tiny.build()
    assert tiny.answer() == "new"


def test_a_header_that_is_no_longer_generated_is_gone(tiny):
    tiny.write("include/value.h", "#include <chosen.h>")
    tiny.write("include/chosen.h", '#define VALUE "default"')
    extend(tiny, "target_include_directories(${KILN_OBJECTS} PRIVATE ${CMAKE_BINARY_DIR}/made)")
    without = (tiny.root / "CMakeLists.txt").read_text()
    # It has the time, and so other bytes in every run.
    script(tiny.root / "stamp.sh", 'echo "#define VALUE \\"at $(date +%N)\\"" > made/chosen.h')
    extend(tiny, "add_custom_target(stamp COMMAND ../stamp.sh BYPRODUCTS made/chosen.h)")
    extend(tiny, "add_dependencies(${KILN_OBJECTS} stamp)")
    tiny.build()
    assert tiny.answer().startswith("at ")
    tiny.write("CMakeLists.txt", without)
    tiny.build()
    assert tiny.answer() == "default"


def test_an_added_cuda_library_is_for_the_kernels_gpus(tiny_cuda):
    tiny_cuda.write("include/value.h", CALLS_HELPER)
    tiny_cuda.write("more.cu", f"{FILES['helper.cpp']}\n__global__ void more() {{}}")
    extend(tiny_cuda, "add_library(more more.cu)\ntarget_link_libraries(kiln_library PRIVATE more)")
    tiny_cuda.build()
    listing = run(CUDA_WHEELS / "bin/cuobjdump", "-lelf", tiny_cuda.library)
    assert (tiny_cuda.answer(), listing.count(".sm_90."), listing.count(".sm_")) == ("old", 2, 2)


def test_what_cmake_reads_while_it_configures_counts(tiny):
    tiny.write("include/value.h", "")
    extend(
        tiny,
        """
        file(GLOB words RELATIVE ${CMAKE_SOURCE_DIR} *.word)
        target_compile_definitions(${KILN_OBJECTS} PRIVATE VALUE="${words}")
        """,
    )
    (tiny.root / "a.word").touch()
    tiny.build()
    (tiny.root / "a.word").rename(tiny.root / "b.word")
    tiny.build()
    assert tiny.answer() == "b.word"


def test_a_save_while_an_added_target_compiles_is_not_lost(tiny, tmp_path):
    tiny.write("include/value.h", CALLS_HELPER)
    tiny.write("helper.cpp", HELPER)
    tiny.write("word.h", '#define WORD "early"')
    extend(
        tiny, "add_library(helper helper.cpp)\ntarget_link_libraries(kiln_library PRIVATE helper)"
    )
    body = f"""\
        g++ "$@" || exit
        case "$*" in *helper.cpp*)
          grep -q late {tiny.root}/word.h || echo '#define WORD "late"' > {tiny.root}/word.h ;;
        esac
    """
    tiny.build(CXX=script(tmp_path / "cxx", body))
    assert tiny.answer() == "late"


def test_modification_times_in_the_future(tiny):
    tiny.write("include/value.h", CALLS_HELPER)
    tiny.write("helper.cpp", HELPER)
    tiny.write("word.h", '#define WORD "old"')
    extend(
        tiny, "add_library(helper helper.cpp)\ntarget_link_libraries(kiln_library PRIVATE helper)"
    )
    for path in tiny.root.rglob("*"):
        os.utime(path, (time.time() + 3600,) * 2)
    follows(tiny, "word.h", "old", "new")


@pytest.mark.parametrize(
    ("addition", "named"),
    [
        (
            "include(ExternalProject)\n"
            "ExternalProject_Add(far SOURCE_DIR ${CMAKE_SOURCE_DIR}/src)\n"
            "add_dependencies(kiln_library far)",
            "ExternalProject far",
        ),
        ("target_sources(${KILN_OBJECTS} PRIVATE src/answer.cu)", "if(KILN_NVCC)"),
        ("target_sources(${KILN_OBJECTS} PRIVATE plain.c)", "plain.c"),
        (
            "include(FetchContent)\nFetchContent_Declare(near URL ${CMAKE_SOURCE_DIR}/src)\n"
            "FetchContent_MakeAvailable(near)",
            "SOURCE_DIR",
        ),
        ("target_precompile_headers(${KILN_OBJECTS} PRIVATE <map>)", "target_precompile_headers"),
    ],
)
def test_what_cannot_be_tracked_is_refused_by_name(tiny, addition, named):
    tiny.write("plain.c", "")
    extend(tiny, addition)
    output = tiny.build(status=1)
    assert error_code(output) == "cmake-addition"
    assert named in error_line(output)
    assert not list(tiny.root.glob("build/*"))


def test_make_cannot_track_an_added_target(tiny):
    tiny.write("helper.cpp", "")
    extend(
        tiny, "add_library(helper helper.cpp)\ntarget_link_libraries(kiln_library PRIVATE helper)"
    )
    tiny.run("cmake", "-B", "D", "-G", "Unix Makefiles")
    output = tiny.run("cmake", "--build", "D", status=None)
    assert error_code(output) == "cmake-addition"
    assert "helper" in error_line(output)
    assert "-G Ninja" in error_line(output)
