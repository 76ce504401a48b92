"""`kiln init` and `kiln create-pyproject`."""

import shutil
import sys

import pytest
from kernels._rust import Build
from rattler.package_streaming import extract

from helpers import (
    CUDA_PYTHON,
    CUDA_WHEELS,
    Kernel,
    error_code,
    error_line,
    git,
    kiln,
    run,
    warning_codes,
)
from kernel_kiln.cli.main import main
from kernel_kiln.pins.conda import solve_packages
from kernel_kiln.pins.download import download
from kernel_kiln.project.patterns import BUILD_OUTPUTS
from kernel_kiln.project.reader import read_project
from kernel_kiln.util import resources


def refusal(code, *arguments, **options):
    output = kiln(*arguments, status=1, **options)
    assert error_code(output) == code
    return error_line(output)


@pytest.mark.parametrize("backends", [["cpu"], ["cuda"], ["cpu", "cuda"]])
def test_init_writes_what_build_toml_lists(tmp_path, backends):
    license_name = 'A "quoted" @NAME@ licence'
    kiln(
        "init",
        "--name=Acme/My_Op",
        "--license",
        license_name,
        "--backends",
        *backends,
        cwd=tmp_path,
    )
    project = read_project(tmp_path / "my-op")
    Build.open(project.root)
    assert (project.repo_id, project.license) == ("Acme/My_Op", license_name)
    assert list(project.backends) == [section.backend for section in project.sections] == backends
    tracked = git(project.root, "ls-files").split()
    for section in (project.binding, *project.sections):
        assert set(section.src) <= set(tracked)
    run(sys.executable, "-m", "ruff", "check", "--isolated", "--line-length=100", project.root)


def test_the_gitignore_of_a_new_project_lists_what_builds_leave():
    lines = (resources.TEMPLATES / "init/common/gitignore.in").read_text().split()
    patterns = {line.strip("/") for line in lines if line.startswith("/")}
    assert patterns - {".direnv"} == set(BUILD_OUTPUTS)


def test_a_new_projects_workflow_passes_actionlint(tmp_path):
    (pin,) = [pin for pin in solve_packages(["actionlint=1.7"]) if pin["name"] == "actionlint"]
    extract(download(pin, tmp_path), tmp_path / "package")
    actionlint = tmp_path / "package/bin/actionlint"
    kiln("init", "--name=acme/my-op", cwd=tmp_path)
    kernel = Kernel(tmp_path / "my-op")
    assert kernel.run(actionlint) == ""
    kernel.edit(".github/workflows/build.yml", "list.outputs.variants) }}", "list.outputs.no) }}")
    assert '"no" is not defined' in kernel.run(actionlint, status=1)


@pytest.mark.compile
def test_a_new_project_passes_its_tests_and_two_builds_share_a_process(tmp_path):
    kiln("init", "--name", "acme/my-op", cwd=tmp_path)
    kernel = Kernel(tmp_path / "my-op")
    kernel.build()
    assert "5 passed" in kernel.run("pytest")

    shutil.copytree(kernel.root / "build", tmp_path / "first")
    kernel.edit("csrc/relu_cpu.cpp", "? 0.0f", "? 7.0f")
    kernel.build()
    first = f"kernels.get_local_kernel(__import__('pathlib').Path('{tmp_path}/first'))"
    both = f"[k.relu(-torch.ones(1)).item() for k in ({first}, kernel)]"
    assert kernel.loaded(both) == "[0.0, 7.0]"


@pytest.mark.compile
@pytest.mark.extended
def test_a_new_cuda_project_loads_without_a_gpu(tmp_path):
    kiln("init", "--name", "acme/my-op", "--backends", "cuda", cwd=tmp_path)
    kernel = Kernel(tmp_path / "my-op", CUDA_PYTHON)
    kernel.build(CUDA_HOME=CUDA_WHEELS)
    assert "1 passed, 4 skipped" in kernel.run(CUDA_PYTHON, "-m", "pytest")


@pytest.mark.parametrize("name", ["relu", "a/b", "a/b/cd", "../up", 'a"/bc', "a/9x", "a/end-"])
def test_init_refuses_a_bad_name(tmp_path, name):
    assert repr(name) in refusal("usage", "init", "--name", name, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_without_a_name_the_folder_gives_one(tmp_path):
    kiln("init", "My_Op", cwd=tmp_path)
    project = read_project(tmp_path / "My_Op")
    Build.open(project.root)
    assert (project.name, project.repo_id, project.backends) == ("my-op", None, ("cpu", "cuda"))
    (tmp_path / "here").mkdir()
    kiln("init", cwd=tmp_path / "here")
    assert read_project(tmp_path / "here").name == "here"
    assert "--name" in refusal("usage", "init", "9", cwd=tmp_path)


def test_init_leaves_out_the_backends_that_kiln_does_not_compile(tmp_path):
    options = ("--name=a/bc", "--backends", "metal", "xpu")
    assert "metal or xpu" in refusal("unsupported-backend", "init", *options, cwd=tmp_path)
    assert list(tmp_path.iterdir()) == []
    output = kiln("init", "--name=a/bc", "--backends", "rocm", "cuda", cwd=tmp_path)
    assert warning_codes(output) == ["unsupported-backend"]
    assert "rocm" in output
    assert read_project(tmp_path / "bc").backends == ("cuda",)


def test_init_loses_no_file(tmp_path):
    (tmp_path / "README.md").write_text("mine")
    assert "README.md" in refusal("foreign-files", "init", "--name=a/bc", tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    kiln("init", "--name=a/bc", "--overwrite", tmp_path)
    assert (tmp_path / "README.md").read_text().startswith("# bc")


@pytest.mark.parametrize("place", ["mine", "mine/inner"])
def test_init_refuses_a_file_for_its_folder(tmp_path, place):
    (tmp_path / "mine").write_text("mine")
    assert "] mine " in refusal("path-in-use", "init", "--force", place, cwd=tmp_path)
    assert (tmp_path / "mine").read_text() == "mine"


def test_create_pyproject_replaces_only_when_forced(noarch):
    kiln("create-pyproject", noarch.root)
    for name in ("setup.py", "pyproject.toml"):
        noarch.write(name, "mine")
    assert "--force" in refusal("foreign-files", "create-pyproject", noarch.root)
    assert (noarch.root / "setup.py").read_text() == "mine"
    noarch.edit("CMakeLists.txt", "kiln_add_kernel()", "kiln_add_kernel() # mine")
    kiln("create-pyproject", "--force", noarch.root)
    assert "# mine" in (noarch.root / "CMakeLists.txt").read_text()
    assert (noarch.root / "pyproject.toml").read_text() == "mine"
    assert "built" in noarch.build()


def test_a_foreign_cmakelists_is_named(tiny):
    tiny.write("CMakeLists.txt", "project(other)")
    assert "kiln create-pyproject" in error_line(tiny.build(status=1))


def test_setup_py_works_from_another_folder(noarch, tmp_path):
    run(sys.executable, noarch.root / "setup.py", "build_kernel", cwd=tmp_path)
    assert noarch.variant("torch-cpu").is_dir()


def test_other_systems_are_refused(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(SystemExit, match="1"):
        main(["init", "--name=a/bc", str(tmp_path)])
    assert "darwin" in capsys.readouterr().err
