"""What `nix build` makes: portable, audited, reproducible, and ready to upload."""

import json
import shutil

import pytest

from header_libraries import depend_on, header_repository
from helpers import LITTER, REPO, Kernel, compiled, git, kiln, run, wheel
from hub_stand_in import Hub
from nix_store import CPU_ROW, CUDA_ROW, KILN, commit_all, new_project, with_flake
from remote_builder import remote_builder

pytestmark = pytest.mark.nix

ONLY_CPU = "torchVersions = builtins.filter (entry: entry ? cpu);"


@pytest.fixture(scope="module")
def portable(store, checkout, tmp_path_factory):
    root = tmp_path_factory.mktemp("portable") / "kernel"
    kernel = Kernel(shutil.copytree(REPO / "tests/support/kernels/portable", root, ignore=LITTER))
    kernel.variables = store.variables
    kernel.write(".gitignore", "result\n")
    with_flake(kernel, checkout).run("nix", "flake", "lock")
    commit_all(root)
    kernel.run("nix", "build")
    return kernel


def contents(folder):
    files = (path for path in folder.resolve().rglob("*") if path.is_file())
    return {str(path.relative_to(folder.resolve())): path.read_bytes() for path in files}


def forget(store, name):
    """Remove all that was built of a kernel, and keep the toolchains."""
    for link in (store.folder / "state/gcroots/auto").glob("*"):
        link.unlink()
    built = [
        path for path in (store.folder / "store").glob(f"*-{name}-torch*") if path.suffix != ".drv"
    ]
    assert built
    users = store.run("nix-store", "--query", "--referrers-closure", *built).split()
    bundles = (store.folder / "store").glob("*-kernel-variants")
    users += store.run("nix-store", "--query", "--referrers-closure", *bundles).split()
    store.run("nix-store", "--delete", *set(users))


@pytest.mark.parametrize("toolchain", [CPU_ROW, CUDA_ROW])
def test_new_parts_of_the_cxx_runtime_run_beside_torch_on_old_libraries(
    portable, toolchain, tmp_path
):
    code = f"""if True:
        import kernels, os, pytest
        kernel = kernels.get_kernel("portable", version=1)
        with pytest.raises(RuntimeError, match="thrown"):
            kernel.ops.fail()
        print(os.confstr("CS_GNU_LIBC_VERSION"), kernel.ops.use_the_runtime({str(tmp_path)!r}))
    """
    output = portable.run("nix", "develop", f".#testShells.{toolchain}", "-c", "python", "-c", code)
    assert output.splitlines()[-2:] == [
        "printed 2.5",
        "glibc 2.28 a#b 0.30000000000000004 1.50 5 1 crossed 3",
    ]


def test_a_release_passes_the_audits_outside_nix_too(portable):
    output = kiln("check-abi", portable.root)
    assert output.count("passed ") == 2
    assert f"{CUDA_ROW}: not loaded" in output
    assert f"{CPU_ROW}: not loaded" not in output


def test_a_commit_changes_only_the_provenance(portable):
    def metadata():
        found = json.loads((portable.root / "result" / CPU_ROW / "metadata.json").read_text())
        return found.pop("provenance")["kernel"], found

    def head():
        return git(portable.root, "rev-parse", "HEAD").strip()

    source, before = metadata()
    assert source == {"commit": head(), "dirty": False}
    portable.write(".gitignore", "result\n# Edited.\n")
    portable.run(*KILN, "build")
    assert metadata() == ({"commit": head(), "dirty": True}, before)
    portable.run("nix", "build")
    assert metadata()[0]["dirty"]
    commit_all(portable.root)
    assert "portable-torch" not in portable.run("nix", "build")
    assert metadata() == ({"commit": head(), "dirty": False}, before)

    git(portable.root, "rm", "flake.lock")
    commit_all(portable.root)
    portable.run(*KILN, "build")
    assert metadata() == ({"commit": head(), "dirty": False}, before)
    assert not git(portable.root, "status", "--porcelain")
    git(portable.root, "reset", "--hard", "HEAD~")
    portable.run("nix", "build")


def test_another_checkout_in_another_folder_with_other_pids_gives_the_same_bytes(
    portable, store, tmp_path
):
    portable.run("nix", "build")
    first = contents(portable.root / "result")
    git(tmp_path, "clone", portable.root, "elsewhere")
    forget(store, "portable")
    # In the sandbox, every build has the same folder and the same process ids.
    output = store.run("nix", "build", "-L", "--no-sandbox", cwd=tmp_path / "elsewhere")
    assert compiled(output).count("csrc/nameless.cu") == 1
    assert contents(tmp_path / "elsewhere/result") == first


def test_a_planted_error_fails_the_build(store, checkout, tiny):
    tiny.edit("torch-ext/tiny/__init__.py", "\n", "\nimport einops\n")
    with_flake(tiny, checkout, ONLY_CPU)
    assert "No module named 'einops'" in store.run("nix", "build", cwd=tiny.root, status=None)
    tiny.edit("build.toml", "[torch]", 'python-depends = ["einops"]\n[torch]')
    store.run(*KILN, "build", tiny.root)
    tiny.edit("torch-ext/tiny/__init__.py", "import einops", "import tiny")
    with_flake(tiny, checkout, f"{ONLY_CPU} doGetKernelCheck = false;")
    assert "[imports] __init__.py:2" in store.run("nix", "build", cwd=tiny.root, status=None)


def test_a_release_has_what_cmakelists_adds(store, checkout, tiny):
    tiny.write("include/value.h", "const char* helper();\n#define VALUE helper()")
    tiny.write("lib/helper.cpp", 'const char* helper() { return "from a subdirectory"; }')
    tiny.write("lib/CMakeLists.txt", "add_library(helper helper.cpp)")
    with (tiny.root / "CMakeLists.txt").open("a") as lists:
        lists.write("add_subdirectory(lib)\ntarget_link_libraries(${KILN_OBJECTS} PRIVATE helper)")
    store.run("nix", "build", cwd=with_flake(tiny, checkout, ONLY_CPU).root)
    (library,) = (tiny.root / "result" / CPU_ROW).glob("*.so")
    assert b"from a subdirectory" in library.read_bytes()


def test_a_header_library_is_fetched_by_its_pin(store, checkout, tiny, tmp_path):
    depend_on(tiny, header_repository(tmp_path / "remote"))
    with_flake(tiny, checkout, ONLY_CPU)
    assert "[not-pinned]" in store.run(*KILN, "build", tiny.root, status=None)
    kiln("lock", tiny.root)
    git(tiny.root, "rm", "--cached", "kiln.lock")
    assert "git add kiln.lock" in store.run(*KILN, "build", tiny.root, status=1)
    commit_all(tiny.root)
    assert compiled(store.run(*KILN, "build", "-L", tiny.root)).count("src/answer.cpp") == 1
    (library,) = (tiny.root / "result" / CPU_ROW).glob("*.so")
    assert b"pinned word" in library.read_bytes()
    pinned = json.loads((tiny.root / "kiln.lock").read_text())["headers"]["words"]["narSha256"]
    tiny.edit("kiln.lock", pinned, "0" * 64)
    output = store.run(*KILN, "build", tiny.root, status=1)
    assert "[hash-mismatch]" in output
    assert "0" * 64 in output


@pytest.mark.extended
def test_a_new_project_from_its_ci_tests_to_the_hub(store, checkout, tmp_path, serve):
    kernel = new_project(tmp_path, checkout, "cpu")
    kernel.variables = store.variables
    (tmp_path / "index").mkdir()
    wheel(tmp_path / "index", "checker", "1")
    pip = {"PIP_FIND_LINKS": serve(tmp_path / "index"), "PIP_INDEX_URL": serve(tmp_path / "index")}
    kernel.run(*KILN, "lock", "--python", "checker", **pip)
    kernel.write("tests/test_inputs.py", "import checker, numpy\ndef test_unmarked(): assert False")
    kernel.write("benchmarks/benchmark.py", "")
    with_flake(kernel, checkout, "pythonCheckInputs = ps: with ps; [ checker numpy ];")
    assert "5 passed, 1 deselected" in kernel.run("nix", "run", ".#ci-test")
    kernel.run("nix", "run", f".#ciTests.{CPU_ROW}", "--", "-k", "no_such_test")
    kernel.run("nix", "run", ".#ci-test", "--", "-m", "not kernels_ci", status=1)

    kernel.run("nix", "run", ".#build-and-copy")
    assert kernel.variant().name == CPU_ROW
    with Hub() as hub:
        on_hub = hub.variables(tmp_path / "hf")
        kernel.run("nix", "run", ".#build-and-upload", **on_hub)
        assert "benchmarks/benchmark.py" in hub.files("acme/my-op", "v1")
        assert b"acme/my-op" in hub.files("acme/my-op", "main")["README.md"]
        assert "no changes" in kernel.run(*KILN, "build-and-upload", **on_hub)
        code = (
            "import kernels, torch\n"
            "kernel = kernels.get_kernel('acme/my-op', version=1, trust_remote_code=True)\n"
            "print(kernel.relu(torch.tensor([-1.0, 2.0])).tolist())"
        )
        assert run(kernel.python, "-c", code, **on_hub).splitlines()[-1] == "[0.0, 2.0]"


@pytest.mark.extended
def test_a_shell_offers_the_driver_and_triton_and_inductor_compile_in_it(portable, tmp_path):
    (tmp_path / "driver.c").write_text("int cuInit(int flags) { return 0; }\nint marker = 42;")
    host = tmp_path / "host"
    host.mkdir()
    for name in ("libcuda.so.1", "libunrelated.so.1"):
        run(
            "gcc",
            "-shared",
            "-fPIC",
            f"-Wl,-soname,{name}",
            tmp_path / "driver.c",
            "-o",
            host / name,
        )
    caches = {"TRITON_CACHE_DIR": tmp_path / "t", "TORCHINDUCTOR_CACHE_DIR": tmp_path / "i"}
    command = ("nix", "develop", "-c", "python", REPO / "tests/support/kernels/in_a_shell.py")
    assert portable.run(*command, LD_LIBRARY_PATH=host, **caches).splitlines()[-1] == "all work"


@pytest.mark.extended
def test_a_remote_builder_builds_and_a_second_store_takes_it_from_a_cache(
    store, bare_store, checkout, tiny, tmp_path
):
    tiny.write("include/value.h", '#define VALUE "from afar"')
    with_flake(tiny, checkout, ONLY_CPU)
    store.run("nix", "flake", "lock", cwd=tiny.root)
    commit_all(tiny.root)
    with remote_builder(tmp_path / "builder", store) as remote:
        output = store.run("nix", "build", "-L", cwd=tiny.root, **remote)
        assert "src/answer.cpp" in compiled(output)
        assert list((tmp_path / "builder/store").glob(f"*-tiny-{CPU_ROW}/*.so"))
    built = contents(tiny.root / "result")

    key, cache = tmp_path / "key", tmp_path / "cache"
    key.write_text(store.run("nix", "key", "generate-secret", "--key-name", "test-1"))
    public = store.run("sh", "-c", f"nix key convert-secret-to-public < {key}")
    store.run("nix", "copy", "--to", f"file://{cache}?secret-key={key}", "./result", cwd=tiny.root)
    # Empty, with the same store paths, and not allowed to build.
    second = bare_store.folder
    settings = f"store = local?real={second}/store&state={second}/state\nmax-jobs = 0\n"
    settings += f"substituters = file://{cache}\ntrusted-public-keys = {public}\n"
    variables = {"XDG_CACHE_HOME": second, "NIX_CONFIG": store.variables["NIX_CONFIG"] + settings}
    store.run(*KILN, "build", tiny.root, **variables)
    (bundle,) = (second / "store").glob("*-kernel-variants")
    assert contents(bundle) == built
    assert not [name for name in bare_store.names() if name.endswith((".whl", ".conda"))]
