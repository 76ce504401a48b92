import sys
import threading

import pytest

from helpers import OLD_LOADER, error_line, warning_codes
from kernel_kiln.variant import install as install_module
from kernel_kiln.variant.install import replace_folder

PACKAGE = "torch-ext/soft_cap"


def test_every_backend_is_built_without_any_tool(noarch):
    noarch.edit("build.toml", '"cuda"]', '"cuda", "rocm", "metal", "xpu"]')
    noarch.edit("build.toml", "[torch-noarch]", '[torch-noarch]\nrocm_archs = ["gfx942"]')
    noarch.build(PATH="/nowhere")
    assert sorted(path.name for path in (noarch.root / "build").iterdir()) == [
        f"torch-{backend}" for backend in ("cpu", "cuda", "metal", "rocm", "xpu")
    ]
    assert noarch.metadata("torch-rocm")["backend"] == {"type": "rocm", "archs": ["gfx942"]}


@pytest.mark.parametrize(("version", "path"), [("0.19", None), ("0.16", OLD_LOADER)])
def test_both_loaders_take_it(noarch, version, path):
    noarch.build()
    report = "kernels.__version__[:4], kernel.__name__, kernel.soft_cap(torch.tensor(9e9), 2)"
    expected = f"{version} {noarch.metadata('torch-cpu')['id']} tensor(2.)"
    assert noarch.loaded(report, PYTHONPATH=path) == expected


def test_the_digest_is_the_one_that_the_loader_checks(noarch):
    noarch.build("--backend=cpu")
    (noarch.variant() / "extra.py").touch()
    load = "import kernels, pathlib; kernels.get_local_kernel(pathlib.Path('build'))"
    assert "extra.py" in noarch.run(sys.executable, "-c", load, status=1)
    (noarch.variant() / "extra.py").unlink()
    (noarch.variant() / "__init__.py").write_text("damaged")
    assert noarch.build("--backend=cpu").splitlines()[-1].startswith("built")
    assert noarch.loaded("kernel.__name__") == noarch.id


def test_the_id_follows_the_content(noarch):
    noarch.variables = {"KILN_BACKEND": "cpu"}
    noarch.build()
    first = noarch.id
    noarch.write(f"{PACKAGE}/tables/sizes.json", "[]")
    noarch.build()
    assert noarch.id != first
    assert (noarch.variant() / "tables/sizes.json").is_file()
    (noarch.root / PACKAGE / "tables/sizes.json").unlink()
    noarch.build()
    assert noarch.id == first
    assert not (noarch.variant() / "tables").exists()


def test_dependencies_reach_the_metadata(noarch):
    depends = 'kernel-depends = [{ repo-id = "a/b", version = 2 }]\npython-depends = ["einops"]'
    noarch.edit("build.toml", "edition = 6", f"edition = 6\n{depends}")
    noarch.build("--backend=cpu")
    metadata = noarch.metadata()
    assert metadata["kernel-depends"] == [{"repo-id": "a/b", "version": 2}]
    assert (metadata["python-depends"], metadata["kernels-minver"]) == (["einops"], "0.17.0")


def test_a_missing_package_is_named(noarch):
    noarch.edit("build.toml", '"soft-cap"', '"other"')
    assert "torch-ext/other/__init__.py" in error_line(noarch.build(status=1))


def test_a_foreign_variant_that_would_win_is_kept_and_named(noarch):
    foreign = noarch.root / "build/torch213-cxx11-cpu-x86_64-linux"
    foreign.mkdir(parents=True)
    output = noarch.build()
    assert warning_codes(output) == ["shadowing-variant"]
    assert f"build/{foreign.name}" in output
    assert foreign.exists()


def test_a_backend_that_is_no_longer_listed_leaves_no_variant(noarch):
    noarch.build()
    noarch.edit("build.toml", ', "cuda"]', "]")
    noarch.build()
    assert noarch.variant().name == "torch-cpu"


def test_a_dangling_link_is_named_unless_it_is_an_editors_lock(noarch):
    (noarch.root / PACKAGE / ".#__init__.py").symlink_to("nowhere")
    noarch.build()
    (noarch.root / PACKAGE / "shared.py").symlink_to("nowhere")
    assert "shared.py" in error_line(noarch.build(status=1))


def test_a_reader_never_finds_the_variant_missing(tmp_path):
    target = tmp_path / "variant"
    replace_folder(target, lambda folder: None)
    misses, done = [], threading.Event()

    def watch():
        while not done.is_set():
            if not target.is_dir():
                misses.append(1)

    watcher = threading.Thread(target=watch)
    watcher.start()
    for count in range(300):
        replace_folder(target, lambda folder, count=count: (folder / str(count)).touch())
    done.set()
    watcher.join()
    assert (misses, [path.name for path in tmp_path.glob("*/*")]) == ([], ["299"])


def test_a_failed_write_keeps_the_old_variant(tmp_path):
    target = tmp_path / "variant"
    replace_folder(target, lambda folder: (folder / "old").touch())
    with pytest.raises(FileNotFoundError):
        replace_folder(target, lambda folder: (folder / "no/such").touch())
    assert list(tmp_path.glob("*/*")) == [target / "old"]


def test_a_file_system_that_cannot_swap_still_gets_the_variant(tmp_path, monkeypatch):
    monkeypatch.setattr(install_module, "_exchange", lambda *_: False)
    for name in ("old", "new"):
        replace_folder(tmp_path / "variant", lambda folder, name=name: (folder / name).touch())
    assert list(tmp_path.glob("*/*")) == [tmp_path / "variant/new"]
