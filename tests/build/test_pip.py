"""`pip install` and `pip wheel` of a kernel, with the real pip and no index."""

import email
import json
import shutil
import sys
import sysconfig
import zipfile
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement
from packaging.tags import parse_tag, sys_tags

from helpers import CUDA_PYTHON, REPO, Kernel, error_code, error_line, git, kiln, run
from kernel_kiln.project.reader import read_project
from kernel_kiln.settings import read_settings
from kernel_kiln.toolchain.torch import find_torch
from kernel_kiln.util.diagnostics import KilnError
from kernel_kiln.wheel.dist_info import core_metadata, tag
from kernel_kiln.wheel.wheel_file import build_wheel
from pages import blocks, section

OFFLINE = ("--no-index", "--no-cache-dir", "--disable-pip-version-check")
PLATFORM = sysconfig.get_platform().replace("-", "_")


def pip(kernel, command, *arguments, **options):
    words = (command, *OFFLINE, "--no-build-isolation", *arguments)
    return kernel.run(kernel.python, "-m", "pip", *words, **options)


def install(kernel, site, *arguments, **options):
    return pip(kernel, "install", "--no-deps", "--upgrade", "--target", site, *arguments, **options)


def imported(site, expression, **options):
    code = f"import my_op; print({expression})"
    return run(sys.executable, "-c", code, cwd=site, **options).splitlines()[-1]


def fields(text):
    return email.message_from_string(text if isinstance(text, str) else text.decode())


@pytest.fixture
def plain(tmp_path):
    """A noarch kernel that does not import Torch, which takes seconds."""
    kernel = Kernel(tmp_path / "my op")
    kernel.write(
        "build.toml",
        """\
        [general]
        name = "my-op"
        version = 3
        edition = 6
        license = "MIT\\nName: other"
        backends = ["rocm", "cuda", "cpu"]
        python-depends = ["einops", "tvm-ffi"]

        [general.cuda]
        python-depends = ["nvidia-cutlass-dsl"]

        [torch-noarch]
        """,
    )
    kernel.write("torch-ext/my_op/__init__.py", "from .sub.values import VALUE")
    kernel.write("torch-ext/my_op/sub/values.py", "VALUE = 1")
    kernel.write("torch-ext/my_op/tables/a, b.json", "[]")
    kernel.write("LICENSE", "the terms")
    kiln("create-pyproject", kernel.root)
    return kernel


def test_an_install_holds_the_present_files_and_leaves_no_litter(plain, tmp_path):
    site = tmp_path / "site"
    git(plain.root, "init")
    git(plain.root, "add", ".")
    git(plain.root, "commit", "-m", "start")
    install(plain, site, ".")
    assert imported(site, "my_op.VALUE") == "1"
    assert (site / "my_op/tables/a, b.json").read_text() == "[]"
    assert git(plain.root, "status", "--porcelain", "--ignored") == "?? build/\n"
    variants = sorted(path.name for path in (plain.root / "build").iterdir())
    assert variants == ["torch-cpu", "torch-cuda", "torch-rocm"]

    plain.edit("torch-ext/my_op/sub/values.py", "1", "2", keep_mtime=True)
    (plain.root / "torch-ext/my_op/tables/a, b.json").unlink()
    install(plain, site, ".")
    assert imported(site, "my_op.VALUE") == "2"
    assert not (site / "my_op/tables").exists()
    # pip would skip a wheel of the same version.
    assert len(list(site.glob("my_op-3+cpu.*.dist-info"))) == 2


@pytest.mark.parametrize(
    ("python", "backend", "more"),
    [(sys.executable, "cpu", []), (CUDA_PYTHON, "cuda", ["nvidia-cutlass-dsl"])],
    ids=["cpu", "cuda"],
)
def test_a_noarch_wheel_is_pure_and_for_the_installed_torch(plain, tmp_path, python, backend, more):
    pip(Kernel(plain.root, python), "wheel", "--no-deps", "-w", tmp_path, ".")
    (path,) = tmp_path.glob(f"my_op-3+{backend}.*-py3-none-any.whl")
    info = zipfile.Path(path, path.name.removesuffix("-py3-none-any.whl") + ".dist-info/")
    metadata = fields((info / "METADATA").read_text())
    assert (metadata.get_all("Name"), metadata["License"]) == (["my-op"], "MIT Name: other")
    assert metadata.get_all("Requires-Dist") == ["torch", "einops", "apache-tvm-ffi", *more]
    assert (info / "LICENSE").read_text() == "the terms"
    assert f'return "{backend}"' in zipfile.Path(path, "my_op/_ops.py").read_text()


def test_a_backend_that_torch_does_not_decide_must_be_named(plain):
    plain.edit("build.toml", ', "cpu"]', "]")
    refusal = plain.run(sys.executable, "setup.py", "bdist_wheel", status=1)
    assert error_code(refusal) == "usage"
    assert "KILN_BACKEND" in refusal and "rocm, cuda" in refusal
    plain.run(sys.executable, "setup.py", "bdist_wheel", KILN_BACKEND="rocm")
    assert len(list(plain.root.glob("dist/my_op-3+rocm.*.whl"))) == 1


def test_a_zipped_release_is_installed_as_files(plain):
    plain.edit("build.toml", "edition = 6", 'edition = 6\nbuild-layout = "zip"')
    wheel = build_wheel(plain.root, read_settings({"KILN_RELEASE": "1", "KILN_NO_AUDIT": "1"}))
    assert plain.metadata("torch-cpu")["build-layout"] == "zip"
    files = ("__init__.py", "_ops.py", "sub/values.py", "tables/a, b.json")
    assert sorted(wheel.contents) == [f"my_op/{name}" for name in files]


def test_an_editable_install_follows_builds_and_refuses_a_stale_one(plain, tmp_path):
    site = tmp_path / "site"
    install(plain, site, "--editable", ".")
    assert imported(site, "__import__('my_op.sub.values').sub.values.VALUE") == "1"
    plain.edit("torch-ext/my_op/sub/values.py", "1", "2")
    refusal = imported(site, "my_op", status=1)
    assert "[stale-build]" in refusal and "values.py" in refusal
    plain.build()
    assert imported(site, "my_op.VALUE") == "2"
    kiln("clean", plain.root)
    assert "[no-variant]" in imported(site, "my_op", status=1)


@pytest.mark.parametrize(
    ("command", "fix"),
    [
        ("sdist", "[project]"),
        ("bdist_egg", "pip wheel"),
        ("install --user", "pip install"),
        ("build_ext --inplace", "build_kernel"),
        ("clean --all", "kiln clean"),
    ],
)
def test_other_setuptools_commands_name_what_to_run(plain, command, fix):
    assert fix in error_line(plain.run(sys.executable, "setup.py", *command.split(), status=1))


@pytest.mark.parametrize("name", ["torch", "select", "lambda"])
def test_a_package_that_cannot_have_its_name_is_refused(plain, name):
    plain.edit("build.toml", "my-op", name)
    (plain.root / "torch-ext/my_op").rename(plain.root / "torch-ext" / name)
    with pytest.raises(KilnError, match=name) as raised:
        build_wheel(plain.root, read_settings({}))
    assert raised.value.diagnostic.code == "cannot-package"


def test_kernel_depends_are_refused(plain, tmp_path):
    depends = 'kernel-depends = [{ repo-id = "acme/base", version = 1 }]'
    plain.edit("build.toml", "edition = 6", f"edition = 6\n{depends}")
    output = install(plain, tmp_path / "site", ".", status=1)
    assert "[cannot-package]" in output and "acme/base" in output
    assert not (plain.root / "build").exists()


def test_an_isolated_build_names_the_option(plain, tmp_path):
    setuptools = distribution("setuptools")
    with zipfile.ZipFile(
        tmp_path / f"setuptools-{setuptools.version}-py3-none-any.whl", "w"
    ) as out:
        for file in setuptools.files:
            if file.suffix != ".pyc" and "tests" not in file.parts:
                out.write(file.locate(), file)
    words = ("wheel", *OFFLINE, "--find-links", tmp_path, "--no-deps", "-w", tmp_path, ".")
    output = plain.run(sys.executable, "-m", "pip", *words, status=1, PIP_NO_COMPILE=1)
    assert "--no-build-isolation" in output
    assert "Traceback" not in output


def test_build_kernel_loads_none_of_this(plain):
    output = plain.run(sys.executable, "-X", "importtime", "setup.py", "build_kernel")
    assert "kernel_kiln.build" in output
    assert "kernel_kiln.wheel" not in output


@pytest.mark.compile
def test_a_compiled_wheel_is_abi3_and_keeps_the_installed_torch(tiny, tmp_path):
    trace = tmp_path / "trace.json"
    pip(tiny, "wheel", "--no-deps", "-w", tmp_path, ".", DEBUG=1, KILN_TRACE=trace)
    assert tiny.metadata()["kiln"]["profile"] == "debug"
    assert json.loads(trace.read_text())["traceEvents"]
    (wheel,) = tmp_path.glob(f"tiny-*-cp39-abi3-{PLATFORM}.whl")
    resolved = pip(tiny, "install", "--dry-run", wheel)
    assert f"already satisfied: torch=={find_torch().version}.*" in resolved
    install(tiny, tmp_path / "site", wheel)
    assert run(sys.executable, "-c", "import tiny._ops", cwd=tmp_path / "site") == "one"


def test_a_stable_abi_wheel_admits_later_torches_within_bounds(tiny):
    tiny.edit("build.toml", "[torch]", '[torch]\nstable-abi = "2.10"\nmaxver = "2.14"')
    metadata = {"id": "_tiny_cpu_0", "version": 1, "backend": {"type": "cpu"}, "python-depends": []}
    requirement = fields(core_metadata(read_project(tiny.root), metadata))["Requires-Dist"]
    versions = ["2.9.1", "2.10.0a0+git1", "2.13.0+cpu", "2.14.1", "2.15.0.dev1"]
    assert list(Requirement(requirement).specifier.filter(versions)) == versions[1:-1]


def test_a_library_that_is_not_abi3_gets_the_tag_that_fits(tiny):
    (for_this_python,) = parse_tag(tag(read_project(tiny.root), {"id": "_x"}, ["_x.so"]))
    assert for_this_python in sys_tags()
    assert for_this_python.abi == for_this_python.interpreter
    tiny.edit("build.toml", "[torch]", "[tvm-ffi]")
    assert tag(read_project(tiny.root), {"id": "_x"}, ["_x.so"]) == f"py3-none-{PLATFORM}"


def test_the_project_table_describes_the_wheel(plain):
    table = '[project]\nname = "Other"\nversion = "2.1"\ndependencies = ["rich"]\n'
    plain.write("pyproject.toml", f'{table}scripts = {{ go = "my_op:main" }}')
    wheel = build_wheel(plain.root, read_settings({}))
    assert wheel.stem.startswith("other-2.1+cpu.id")
    assert fields(wheel.dist_info["METADATA"]).get_all("Requires-Dist")[:2] == ["rich", "torch"]
    assert b"go = my_op:main" in wheel.dist_info["entry_points.txt"]


def test_uv_runs_the_present_code_from_a_lock_made_elsewhere(plain, tmp_path):
    """This environment stands in for the packages that uv would download."""
    ((_, tables),) = blocks(section("guide/wheels.md", "Develop with uv"))
    tables = tables.replace('"kernel-kiln[test]"', "")
    plain.write("pyproject.toml", f'[project]\nname = "my-op"\nversion = "1"\n{tables}')
    path = f"{REPO / 'builder'}:{sysconfig.get_path('purelib')}"
    variables = {"PYTHONPATH": path, "UV_CACHE_DIR": tmp_path / "cache", "UV_OFFLINE": 1}
    variables |= {"UV_PYTHON": sys.executable, "VIRTUAL_ENV": None}
    plain.run("uv", "lock", **variables)
    clone = Kernel(shutil.copytree(plain.root, tmp_path / "clone"), **variables)
    command = ("uv", "run", "--locked", "python", "-c", "import my_op; print(my_op.VALUE)")
    assert clone.run(*command).splitlines()[-1] == "1"
    clone.edit("torch-ext/my_op/sub/values.py", "1", "2", keep_mtime=True)
    assert clone.run(*command).splitlines()[-1] == "2"
