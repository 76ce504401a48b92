"""What the released Kiln wrote still works, and what it made public still exists.

The stored files are text, so the compiled variant lacks its library. The one test that needs that
library has the released Kiln build it, from git's history.
"""

import ast
import json
import shutil
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file

import released
from header_libraries import depend_on
from helpers import Kernel, kiln
from released import DATA, key_paths, read_rows, stored_project

KILN = (sys.executable, "-m", "kernel_kiln")
PYTEST = (sys.executable, "-m", "pytest")


@pytest.fixture
def my_op(tmp_path):
    """What `kiln init` wrote, with its compiled variant."""
    return stored_project("my-op", tmp_path)


@pytest.fixture
def soft_cap(tmp_path):
    """A noarch kernel, with its whole variants."""
    return stored_project("soft-cap", tmp_path)


def stored_lines(name):
    return set((DATA / name).read_text().splitlines())


def stored_build_folder():
    """The text of each file, or None where that could not be stored."""
    files = json.loads((DATA / "build-folder.json").read_text())
    return {f"_cmake_build/{name}": text for name, text in files.items()}


def ops_names(variant):
    names = set()
    for statement in ast.parse((variant / "_ops.py").read_text()).body:
        if isinstance(statement, ast.FunctionDef):
            names.add(statement.name)
        elif isinstance(statement, ast.Assign):
            names.add(statement.targets[0].id)
    return names


def rebuild_without_force(kernel, pattern="*"):
    """The new variant must have all that the old one had."""
    variant, old = kernel.variant(pattern), kernel.metadata(pattern)
    old_names = ops_names(variant)
    kernel.build()
    new = kernel.metadata(pattern)
    assert new["id"] != old["id"]
    assert not list(variant.glob(f"{old['id']}*"))
    assert old_names <= ops_names(variant)
    # The keys below `files` are the names of files.
    assert {key for key in key_paths(old) - key_paths(new) if ".files." not in key} == set()
    assert new["kiln"]["format"] == old["kiln"]["format"]


def import_as_an_editable_wheel(kernel, variant, **options):
    """Run what an installed editable wheel holds. It checks the sources, and not the library."""
    code = "from kernel_kiln.wheel.editable import import_variant\n"
    code += f"import_variant('installed', {str(variant)!r})"
    return kernel.run(sys.executable, "-c", code, **options)


@pytest.mark.compile
def test_its_project_builds_over_its_variant_and_state_and_passes_its_tests(my_op):
    for name, text in stored_build_folder().items():
        if text is not None:
            my_op.write(name, text)
    my_op.edit("csrc/relu_cpu.cpp", "#include", "// Edited.\n#include")
    rebuild_without_force(my_op)
    assert "5 passed" in my_op.run(*PYTEST)


@pytest.mark.compile
def test_a_whole_compiled_build_of_the_release_is_tested_and_then_rebuilt(tmp_path):
    if not released.is_in_history():
        pytest.skip(f"git lacks {released.COMMIT}, so only that release's text files were tested")
    builder = released.unpack_release(tmp_path / "release")
    kernel = Kernel(builder.parent / "tests/kernels/tiny")
    kernel.run(*KILN, "create-pyproject", PYTHONPATH=builder)
    kernel.build(PYTHONPATH=builder)
    assert json.loads((kernel.root / "_cmake_build/kiln-state/format").read_text()) == 1

    kiln("check-builds", kernel.root)
    kernel.write("tests/test_tiny.py", "def test_it_loads(kernel): pass")
    output = kernel.run(*PYTEST)
    assert kernel.id in output and "1 passed" in output

    # The release's object of this source is still in the build folder.
    kernel.write("src/answer.cpp", 'const char* answer() { return "rebuilt"; }')
    rebuild_without_force(kernel)
    assert "rebuilt" in kernel.answer()


def test_its_compiled_variant_is_stale_only_once_a_source_changes(my_op):
    (library,) = [name for name in my_op.metadata()["digest"]["files"] if name.endswith(".so")]
    # The plugin looks at the sources first, and so gets as far as the missing library.
    output = my_op.run(*PYTEST, status=4)
    assert library in output and "stale" not in output
    my_op.edit("csrc/relu.h", "#pragma once", "#pragma once\n")
    output = import_as_an_editable_wheel(my_op, my_op.variant(), status=1)
    assert "stale" in output and "csrc/relu.h" in output


def test_its_noarch_variant_is_tested_until_it_is_stale_and_then_replaced(soft_cap):
    kiln("check-builds", soft_cap.root)
    output = soft_cap.run(*PYTEST)
    assert soft_cap.metadata("torch-cpu")["id"] in output and "24 passed" in output

    soft_cap.edit("torch-ext/soft_cap/__init__.py", "import torch\n", "import torch  # Edited.\n")
    output = soft_cap.run(*PYTEST, status=4)
    assert "stale" in output and "torch-ext/soft_cap/__init__.py" in output
    rebuild_without_force(soft_cap, "torch-cpu")


def test_clean_removes_its_builds_without_force(my_op, soft_cap):
    for name, text in stored_build_folder().items():
        my_op.write(name, text or "")
    for kernel in (my_op, soft_cap):
        kiln("clean", kernel.root)
        assert [*kernel.root.glob("build/*"), *kernel.root.glob("_cmake_build*")] == []


def test_its_generated_files_are_still_kilns_own(my_op):
    kiln("clean-pyproject", my_op.root)
    generated = ("setup.py", "CMakeLists.txt", "pyproject.toml")
    assert [name for name in generated if (my_op.root / name).exists()] == []


@pytest.fixture
def locked(tiny, tmp_path):
    tiny.variables = released.publish_words(tmp_path / "wheels")
    depend_on(tiny, released.WORDS)
    shutil.copy(DATA / "kiln.lock", tiny.root)
    return tiny


def test_kiln_lock_keeps_every_pin_of_its_lock(locked, tmp_path):
    # Later releases are there to be had, and a pin that was made afresh would have another hash.
    released.write_wheel(tmp_path / "wheels", "checker", "2", {})
    released.write_wheel(tmp_path / "wheels", "words", "1.2", {"words/include/other.h": ""})
    locked.run(*KILN, "lock")
    old, new = (json.loads((root / "kiln.lock").read_text()) for root in (DATA, locked.root))
    assert old["rows"] and old["headers"] and len(old["layers"]) == 3
    rows = [entry | {"system": "x86_64-linux"} for entry in old["rows"]]
    assert {key: new[key] for key in old} == old | {"format": 2, "rows": rows}


@pytest.mark.compile
def test_its_cmakelists_builds_with_the_headers_that_its_lock_pins(locked):
    shutil.copy(DATA / "projects/my-op/CMakeLists.txt", locked.root)
    locked.run("cmake", "-B", "by-hand", "-G", "Ninja")
    locked.run("cmake", "--build", "by-hand", "--target", "local_install")
    assert "pinned by the release" in locked.answer()


def test_its_report_opens():
    _, workload = stored = read_rows(DATA / "report.jsonl")
    assert workload["uuid"] in kiln("report", DATA / "report.jsonl")
    printed = kiln("report", DATA / "report.jsonl", "--json")
    assert [json.loads(line) for line in printed.splitlines()] == stored


def restore_capture(folder):
    """Its rows are the release's. Its tensors are binary, so they are written again here."""
    shutil.copytree(DATA / "capture", folder)
    (row,) = read_rows(folder / "workloads/soft_cap.jsonl")
    (capture,) = read_rows(folder / "captures.jsonl")
    logits, cap = np.float32(released.CAPTURED_LOGITS), released.CAPTURED_CAP
    for descriptor, tensor in [
        (row["workload"]["inputs"]["x"], logits),
        (capture["expected_output"]["output"], cap * np.tanh(logits / cap)),
    ]:
        path = folder / descriptor["path"]
        path.parent.mkdir(parents=True, exist_ok=True)
        save_file({descriptor["tensor_key"]: tensor}, path)
    return capture["uuid"]


def test_its_capture_is_a_reference_and_its_report_a_baseline(soft_cap, tmp_path):
    uuid = restore_capture(soft_cap.root / "capture")
    captured = ("--compare-to=capture", "--capture-root=capture")
    soft_cap.run(*KILN, "verify", *captured, "--report=verified.jsonl")
    machine, row = read_rows(soft_cap.root / "verified.jsonl")
    assert (row["uuid"], row["status"]) == (uuid, "PASSED")

    # A baseline must come from this machine, and a busy machine must not fall behind it.
    old_machine, old_row = read_rows(DATA / "report.jsonl")
    old_machine |= {key: machine[key] for key in ("hardware", "threads")}
    timing = old_row["timings"]["solution"]
    timing["samples_ms"] = [1e6 * sample for sample in timing["samples_ms"]]
    released.write_rows(tmp_path / "baseline.jsonl", [old_machine, old_row])
    baseline = f"--baseline={tmp_path}/baseline.jsonl"
    soft_cap.run(*KILN, "bench", "--limit=1", baseline, "--report=timed.jsonl")
    machine, row = read_rows(soft_cap.root / "timed.jsonl")
    assert (row["status"], row["baseline_ms"]) == ("PASSED", timing["median_ms"])
    assert key_paths([old_machine, old_row]) <= key_paths([machine, row])


def test_each_public_name_command_flag_and_setting_still_exists(soft_cap):
    assert stored_lines("names.txt") - set(released.public_names(soft_cap)) == set()


def test_each_json_key_still_exists(tmp_path):
    assert stored_lines("json-keys.txt") - set(released.json_keys(tmp_path)) == set()
