"""Kiln writes and deletes only what it made, in its own folders, unless it is forced."""

import shutil
import zipfile

import pytest

from helpers import error_code, error_line, kiln, warning_codes
from kernel_kiln.clean import clean
from kernel_kiln.cli.nix.copy import copy_to_build
from kernel_kiln.compile.cmake.folder import CMakeFolder
from kernel_kiln.pins.download import tree_from_wheel
from kernel_kiln.scaffold.init import init_project
from kernel_kiln.util.diagnostics import KilnError

VARIANT = "build/torch-cpu"
INIT = "__init__.py"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def outside(tmp_path):
    """A folder beside the kernel, which must be the same after the test."""
    folder = tmp_path / "outside"
    (folder / "3.0").mkdir(parents=True)
    (folder / "3.0/mine.txt").write_text("mine")
    before = contents(folder)
    yield folder
    assert contents(folder) == before


@pytest.fixture
def kernel(noarch):
    noarch.variables = {"KILN_BACKEND": "cpu"}
    return noarch


@pytest.fixture
def bundle(kernel, tmp_path):
    kernel.build("--release", "--no-audit")
    return shutil.move(kernel.root / "build", tmp_path / "bundle")


def refusal(output):
    assert error_code(output) == "foreign-files"
    return error_line(output)


def cmake_folder(kernel, **options):
    return CMakeFolder(kernel.root, kernel.root / "_cmake_build", started_by_cmake=False, **options)


def test_another_builders_variant_is_kept(kernel):
    kernel.write(f"{VARIANT}/metadata.json", '{"digest": {"files": {}}}')
    before = contents(kernel.root / "build")
    assert "--force" in refusal(kernel.build(status=1))
    assert contents(kernel.root / "build") == before


@pytest.mark.parametrize("name", ["notes.txt", "__pycache__/notes.txt"])
def test_a_users_file_in_a_variant_outlasts_builds_and_clean(kernel, capsys, name):
    kernel.build()
    kernel.write(f"{VARIANT}/{name}", "mine")
    assert name in refusal(kernel.build(status=1))
    kernel.edit("build.toml", '"cpu", ', "")
    assert "shadowing-variant" in warning_codes(kernel.build(KILN_BACKEND="cuda"))
    assert clean(kernel.root) == [kernel.root / "build/torch-cuda"]
    warning = capsys.readouterr().err
    assert warning_codes(warning) == ["foreign-files"] and name in warning
    assert (kernel.root / VARIANT / name).read_text() == "mine"
    assert clean(kernel.root, force=True) == [kernel.root / VARIANT]


def test_kilns_own_release_and_its_bytecode_are_replaced_unasked(kernel, bundle):
    copy_to_build(bundle, kernel.root)
    kernel.write(f"{VARIANT}/__pycache__/__init__.cpython-311.pyc", "")
    kernel.build()
    assert kernel.metadata()["kiln"]["release"] is False
    copy_to_build(bundle, kernel.root)
    assert kernel.metadata()["kiln"]["release"] is True


def test_copying_replaces_a_linked_variant_only_if_forced_and_never_its_target(
    kernel, bundle, outside
):
    (kernel.root / "build").mkdir()
    (kernel.root / VARIANT).symlink_to(outside)
    with pytest.raises(KilnError, match="--force"):
        copy_to_build(bundle, kernel.root)
    copy_to_build(bundle, kernel.root, force=True)
    assert (kernel.root / VARIANT / INIT).is_file()


def test_a_link_in_place_of_the_staging_folder_is_not_followed(kernel, outside):
    (kernel.root / "build").mkdir()
    (kernel.root / "build/.kiln-staging").symlink_to(outside)
    kernel.build()
    assert kernel.variant().name == "torch-cpu"


def test_a_linked_build_folder_is_used_only_once_it_was_forced(kernel, bundle, tmp_path):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    (kernel.root / "build").symlink_to(scratch)
    assert str(scratch) in refusal(kernel.build(status=1))
    assert contents(scratch) == {}
    copy_to_build(bundle, kernel.root, force=True)
    kernel.build()
    assert clean(kernel.root) == []
    assert (scratch / "torch-cpu" / INIT).is_file()


def test_a_users_folder_with_the_build_folders_name(tiny):
    tiny.write("_cmake_build/.gitignore", "mine")
    tiny.write("_cmake_build/notes.txt", "mine")
    before = contents(tiny.root / "_cmake_build")
    assert "--force" in error_line(tiny.build(status=1))
    assert contents(tiny.root / "_cmake_build") == before
    cmake_folder(tiny, force=True)
    cmake_folder(tiny)
    assert clean(tiny.root) == []
    assert contents(tiny.root / "_cmake_build").items() >= before.items()
    assert clean(tiny.root, force=True) == [tiny.root / "_cmake_build"]


@pytest.mark.compile
def test_force_holds_for_one_build_only(tiny):
    tiny.write("_cmake_build/notes.txt", "mine")
    tiny.build("--force")
    (tiny.variant() / "notes.txt").touch()
    output = tiny.run("ninja", "-C", "_cmake_build", "local_install", status=1)
    assert "notes.txt" in refusal(output)


@pytest.mark.parametrize("name", ["", "kiln-state", "CMakeFiles"])
def test_links_at_or_in_the_cmake_folder_are_not_followed(tiny, outside, name):
    link = tiny.root / "_cmake_build" / name
    if name:
        cmake_folder(tiny)
        shutil.rmtree(link, ignore_errors=True)
    link.symlink_to(outside)
    assert str(link) in error_line(tiny.build(status=1))
    clean(tiny.root, force=True)


def test_a_link_loop_in_the_package_is_named(kernel):
    (kernel.root / "torch-ext/soft_cap/up").symlink_to("..")
    assert "soft_cap/up" in error_line(kernel.build(status=1))


def test_init_writes_through_no_link(tmp_path, outside):
    root = tmp_path / "new"
    root.mkdir()
    (root / "csrc").symlink_to(outside)
    assert "csrc is a link" in error_line(kiln("init", "--name=a/bc", "--force", root, status=1))
    (root / "csrc").unlink()
    (root / "README.md").symlink_to(outside / "absent")
    with pytest.raises(KilnError, match=r"its own README\.md"):
        init_project(root, "a/bc", ["cpu"], "MIT", force=False)
    (root / "build.toml").symlink_to(outside / "3.0/mine.txt")
    init_project(root, "a/bc", ["cpu"], "MIT", force=True)
    assert not (root / "README.md").is_symlink()


@pytest.mark.parametrize("member", ["../../outside/3.0/mine.txt", "{outside}/3.0/mine.txt"])
def test_a_wheels_member_cannot_leave_it(tmp_path, outside, member):
    wheel = tmp_path / "scratch/a.whl"
    wheel.parent.mkdir()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(member.format(outside=outside), "theirs")
    with pytest.raises(KilnError, match="leads out of the wheel"):
        tree_from_wheel({"file": wheel.name, "folders": ["."]}, wheel)
