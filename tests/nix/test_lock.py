"""`kiln lock`, with stand-ins for Torch on a loopback index, and the real conda-forge."""

import json
import re
import shutil
import zipfile

import pytest

from helpers import REPO, error_code, error_line, kiln, wheel
from kernel_kiln.pins.download import download
from kernel_kiln.pins.lockfile import OWN_PINS, read_lock
from nix_store import CPU_ROW, KILN, gpu_downloads, whole_checkout, with_flake

CU126 = "torch299-cxx11-cu126-x86_64-linux"
EMPTY = {"format": 1, "python": "3.11", "rows": [], "layers": {}, "headers": {}}


@pytest.fixture
def index(tmp_path, serve):
    """PyTorch's index, with one folder for each flavour."""

    def publish(version, cuda, requires=""):
        flavour = version.partition("+")[2]
        folder = tmp_path / "whl" / flavour / "torch"
        folder.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(wheel(folder, "torch", version, requires), "a") as archive:
            archive.writestr("torch/version.py", f"__version__ = {version!r}\ncuda = {cuda!r}\n")

    (tmp_path / "whl").mkdir()
    publish.url = serve(tmp_path / "whl")
    return publish


@pytest.mark.nix
def test_a_project_pins_a_flavour_of_a_release_that_kiln_does_not_know(
    tiny, index, bare_store, tmp_path, monkeypatch
):
    index("2.99.0+cu126", "12.6", 'Requires-Dist: einops; python_version == "3.11"\n')
    output = kiln("lock", tiny.root, "--torch=2.99", f"--index={index.url}/cu126")
    assert f"pinned {CU126}" in output
    layers = read_lock(tiny.root / "kiln.lock")["layers"]
    assert [pin["name"] for pin in layers["torch299-cu126"]] == ["einops", "torch"]
    # The pin knows its index.
    assert download(layers["torch299-cu126"][1], tmp_path).name.startswith("torch-2.99.0+cu126")
    components = [pin for pin in layers["cuda126"] if pin["name"].startswith("cuda-")]
    assert len(components) > 5
    assert all(pin["version"].startswith("12.6") for pin in components)
    bundle = bare_store.run(*KILN, "list-variants", "--bundle", tiny.root).split()
    assert {CU126, "torch299-cxx11-cpu-x86_64-linux", CPU_ROW} < {*bundle}

    index("2.99.1+cu126", "12.6")
    monkeypatch.setenv("KILN_TORCH_INDEX", index.url)
    kiln("lock", tiny.root, "--torch=2.99", "--index=cu126")
    lock = read_lock(tiny.root / "kiln.lock")
    assert len(lock["rows"]) == 2
    (pin,) = lock["layers"]["torch299-cu126"]
    assert "index" not in pin
    assert download(pin, tmp_path).name == "torch-2.99.1+cu126-py3-none-any.whl"


@pytest.mark.nix
@pytest.mark.parametrize("place", ["PIP_EXTRA_INDEX_URL", "KILN_TORCH_INDEX"])
def test_a_cpu_only_torch_is_pinned_where_an_index_has_one(
    tiny, index, bare_store, tmp_path_factory, place
):
    tiny.edit("build.toml", '["cpu", "cuda"]', '["cpu"]')
    with_flake(tiny, whole_checkout(tmp_path_factory.mktemp("checkout")))
    for version in ("2.14.1+cpu", "2.15.0+cpu", "2.16.0+cpu"):
        index(version, None)
    settings = {place: index.url + "/cpu" * place.startswith("PIP")}
    assert kiln("lock", tiny.root, **settings).count("+cpu\n") >= 3
    assert gpu_downloads(bare_store, ".#default", tiny.root) == []
    assert len(bare_store.evaluate(".#bundleVariants", tiny.root)) == 3
    locked = (tiny.root / "kiln.lock").read_text()
    assert "+cpu" not in kiln("lock", tiny.root, **settings)
    assert (tiny.root / "kiln.lock").read_text() == locked

    index("2.99.0+cpu", None)
    kiln("lock", tiny.root, "--torch=2.99", "--backend=cpu", **settings)
    assert gpu_downloads(bare_store, ".#default", tiny.root) == []
    assert len(bare_store.evaluate(".#bundleVariants", tiny.root)) == 4


def test_one_command_pins_a_flavour_for_each_bundled_torch(tiny, index, monkeypatch):
    for release in ("2.15", "2.16"):
        index(f"{release}.0+cu128", "12.8")
    monkeypatch.setenv("KILN_TORCH_INDEX", index.url)
    tiny.edit("build.toml", "[torch]", '[torch]\nminver = "2.15"')
    pinned = re.findall(r"pinned (torch\S+)", kiln("lock", tiny.root, "--index=cu128"))
    assert pinned == [f"torch{torch}-cxx11-cu128-x86_64-linux" for torch in (215, 216)]


def test_in_kilns_own_folder_the_entry_goes_into_its_pins(index, tmp_path):
    shutil.copytree(REPO / "builder/nix", tmp_path / "kiln/builder/nix")
    index("2.99.0+cpu", None)
    kiln("lock", tmp_path / "kiln", "--torch=2.99.0", f"--index={index.url}/cpu")
    before, after = read_lock(OWN_PINS), read_lock(tmp_path / "kiln/builder/nix/pins.json")
    (added,) = (entry for entry in after["rows"] if entry["torchVersion"] == "2.99")
    after["rows"].remove(added)
    assert added == {
        "system": "x86_64-linux",
        "torchVersion": "2.99",
        "torch": "torch299-cpu",
        "compiler": "gcc12",
    }
    del after["layers"]["torch299-cpu"]
    assert after == before


@pytest.mark.parametrize(
    ("options", "code", "facts"),
    [
        (["--torch=2.99", "--gcc=14"], "cannot-resolve", ["nvcc 12.6", "gcc 14", "--gcc"]),
        (["--torch=2.98"], "cannot-resolve", ["torch==2.98.*", "glibc 2.28"]),
        (["--torch=new"], "usage", ["--torch", "'new'"]),
        ([], "cannot-resolve", ["torch==2.14"]),
    ],
)
def test_a_toolchain_that_cannot_be_pinned_changes_nothing(tiny, index, options, code, facts):
    index("2.99.0+cu126", "12.6")
    output = kiln("lock", tiny.root, f"--index={index.url}/cu126", *options, status=1)
    assert error_code(output) == code
    assert all(fact in error_line(output) for fact in facts), output
    assert not (tiny.root / "kiln.lock").exists()


def test_a_test_dependency_is_pinned_without_torch_or_what_every_toolchain_has(
    tiny, tmp_path, serve
):
    (tmp_path / "index").mkdir()
    wheel(tmp_path / "index", "checker", "1", "Requires-Dist: torch>=2\nRequires-Dist: aide\n")
    wheel(tmp_path / "index", "aide", "2")
    pip = {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": serve(tmp_path / "index")}
    assert "pinned checker" in kiln("lock", tiny.root, "--python", "Checker>=1", **pip)
    pins = read_lock(tiny.root / "kiln.lock")["layers"]["python-checker"]
    assert [(pin["name"], pin["version"]) for pin in pins] == [("aide", "2"), ("checker", "1")]
    wheel(tmp_path / "index", "aide", "1")
    kiln("lock", tiny.root, "--python", "aide<2", **pip)
    layers = read_lock(tiny.root / "kiln.lock")["layers"]
    assert layers["python-checker"][0] == layers["python-aide"][0] != pins[0]
    wheel(tmp_path / "index", "numpy", "1")
    output = kiln("lock", tiny.root, "--python=numpy<2", status=1, **pip)
    assert error_code(output) == "cannot-resolve"
    assert "numpy<2 conflict" in error_line(output)


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("<<<<<<< HEAD", "`kiln lock`"),
        (json.dumps({"format": 3}), "upgrade"),
        (json.dumps(EMPTY | {"headers": {"x": 3}}), "`kiln lock`"),
        (json.dumps(EMPTY | {"rows": [{"torchVersion": "2.9"}]}), "`kiln lock`"),
    ],
)
def test_a_lock_that_cannot_be_read_is_kept(tiny, text, fix):
    tiny.write("kiln.lock", text)
    output = kiln("lock", tiny.root, status=1)
    assert error_code(output) == "bad-lock"
    assert fix in error_line(output)
    assert (tiny.root / "kiln.lock").read_text() == text
