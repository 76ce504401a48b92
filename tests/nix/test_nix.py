"""The flake and the commands that wrap it, on real Nix."""

import json
import os
import re
import shutil

import pytest

from helpers import Kernel, compiled, error_code, error_line, git, kiln, run, wheel
from kernel_kiln.cli.main import main
from kernel_kiln.pins.lockfile import OWN_PINS, lock_text, read_lock
from nix_store import (
    CPU_ROW,
    CUDA_ROW,
    KILN,
    OLD_NIX,
    empty_store,
    gpu_downloads,
    new_project,
    nix_error_code,
    with_flake,
)

pytestmark = pytest.mark.nix


@pytest.mark.extended
def test_the_root_builds_every_example(store, checkout):
    store.run("nix", "build", cwd=checkout)
    found = {
        str(path.parent.relative_to(checkout / "result")): json.loads(path.read_text())
        for path in (checkout / "result").glob("*/*/metadata.json")
    }
    assert set(found) == {
        f"swiglu/{CPU_ROW}",
        f"swiglu/{CUDA_ROW}",
        "rms-norm/torch-stable-abi210-cpu-x86_64-linux",
        "rms-norm/torch-stable-abi210-cu130-x86_64-linux",
        "soft-cap/torch-cpu",
        "soft-cap/torch-cuda",
        "softmax/tvm-ffi01-cpu-x86_64-linux",
        "softmax/tvm-ffi01-cu130-x86_64-linux",
    }
    assert all(metadata["kiln"]["release"] for metadata in found.values())
    (library,) = (checkout / "result/swiglu" / CUDA_ROW).glob("*.so")
    assert "PATH" not in run("readelf", "-d", library)
    listing = store.run("nix", "develop", "-c", "cuobjdump", "-lelf", library, cwd=checkout)
    archs = found[f"swiglu/{CUDA_ROW}"]["backend"]["archs"]
    assert len(archs) == listing.count(".cubin") == 10
    for arch in archs:
        assert f".sm_{arch.removesuffix('+PTX').replace('.', '')}." in listing


@pytest.mark.extended
def test_the_roots_test_shell_passes_the_examples_tests(store, checkout):
    summary = store.run("nix", "develop", ".#test", "-c", "pytest", cwd=checkout).splitlines()[-1]
    assert "passed" in summary
    assert "skipped" not in summary


@pytest.mark.extended
def test_the_roots_development_shell_builds_and_tests_an_example(store, checkout):
    steps = """
        for tool in python g++ nvcc ninja; do echo "tool $(readlink -f $(command -v $tool))"; done
        python setup.py build_kernel
        pytest tests
    """
    example = checkout / "kernels-example/swiglu"
    output = store.run("nix", "develop", checkout, "-c", "sh", "-ec", steps, cwd=example)
    assert output.count(f"tool {store.folder}/") == 4
    assert compiled(output).count("csrc/swiglu_cuda.cu") == 1
    assert "passed" in output.splitlines()[-1]


def test_nix_run_is_the_command(store, checkout, tmp_path):
    store.run("nix", "run", checkout, "--", "init", "--name=acme/my-op", cwd=tmp_path)
    assert store.evaluate(".#variants", tmp_path / "my-op") == [CPU_ROW, CUDA_ROW]
    script = store.run("nix", "run", f"{checkout}#kernel-builder", "--", "completions", "bash")
    assert script.split()[-1] == "kernel-builder"


def test_a_shell_serves_a_dependency_that_lies_beside_the_kernel(store, checkout, noarch):
    base = Kernel.copy(noarch.root, noarch.root.with_name("base"))
    base.edit("build.toml", "kiln-examples/soft-cap", "acme/base")
    base.build()
    needs = 'kernel-depends = [{ repo-id = "acme/base", version = 1 }]'
    noarch.edit("build.toml", "[general]", f'[general]\nbuild-layout = "zip"\n{needs}')
    with (noarch.root / "torch-ext/soft_cap/__init__.py").open("a") as module:
        module.write("import kernels\nbase = kernels.get_kernel_dep('acme/base')\n")
    with_flake(noarch, checkout)
    load = "import kernels; k = kernels.get_kernel('kiln-examples/soft-cap', version=1); "
    load += "print(k.__file__, k.base.__file__)"
    shell = ("nix", "develop", f".#testShells.{CPU_ROW}", "-c", "python", "-c", load)
    own, theirs = store.run(*shell, cwd=noarch.root).splitlines()[-1].split()
    assert own.startswith(str(store.folder))
    assert own.endswith(".zip/__init__.py")
    assert theirs == f"{base.root}/build/torch-cpu/__init__.py"


def test_the_flake_passes_nixs_own_check(store, checkout):
    output = store.run("nix", "flake", "check", "--no-build", "--all-systems", cwd=checkout)
    assert "warning" not in output
    shown = store.run("nix", "flake", "show", "--json", "--all-systems", "--quiet", cwd=checkout)
    outputs = json.loads(shown.splitlines()[-1])
    assert outputs["templates"]["default"]["description"]
    for kind in ("apps", "checks", "devShells", "packages"):
        assert all(each["description"] for each in outputs[kind]["x86_64-linux"].values())


@pytest.mark.extended
def test_a_new_project_through_kilns_commands(store, checkout, tmp_path):
    kernel = new_project(tmp_path, checkout, "cpu", "cuda")
    kernel.variables = store.variables
    assert kernel.run(*KILN, "list-variants").splitlines()[-2:] == [CPU_ROW, CUDA_ROW]
    assert CPU_ROW in error_line(kernel.run(*KILN, "build", "--variant=torch1", status=1))

    kernel.run(*KILN, "build-and-copy", "--variant", CPU_ROW)
    assert kernel.variant().name == CPU_ROW
    assert kernel.loaded("kernel.relu(torch.tensor([-1.0, 2.0])).tolist()") == "[0.0, 2.0]"
    shutil.rmtree(kernel.root / "build")
    assert "5 passed" in kernel.run(*KILN, "testshell", "--variant", CPU_ROW, "-c", "pytest")

    show = ["devshell", "--variant", CPU_ROW, "-c", "sh", "-c", 'echo "$LOCAL_KERNELS"; exit 3']
    output = kernel.run(*KILN, *show, LOCAL_KERNELS="other/kernel=/elsewhere", status=3)
    assert output.splitlines()[-1] == f"other/kernel=/elsewhere:acme/my-op={kernel.root}/build"


def test_pip_adds_packages_and_leaves_the_pinned_torch_alone(store, checkout, tmp_path):
    (tmp_path / "a space").mkdir()
    kernel = new_project(tmp_path / "a space", checkout, "cpu")
    wheel(tmp_path, "modest", "1", "Requires-Dist: torch>=2\n")
    wheel(tmp_path, "greedy", "1", "Requires-Dist: torch>=3\n")
    wheel(tmp_path, "torch", "3")
    # Nix takes no space in a flake's path, but a kernel needs no flake of its own.
    (kernel.root / "flake.nix").unlink()
    shell = (*KILN, "devshell", "-c")
    install = (*shell, "pip", "install", "--no-index", "--find-links", tmp_path, "--upgrade")
    store.run(*install, "modest", "torch", cwd=kernel.root)
    assert "torch==2.13.0+cpu" in store.run(*install, "greedy", cwd=kernel.root, status=1)
    report = "import modest, torch; print(torch.__version__, torch.__file__)"
    output = store.run(*shell, "python", "-c", report, cwd=kernel.root)
    assert output.splitlines()[-1].startswith(f"2.13.0+cpu {store.folder}")


def test_the_last_step_compiles_only_what_no_other_derivation_could(store, checkout, tiny):
    def build():
        output = store.run("nix", "build", "-L", cwd=tiny.root)
        assert (tiny.root / "result" / CUDA_ROW).is_dir()
        last_step = "\n".join(line for line in output.splitlines() if "-unaudited>" in line)
        assert "built build/" in last_step
        return compiled(output), compiled(last_step)

    tiny.edit("build.toml", "cuda-flags", 'cuda-capabilities = ["9.0"]\ncuda-flags')
    # Records note these, which no source reads: a system header's name, and a source's.
    tiny.write("other/stdio.h", "")
    tiny.write("include/answer.cpp", "")
    with_flake(tiny, checkout, "doGetKernelCheck = false;")
    assert build() == (["src/answer.cpp", "src/answer.cu", *["torch-ext/report.cpp"] * 2], [])
    tiny.edit("torch-ext/tiny/__init__.py", "\n", "\nEDITED = True\n")
    assert build() == ([], [])
    assert "EDITED" in (tiny.root / "result" / CPU_ROW / "__init__.py").read_text()
    # Nix does not know the other spelling of `#`, so it leaves the header out.
    tiny.write("other/stdio.h", '"from a header that Nix missed"')
    tiny.write("src/answer.cpp", 'const char* answer() { return\n%:include "../other/stdio.h"\n; }')
    assert build() == (["src/answer.cpp"], ["src/answer.cpp"])
    (library,) = (tiny.root / "result" / CPU_ROW).glob("*.so")
    assert b"from a header that Nix missed" in library.read_bytes()


def test_a_kernel_that_no_toolchain_fits_is_told_so(bare_store, tiny):
    tiny.edit("build.toml", "[torch]", '[torch]\nminver = "9.0"')
    assert "kiln: [no-toolchain]" in bare_store.run(*KILN, "build", tiny.root, status=1)


def test_a_tvm_ffi_variant_has_a_shell(store, checkout, tmp_path):
    kernel = Kernel.copy(checkout / "kernels-example/softmax", tmp_path / "softmax")
    show = ("-c", "python", "-c", "import tvm_ffi; print(tvm_ffi.__file__)")
    output = store.run(
        *KILN, "devshell", kernel.root, "--variant=tvm-ffi01-cpu-x86_64-linux", *show
    )
    assert output.splitlines()[-1].startswith(str(store.folder))


@pytest.mark.extended
def test_a_cpu_toolchain_takes_a_cuda_torch_without_nvidias_wheels(store, checkout, tmp_path):
    kernel = new_project(tmp_path, checkout, "cpu")
    lock, layers = read_lock(kernel.root / "kiln.lock"), read_lock(OWN_PINS)["layers"]
    row = {"torchVersion": "2.11", "torch": "torch211-cu130", "compiler": "gcc12"}
    lock["rows"] = [{**row, "system": "x86_64-linux"}]
    lock["layers"] = {name: layers[name] for name in ("torch211-cu130", "gcc12")}
    kernel.write("kiln.lock", lock_text(lock))
    shell = ".#testShells.torch211-cxx11-cpu-x86_64-linux"
    assert gpu_downloads(store, shell, kernel.root) == ["torch-2.11.0"]
    code = """if True:
        import kernels, torch
        assert not torch.cuda.is_available() and torch.backends.cudnn.version() > 90000
        with torch.profiler.profile():
            result = kernels.get_kernel("acme/my-op", version=1).relu(torch.tensor([-1.0, 2.0]))
        print(result.tolist())
    """
    steps = ("sh", "-ec", 'pip show torch | grep Requires; python -c "$0" 2>/dev/null', code)
    *_, requires, result = store.run(
        "nix", "develop", shell, "-c", *steps, cwd=kernel.root
    ).splitlines()
    assert "sympy" in requires
    assert not re.search("nvidia|cuda|triton", requires)
    assert result == "[0.0, 2.0]"


def test_a_noarch_backend_without_a_toolchain_has_a_shell(store, noarch):
    noarch.edit("build.toml", '"cuda"]', '"rocm"]')
    show = ("-c", "sh", "-c", 'ls "${LOCAL_KERNELS#*=}"')
    output = store.run(*KILN, "testshell", noarch.root, "--variant=torch-rocm", *show)
    assert output.split()[-2:] == ["torch-cpu", "torch-rocm"]


def test_an_argument_that_kiln_lacks_is_named(bare_store, checkout, tiny):
    with_flake(tiny, checkout, 'rev = "1";')
    output = bare_store.run("nix", "build", cwd=tiny.root, status=1)
    assert nix_error_code(output) == "flake-setting"
    assert " rev" in output.splitlines()[-1]


@pytest.mark.extended
def test_kiln_fetches_unasked_and_only_what_is_needed(bare_store, checkout, noarch):
    with_flake(noarch, checkout, "doGetKernelCheck = false;")
    bare_store.run(*KILN, "build", noarch.root)
    assert sorted(path.name for path in (noarch.root / "result").iterdir()) == [
        "torch-cpu",
        "torch-cuda",
    ]
    names = bare_store.names()
    assert "kiln-base" in names
    assert not [name for name in names if name.startswith(("torch", "gcc", "cuda", "cmake"))]


def test_the_root_asks_for_the_fetch_step(bare_store, checkout):
    output = bare_store.run("nix", "build", cwd=checkout, status=None)
    said = {line.partition("kiln: ")[2] for line in output.splitlines() if "kiln: " in line}
    (message,) = said
    assert re.fullmatch(r"error: \[not-fetched\] .* nix run \.#fetch", message)


@pytest.mark.extended
def test_the_oldest_nix_asks_for_that_step_only_in_its_sandbox(tmp_path_factory, checkout, mirror):
    kernel = new_project(tmp_path_factory.mktemp("project"), checkout, "cpu", **mirror.variables)
    folder = tmp_path_factory.mktemp("nix")
    with empty_store(folder, checkout, sandbox=True, tools=OLD_NIX) as store:
        kernel.variables = store.variables | mirror.variables
        assert "2.8" in kernel.run("nix", "--version")
        assert "[not-fetched]" in kernel.run("nix", "build", status=None)
        # Without the sandbox, the host's Python downloads.
        kernel.run("nix", "run", "--no-sandbox", ".#kiln", "--", "--version")
        fetched = kernel.run("nix", "run", ".#fetch")
        assert re.search(r"downloading \d+ files, \d+ MB\n", fetched)
        assert re.search(r"\[(\d+)/\1\] fetched \S+ \((\d+ MB) of \2\)", fetched)
        assert "5 passed" in kernel.run("nix", "develop", ".#test", "-c", "pytest")
        kernel.run("nix", "build")
        assert (kernel.root / "result" / CPU_ROW / "metadata.json").is_file()


def test_a_given_python_fetches_inside_the_sandbox(store, checkout, noarch, tmp_path, serve):
    # Kiln's own pinned Python stands in for the one of nixpkgs.
    stand_in = '(import "${kiln}/builder/nix/toolbox.nix" { }).cli'
    with_flake(noarch, checkout, f'fetchPython = "${{{stand_in}}}/bin/python";')
    layers = store.evaluate(".#devShells.x86_64-linux.default.manifest", noarch.root)
    (layer, source), *_ = [
        (layer["path"], source)
        for layer in layers
        for source in layer["sources"]
        if source["pin"]["name"] == "ninja"
    ]
    shutil.copy(source["path"], tmp_path / source["pin"]["file"])
    for link in (*checkout.glob("result"), *(store.folder / "state/gcroots/auto").glob("*")):
        link.unlink()
    users = store.run("nix-store", "--query", "--referrers-closure", layer, source["path"]).split()
    store.run("nix-store", "--delete", *users)
    assert not os.path.lexists(source["path"])
    pip = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": serve(tmp_path)}
    store.run("nix", "develop", "-c", "ninja", "--version", cwd=noarch.root, **pip)
    assert os.path.lexists(source["path"])


@pytest.mark.parametrize("command", ["build", "develop", "run"])
def test_other_systems_get_a_refusal(bare_store, checkout, command):
    options = ["--system", "aarch64-linux"]
    output = bare_store.run("nix", command, *options, cwd=checkout, status=None)
    assert re.search(r"\[unsupported-platform\] .*x86_64-linux.*aarch64-linux", output)


def test_kilns_commands_refuse_other_processors_and_name_a_missing_nix(tiny, monkeypatch, capsys):
    output = kiln("build", tiny.root, PATH="/nowhere", status=1)
    assert error_code(output) == "tool-missing"
    assert "nix-setup-systemd" in error_line(output)
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "", "", "", "aarch64")))
    with pytest.raises(SystemExit, match="1"):
        main(["build", str(tiny.root)])
    assert re.search(r"\[unsupported-platform\] .*x86_64-linux.*aarch64", capsys.readouterr().err)


def test_a_file_that_git_does_not_track_is_named(bare_store, checkout, tiny):
    with_flake(tiny, checkout)
    git(tiny.root, "rm", "--cached", "build.toml")
    output = bare_store.run("nix", "build", cwd=tiny.root, status=1)
    assert nix_error_code(output) == "config"
    assert "`git add`" in output.splitlines()[-1]
