"""A file's kernels, shared among cores: the very object that plain nvcc makes, or plain nvcc."""

import json
import shutil

import pytest

from helpers import CUDA_WHEELS, REPO, compiled, explained
from optimisations import strategies
from toolkits import linked_toolkit, torch_for

pytestmark = pytest.mark.compile

CU = "src/answer.cu"
SHARDED = (REPO / "tests/support/kernels/sharded.cu").read_text()
# Enough unrolled code for ptxas to get threads.
LARGE = """
    #include "value.h"
    template <int N> __global__ void heavy(float* x) {
      float sum = N;
      #pragma unroll
      for (int i = 0; i < 16; ++i) sum += sinf(x[i] * sum);
      x[0] = sum;
    }
    template <int... N> struct All { void* kernels[sizeof...(N)] = {(void*)heavy<N>...}; };
    All<%s> instances;
    __global__ void light(float* x) { x[0] = 1; }
    const char* answer() { return VALUE; }
""" % ",".join(map(str, range(48)))  # noqa: UP031 - C++ has braces
LIGHT = LARGE.replace("i < 16", "i < 0")


def build(kernel, *flags, **variables):
    """Return the explanation and the object of a build from nothing but CMake's configuration."""
    for pattern in ("answer.cu.o", "host-halves/*"):
        for old in kernel.root.glob(f"_cmake_build*/**/{pattern}"):
            old.unlink()
    output = kernel.build("--explain", *flags, **variables)
    (made,) = kernel.root.glob("_cmake_build*/**/answer.cu.o")
    return explained(CU, output), made.read_bytes()


@pytest.fixture
def kernel(tiny_cuda, tmp_path):
    tiny_cuda.variables |= {"MAX_JOBS": 2, "XDG_CACHE_HOME": tmp_path / "cache"}
    return tiny_cuda


def slow_cicc(kernel, folder):
    """A whole run of cicc waits after it has written its files. The log has each kind of run."""
    toolkit = linked_toolkit(folder / "cuda")
    cicc = toolkit / "nvvm/bin/cicc"
    cicc.unlink()
    cicc.write_text(
        f'#!/bin/sh\n{CUDA_WHEELS}/nvvm/bin/cicc "$@" || exit\n'
        f'echo "$*" | grep -Eo "[.](plain|survey|shard)[0-9]*[.]o" | tr -d .0-9 >> {folder}/log\n'
        'case "$*" in *.plain.o*) sleep $PLAIN_SECONDS ;; esac\n'
    )
    cicc.chmod(0o755)
    kernel.variables["CUDA_HOME"] = toolkit

    def runs():
        kinds = {run.removesuffix("o") for run in (folder / "log").read_text().split()}
        (folder / "log").unlink()
        return kinds

    return runs


def test_shards_make_the_object_that_nvcc_makes(kernel):
    kernel.write(CU, SHARDED)
    kernel.variables["TORCH_CUDA_ARCH_LIST"] = "8.0+PTX 9.0a 12.0"
    explanation, sharded = build(kernel, "--shards=3")
    assert "sharded kernels" in strategies(explanation)
    assert "fell back" not in explanation
    explanation, plain = build(kernel, "--no-split")
    assert (strategies(explanation), plain) == (set(), sharded)


@pytest.mark.extended
def test_so_do_those_of_cuda_12(kernel, cuda_12, tmp_path):
    kernel.write(CU, SHARDED + LARGE.replace("const char* answer()", "auto other()"))
    kernel.variables |= {"CUDA_HOME": cuda_12, "PYTHONPATH": torch_for("12.8", tmp_path / "site")}
    explanation, sharded = build(kernel, "--shards=2")
    assert strategies(explanation) >= {"sharded kernels", "threaded ptxas"}
    # ptxas's threads may list the symbols in another order, but never by the number of cores.
    explanation, whole = build(kernel, MAX_JOBS=1)
    assert (strategies(explanation), whole) == ({"split nvcc", "threaded ptxas"}, sharded)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("values[1] = total", "((void (*)())(long)total)(), values[1] = 0", "through a pointer"),
        ("values[1] = total", "values[1] = (long)&sum", "the address of sum"),
        # Alone in a shard, a kernel gets a helper that is made for its constant.
        ("sum(values, count)", "sum(values, N + 4)", "differently"),
    ],
)
def test_what_shards_could_get_wrong_is_left_to_one_run(kernel, old, new, reason):
    kernel.write(CU, SHARDED.replace(old, new))
    explanation, made = build(kernel, "--shards=6")
    assert "sharded kernels" not in strategies(explanation)
    assert reason in explanation
    assert made == build(kernel, NVCC_THREADS=2)[1]


def test_a_mistake_and_a_warning_are_each_shown_once(kernel):
    kernel.write(CU, SHARDED.replace("int result = 0;", "int result = 0, idle;"))
    sharded = kernel.build("--shards=3").count('"idle" was declared')
    assert sharded == kernel.build("--no-split").count('"idle" was declared') > 0
    kernel.edit(CU, "own[1]", "onw[1]")
    assert kernel.build("--shards=3", status=1).count('"onw" is undefined') == 1


@pytest.mark.extended
def test_shards_overtake_a_slow_run_and_start_at_once_the_next_time(kernel, tmp_path):
    runs = slow_cicc(kernel, tmp_path)
    kernel.write(CU, SHARDED)
    kernel.variables |= {"MAX_JOBS": 4, "KILN_MAX_MEMORY": "100G"}
    explanation, raced = build(kernel, PLAIN_SECONDS=60)
    assert "sharded kernels" in strategies(explanation)
    assert runs() == {"plain", "survey", "shard"}

    # These shards were quick, so it takes a slow whole run to make the file count as slow.
    explanation, whole = build(kernel, PLAIN_SECONDS=5, MAX_JOBS=1)
    assert ("sharded" in explanation, whole, runs()) == (False, raced, {"plain"})
    assert build(kernel, PLAIN_SECONDS=60)[1] == raced
    assert runs() == {"survey", "shard"}


def test_on_two_cores_a_file_with_very_many_kernels_starts_again_as_shards(kernel, tmp_path):
    runs = slow_cicc(kernel, tmp_path)
    kernel.write(CU, LIGHT.replace("46,47>", f"{','.join(map(str, range(46, 260)))}>"))
    explanation, _ = build(kernel, PLAIN_SECONDS=600, KILN_MAX_MEMORY="100G")
    assert "sharded kernels" in strategies(explanation)
    assert runs() >= {"survey", "shard"}


@pytest.mark.extended
def test_no_shard_starts_beyond_the_memory_or_when_turned_off(kernel, tmp_path):
    runs = slow_cicc(kernel, tmp_path)
    kernel.write(CU, SHARDED)
    kernel.variables |= {"MAX_JOBS": 4, "PLAIN_SECONDS": 3}
    for flag in ("--max-memory=3G", "--shards=off"):
        build(kernel, flag)
        assert "shard" not in runs()


@pytest.mark.extended
def test_threads_change_no_byte_and_the_time_is_explained_by_template(kernel, tmp_path):
    kernel.write(CU, LARGE.replace("__global__ void light", "__device__ void light"))
    explanation, threaded = build(kernel, f"--trace={tmp_path}/trace.json")
    assert "threaded ptxas" in strategies(explanation)
    assert "for heavy, 48 kernels" in explanation
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    (spent,) = [event["args"]["time_spent"] for event in events if event["name"] == CU]
    assert spent["steps"].keys() >= {"cicc", "ptxas", "host compiler"}
    explanation, plain = build(kernel, "--shards=off")
    assert (strategies(explanation), plain) == ({"split nvcc"}, threaded)


def test_a_release_reuses_device_code_only_if_its_content_is_the_same(kernel, tmp_path):
    runs = slow_cicc(kernel, tmp_path)
    # This stands for a header of Torch's: it is no part of the project.
    header = tmp_path / "system/theirs.h"
    header.parent.mkdir()
    header.write_text("constexpr int factor = 2;\n")
    kernel.write(CU, "#include <theirs.h>\n" + LIGHT.replace("= N;", "= N * factor;"))
    kernel.edit("build.toml", "cuda-flags = []", 'cuda-capabilities = ["9.0"]')
    kernel.variables |= {"CPATH": header.parent, "PLAIN_SECONDS": 5, "MAX_JOBS": 1}
    assert "sharded kernels" in build(kernel, "--shards=3")[0]
    runs()
    release = ("--release", "--no-audit", "--shards=3")
    assert compiled(kernel.build(*release)) == [CU, "torch-ext/report.cpp"]
    shutil.rmtree(tmp_path / "cache")
    explanation, first = build(kernel, *release)
    assert (strategies(explanation), runs()) == ({"split nvcc"}, {"plain"})

    header.write_text("#include <map>\n\nconstexpr int factor = 1 + 1;\n")
    explanation, reused = build(kernel, *release)
    assert ("reused device code" in explanation, reused, runs()) == (True, first, {"survey"})

    for entry in (tmp_path / "cache/kiln/device-code").iterdir():
        entry.write_bytes(entry.read_bytes()[:-200])
    explanation, again = build(kernel, *release, PLAIN_SECONDS=0)
    assert ("reused" in explanation, again) == (False, first)

    header.write_text("constexpr int factor = 3;\n")
    explanation, changed = build(kernel, *release, PLAIN_SECONDS=0)
    assert ("reused" in explanation, changed == first) == (False, False)

    kernel.run(kernel.python, "-m", "kernel_kiln", "clean")
    assert not list((tmp_path / "cache/kiln/device-code").iterdir())


@pytest.mark.extended
def test_with_no_history_the_source_that_looks_heaviest_starts_first(kernel):
    kernel.write("src/light.cu", "__global__ void other() {}")
    kernel.write(CU, LIGHT)
    kernel.edit("build.toml", f'["{CU}"]', f'["src/light.cu", "{CU}"]')
    output = kernel.build(MAX_JOBS=1)
    assert output.index(f"compiled {CU}") < output.index("compiled src/light.cu")
