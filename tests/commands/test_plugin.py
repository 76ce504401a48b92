"""The pytest plugin, with the real `kernels`.

Importing Torch takes seconds, so most runs are forks of one process that has done so.
"""

import json
import shlex
import shutil
import signal
import sys

import pytest

from forks import USAGE_ERROR, build, forked_pytest, new_kernel, stopped_by
from helpers import CUDA_PYTHON, OLD_LOADER, REPO, Kernel, error_code, error_line, kiln, run
from kernel_kiln.testing import PLUGIN

CUDA_TORCH = """\
    import torch
    torch.version.cuda = "12.8"
"""
GPU = f"""{CUDA_TORCH}
    torch.cuda.is_available = lambda: True
    torch.cuda.get_device_capability = lambda *_: (7, 5)
"""
GET = "kernels.get_kernel('acme/my-op', version=1)"
LAYER = "kernels.FuncRepository('acme/my-op', func_name='twice', revision='{commit}').load()"


@pytest.fixture(scope="module")
def run_pytest(tmp_path_factory):
    with forked_pytest(tmp_path_factory.mktemp("forks")) as run_pytest:
        yield run_pytest


@pytest.fixture
def op(tmp_path):
    kernel = new_kernel(tmp_path)
    write_test(kernel, GET)
    return kernel


def write_test(kernel, *lines):
    """The second test shows whether the run went on."""
    head = "import kernels, os, pathlib, pytest, sys\ndef test_first():"
    kernel.write("tests/test_it.py", "\n    ".join([head, *lines]) + "\ndef test_second(): pass")


def stops(output, code, *facts):
    return "1 failed in" in output and stopped_by(output, code, *facts)


def test_the_header_and_every_way_of_importing_name_one_build(op, run_pytest):
    op.write("tests/conftest.py", "import sys; sys.path.insert(0, 'torch-ext')\nimport my_op")
    op.write(
        "tests/test_it.py",
        f"""\
        import importlib, kernels, pytest
        import my_op.lazy.deep
        import my_op.twice
        from my_op._ops import get_backend

        @pytest.mark.kernels_ci
        def test_it(kernel, device):
            assert my_op is kernel is {GET}
            assert my_op.__name__ == my_op.__spec__.name == {op.metadata("torch-cpu")["id"]!r}
            assert my_op.lazy.deep is importlib.import_module(kernel.__name__ + ".lazy.deep")
            assert get_backend is kernel.get_backend is my_op.lazy.deep.get_backend
            assert (my_op.twice(2), device) == (4, "cpu")
            with pytest.raises(ModuleNotFoundError, match="my_op.missing"):
                importlib.import_module("my_op.missing")
        """,
    )
    header = f"kiln: acme/my-op is build/torch-cpu ({op.metadata('torch-cpu')['id']})"
    assert header in run_pytest(op.root, "--strict-markers", "-Werror")
    assert header in run_pytest(op.root, PYTHONPATH=OLD_LOADER)


def test_it_is_silent_in_another_project(tmp_path):
    other = Kernel(tmp_path)
    other.write("build.toml", "[tool]\n")
    other.write(
        "test_it.py",
        """\
        import os, sys
        def test_it(request):
            assert not {"kernels", "torch", "kernel_kiln.testing.hooks"} & set(sys.modules)
            assert "LOCAL_KERNELS" not in os.environ
            assert "kernels_ci" not in str(request.config.getini("markers"))
        """,
    )
    output = other.run(sys.executable, "-m", "pytest", PYTEST_PLUGINS=PLUGIN)
    assert "1 passed in" in output
    assert "kiln" not in output.replace(str(tmp_path), "")


def test_several_kernels_are_served_at_once_from_anywhere(tmp_path, run_pytest):
    kernels = [new_kernel(tmp_path / "all", name) for name in ("my-op", "your-op")]
    for kernel in kernels:
        name = kernel.root.name.replace("-", "_")
        test = f"import {name}\ndef test_it(kernel, device): assert kernel is {name}"
        kernel.write(f"tests/test_{name}.py", test)
    output = run_pytest(tmp_path, "-o", "testpaths=all/*/tests")
    assert (output.count("kiln: acme/"), "2 passed" in output) == (2, True)
    assert "2 passed" in run_pytest(tmp_path / "all")

    shutil.rmtree(kernels[1].root / "build")
    shutil.move(kernels[0].root / "build", tmp_path / "bundle")
    bundle = {"LOCAL_KERNELS": f"acme/my-op={tmp_path}/bundle"}
    assert f"is {tmp_path}/bundle/torch-cpu" in run_pytest(kernels[0].root / "tests", **bundle)


def test_a_stale_or_missing_build_stops_the_run(op, run_pytest):
    op.edit("torch-ext/my_op/twice.py", "2", "3", keep_mtime=True)
    cause = ("stale-build", "torch-ext/my_op/twice.py", "python setup.py build_kernel")
    assert stopped_by(run_pytest(op.root, status=USAGE_ERROR), *cause)
    op.write("tests/conftest.py", "import my_op")
    assert stopped_by(run_pytest(op.root, status=USAGE_ERROR), *cause)
    shutil.rmtree(op.root / "build")
    assert stopped_by(run_pytest(op.root, status=USAGE_ERROR), "no-variant", op.root / "build")


def test_a_leftover_that_the_loader_would_take_stops_the_run(op, run_pytest, tmp_path):
    old = shutil.copytree(op.variant("torch-cpu"), tmp_path / "old")
    op.edit("torch-ext/my_op/twice.py", "2", "3")
    build(op)
    for leftover, place in [
        ("build/torch-stable-abi210-cpu-x86_64-linux", "build"),
        ("torch-cpu", "."),
        ("build/torch-stable-abi-2.10-cpu-cpython-3.9-abi3-x86_64-linux", "build"),
    ]:
        shutil.copytree(old, op.root / leftover)
        output = run_pytest(op.root, status=USAGE_ERROR, LOCAL_KERNELS=f"acme/my-op={place}")
        assert stopped_by(output, "stale-build", f"{op.root / leftover} (_my_op_cpu_")
        shutil.rmtree(op.root / leftover)

    # One that arrives after the start shows only in what is loaded.
    arrive = f"shutil.copytree({str(old)!r}, {leftover!r})"
    op.write("tests/conftest.py", f"import shutil\ndef pytest_collection(): {arrive}")
    assert stopped_by(run_pytest(op.root, status=1), "stale-build", op.root / leftover)


def test_a_variant_for_another_torch_is_refused_even_by_its_own_path(op, run_pytest):
    other = op.variant("torch-cpu").rename(op.root / "build/torch24-cxx11-cpu-x86_64-linux")
    output = run_pytest(op.root, status=USAGE_ERROR, LOCAL_KERNELS=f"acme/my-op={other}")
    assert stopped_by(output, "no-variant", f"only {other.name}", "--backend cpu")


@pytest.mark.parametrize(
    ("name", "value", "code", "fact"),
    [
        ("LOCAL_KERNELS", "acme/my-op=build:acme/my-op=/nowhere", "no-variant", "/nowhere"),
        ("LOCAL_KERNELS", "acme/my-op=/a:b/build", "bad-setting", "'b/build'"),
        ("DISABLE_KERNEL_MAPPING", "1", "bad-setting", "DISABLE_KERNEL_MAPPING"),
        ("UNSTABLE_KERNELS_ALL_LATEST", "1", "bad-setting", "UNSTABLE_KERNELS_ALL_LATEST"),
    ],
)
def test_a_misleading_variable_stops_the_run(op, run_pytest, name, value, code, fact):
    assert stopped_by(run_pytest(op.root, status=USAGE_ERROR, **{name: value}), code, fact)


def test_a_relative_path_outlasts_a_change_of_directory(op, run_pytest):
    write_test(op, "os.chdir('tests')", GET)
    assert "2 passed" in run_pytest(op.root, LOCAL_KERNELS="acme/my-op=build:")


def test_a_loader_that_ignores_local_builds_stops_the_run(op, run_pytest):
    op.write("old/kernels/__init__.py", "__version__ = '0.12.3'")
    output = run_pytest(op.root, status=USAGE_ERROR, PYTHONPATH=op.root / "old")
    assert stopped_by(output, "missing-package", "0.12.3", "kernels>=0.16")


@pytest.mark.parametrize(
    ("lines", "fact"),
    [
        (["kernels.get_kernel('Other/My_Op', version=1)"], "--kiln-allow-hub=Other/My_Op"),
        (["del os.environ['LOCAL_KERNELS']", GET], "LOCAL_KERNELS"),
        (["try: kernels.get_kernel('acme/my-op', version=2)", "except: pass"], "version 2"),
        (["sys.modules['my_op'] = pathlib"], "--kiln-no-alias"),
    ],
)
def test_asking_for_something_else_stops_the_run(op, run_pytest, lines, fact):
    write_test(op, *lines)
    assert stops(run_pytest(op.root, status=1), "wrong-kernel", fact)


def test_a_stop_during_collection_is_said_once(op, run_pytest):
    op.write("tests/test_it.py", "import kernels; kernels.get_kernel('other/my-op', version=1)")
    assert run_pytest(op.root, status=2).count("[wrong-kernel]") == 1


def test_a_cached_copy_stops_the_run_even_if_it_is_equal(op, run_pytest, tmp_path):
    commit, cached = "a" * 40, tmp_path / "cache/kernels--acme--my-op"
    shutil.copytree(op.root / "build", cached / "snapshots" / commit / "build")
    op.write("kernels.lock", json.dumps([{"repo_id": "acme/my-op", "sha": commit, "variants": {}}]))
    write_test(op, "kernels.load_kernel('acme/my-op', lockfile=pathlib.Path('kernels.lock'))")
    cache = {"KERNELS_CACHE": cached.parent, "PYTHONPATH": OLD_LOADER}
    assert stops(run_pytest(op.root, status=1, **cache), "wrong-kernel", cached)
    assert "2 passed" in run_pytest(op.root, "--kiln-allow-hub=acme/my-op", **cache)

    # The newer loader knows the origin, and gives the local module for an equal copy.
    write_test(op, GET, "os.environ.pop('LOCAL_KERNELS')", LAYER.format(commit=commit))
    output = run_pytest(op.root, status=1, KERNELS_CACHE=cached.parent)
    assert stops(output, "wrong-kernel", "the Hub's acme/my-op")


def test_a_missing_python_package_is_named_with_its_pip_command(op, run_pytest):
    depends = (
        'python-depends = ["tvm-ffi"]\n[general.cuda]\npython-depends = ["nvidia-cutlass-dsl"]'
    )
    op.edit("build.toml", "[general.hub]", f"{depends}\n[general.hub]")
    build(op)
    assert op.metadata("torch-cpu")["python-depends"] == ["tvm-ffi"]
    assert op.metadata("torch-cuda")["python-depends"] == ["tvm-ffi", "nvidia-cutlass-dsl"]
    assert "2 passed" in run_pytest(op.root)
    op.write("tests/conftest.py", f"{GPU}    import sys; sys.modules['tvm_ffi'] = None")
    (line,) = run_pytest(op.root, status=USAGE_ERROR).strip().splitlines()
    assert stopped_by(line, "missing-package")
    assert line.endswith("-m pip install apache-tvm-ffi nvidia-cutlass-dsl`")


def test_a_rebuild_during_the_run_stops_it(op, run_pytest):
    edit = "pathlib.Path('torch-ext/my_op/new.py').touch()"
    rebuild = "from kernel_kiln import build, settings"
    rebuild += "; build.build_kernel(pathlib.Path(), settings.read_settings({}))"
    write_test(op, GET, edit, rebuild, GET)
    output = run_pytest(op.root, status=1, PYTHONPATH=OLD_LOADER)
    assert stops(output, "files-changed", op.variant("torch-cpu"))


def test_an_absolute_self_import_fails_and_is_not_retried(op, run_pytest):
    op.edit("torch-ext/my_op/__init__.py", "from .twice", "from my_op.twice")
    build(op)
    write_test(op, f"with pytest.raises(ImportError): {GET}", GET)
    output = run_pytest(op.root, status=1)
    assert stops(output, "load-failed", "ModuleNotFoundError: my_op", "relative import")


def test_the_alias_can_be_turned_off(op, run_pytest):
    op.write("other/my_op.py", "OTHER = True")
    write_test(op, "from my_op import OTHER", GET)
    assert "2 passed" in run_pytest(op.root, "--kiln-no-alias", PYTHONPATH=op.root / "other")


def test_kernelize_falls_back_only_when_asked(op, run_pytest):
    write_test(
        op,
        "import torch",
        "Layer = kernels.use_kernel_forward_from_hub('Op')(type('Layer', (torch.nn.ReLU,), {}))",
        "options = {'mode': kernels.Mode.INFERENCE, 'device': 'cpu'}",
        "kernels.kernelize(Layer(), use_fallback=True, **options)",
        "with pytest.raises(ValueError, match='kiln: .*use_fallback=True'):",
        "    kernels.kernelize(Layer(), **options)",
    )
    assert "2 passed" in run_pytest(op.root)


def test_a_cuda_torch_without_a_gpu_tests_the_cpu_variant(op, run_pytest):
    op.write("tests/conftest.py", CUDA_TORCH)
    write_test(op, f"assert {GET}.get_backend() == 'cpu'")
    assert "is build/torch-cpu" in run_pytest(op.root)
    assert "2 passed" in run_pytest(op.root, PYTHONPATH=OLD_LOADER)


NEEDY = """\
    import pytest
    def test_device(kernel, device): assert kernel.get_backend() == device
    def test_plain(): pass
    @pytest.mark.needs_cuda
    def test_cuda(): pass
    @pytest.mark.needs_bfloat16
    def test_bfloat16(): pass
    @pytest.mark.needs_capability("7.5", below="9.0")
    @pytest.mark.needs_toolkit("12.8")
    def test_met(): pass
    @pytest.mark.needs_capability("10.0")
    def test_newer_gpu(): pass
    @pytest.mark.needs_capability("7.0", below="7.5")
    def test_older_gpu(): pass
    @pytest.mark.needs_toolkit("12.10")
    def test_toolkit(): pass
"""


def test_needs_skip_with_their_reasons_and_strict_mode_wants_a_gpu_test(op, run_pytest):
    op.write("tests/test_it.py", NEEDY)
    output = run_pytest(op.root, "--strict-markers", "--kiln-strict", status=1)
    assert "3 passed, 5 skipped" in output
    assert "needs CUDA, and the cpu variant is under test" in output
    assert stopped_by(output, "no-gpu-test")

    op.write("tests/conftest.py", GPU)
    output = run_pytest(op.root, "--kiln-strict")
    for expected in (
        "is build/torch-cuda",
        "4 passed, 4 skipped",
        "needs bfloat16, which a GPU of capability 7.5 lacks",
        "needs capability 10.0 or later, and the GPU has 7.5",
        "needs capability from 7.0 to below 7.5, and the GPU has 7.5",
        "needs CUDA 12.10 or later, and the variant is for 12.8",
    ):
        assert expected in output
    assert "1 passed, 2 skipped" in run_pytest(op.root, "--kiln-strict", "-kplain or gpu", status=1)
    assert "3 passed, 5 skipped" in run_pytest(op.root, KILN_BACKEND="cpu")
    devices = '["cpu", pytest.param("cuda", marks=pytest.mark.skip)]'
    marked = f'@pytest.mark.parametrize("device", {devices})\ndef test_it(device): ...'
    op.write("tests/test_it.py", f"import pytest\n{marked}")
    assert "1 passed, 1 skipped" in run_pytest(op.root, "--kiln-strict", status=1)


def test_a_kernel_too_deep_to_be_set_up_stops_the_run(op, run_pytest, tmp_path):
    deep = shutil.copytree(op.root, tmp_path / "all/kernels/deep")
    (deep / "tests").mkdir(exist_ok=True)
    (deep / "tests/test_deep.py").write_text("def test_it(): ...")
    assert stopped_by(run_pytest(tmp_path / "all", status=USAGE_ERROR), "usage", f"pytest {deep}")


def test_a_version_typed_as_a_number_is_named(op, run_pytest):
    op.write("tests/test_it.py", NEEDY.replace('"12.10"', "12.10"))
    assert stopped_by(run_pytest(op.root, status=1), "usage", 'needs_toolkit("9.0")')


def test_a_suites_own_device_and_options_win(op, run_pytest):
    op.write(
        "tests/conftest.py",
        """\
        import pytest
        def pytest_addoption(parser): parser.addoption("--device")
        @pytest.fixture
        def device(request): return request.config.getoption("--device")
        """,
    )
    op.write("tests/test_it.py", "def test_it(kernel, device): assert device == 'meta'")
    assert "1 passed" in run_pytest(op.root, "tests", "--device", "meta")


def test_xdist_passes_on_the_header_strict_mode_and_a_stop(op, run_pytest):
    xdist = ("-p", "xdist.plugin", "-n1")
    op.write("tests/conftest.py", GPU)
    op.write("tests/test_it.py", NEEDY)
    assert "is build/torch-cuda" in run_pytest(op.root, *xdist, "--kiln-strict")
    write_test(op, "kernels.get_kernel('acme/my-op', version=2)")
    assert stops(run_pytest(op.root, *xdist, status=2), "wrong-kernel", "version 2")


@pytest.mark.parametrize(
    ("cause", "name"),
    [
        (signal.SIGSEGV, "tests/test_it.py::test_crash[a b]"),
        (signal.SIGABRT, ""),
    ],
    ids=["in a test", "in collection"],
)
def test_a_crash_points_to_the_debugger_and_kiln_verify(op, cause, name):
    op.write(
        "tests/test_it.py",
        f"""\
        import pytest, resource, signal
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        def test_that_has_a_much_longer_name_and_passes(): pass
        @pytest.mark.parametrize("_", ["a b"])
        def test_crash(_): signal.raise_signal({cause:d})
        {"" if name else "test_crash(0)"}
        """,
    )
    output = kiln("test", op.root, status=128 + cause)
    assert error_code(output) == "test-crashed"
    assert error_line(output).endswith(f"{cause.name} in {name}" if name else cause.name)
    *_, build_line, gdb_line, last_line = output.splitlines()
    assert "build_kernel --debug" in build_line
    gdb = shlex.split(gdb_line)
    assert (gdb[0], gdb[-1]) == ("gdb", name or "-s")
    assert "kiln verify" in last_line


def test_a_real_cuda_torch_runs_an_example_with_plain_pytest(noarch):
    noarch.build()
    output = noarch.run(CUDA_PYTHON, "-m", "pytest", "-k", "non_contiguous")
    assert f"is build/torch-cpu ({noarch.metadata('torch-cpu')['id']})" in output


def test_it_imports_nothing_that_only_other_commands_need():
    code = "import sys, kernel_kiln.testing.hooks; print(*sys.modules)"
    modules = run(sys.executable, "-c", code).split()
    others = ("kernel_kiln.audit", "kernel_kiln.check", "kernel_kiln.hub", "kernel_kiln.pins")
    assert not [name for name in modules if name.startswith((*others, "torch", "huggingface_hub"))]


def test_the_shells_and_new_projects_name_the_same_plugin():
    for name in ("builder/nix/scripts/enter_shell.py", "templates/pyproject/pyproject.toml"):
        assert f'{PLUGIN}"' in (REPO / name).read_text()
