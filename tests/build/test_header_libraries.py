"""Header libraries by path, package and git commit, and the CUTLASS names."""

import json
import shutil
import zipfile

import pytest

from header_libraries import depend_on, header_repository
from helpers import error_code, error_line, git, kiln, wheel
from kernel_kiln.pins.lockfile import read_lock
from nix_store import commit_all

pytestmark = pytest.mark.compile


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def remote(tmp_path):
    return header_repository(tmp_path / "remote")


def failure(kernel, code, **variables):
    output = kernel.build(status=1, **variables)
    assert error_code(output) == code
    return error_line(output)


def test_by_path(tiny):
    depend_on(tiny, 'path = "vendor/words"\ninclude = ["include"]')
    assert "vendor/words/include" in failure(tiny, "bad-header-library")
    tiny.write("vendor/words/include/words/word.h", '#define WORD "vendored"')
    tiny.build()
    assert "vendored" in tiny.answer()
    kiln("lock", tiny.root)
    assert read_lock(tiny.root / "kiln.lock")["headers"] == {}


def test_a_header_can_shadow_in_a_library_behind_a_link(tiny):
    depend_on(tiny, 'path = "vendor"\ninclude = ["near", "far"]')
    tiny.write(".store/near/.keep", "")
    (tiny.root / "vendor").symlink_to(".store")
    for word in ("far", "near"):
        tiny.write(f"vendor/{word}/words/word.h", f'#define WORD "{word}"')
        tiny.build()
        assert word in tiny.answer()


def test_by_commit_only_once_it_is_locked(tiny, remote):
    depend_on(tiny, remote)
    assert "`kiln lock`" in failure(tiny, "not-pinned")
    assert "pinned words" in kiln("lock", tiny.root)
    tiny.build()
    assert "pinned word" in tiny.answer()

    repository = tiny.root.parent / "remote"
    old, new = git(repository, "rev-parse", "HEAD~", "HEAD").split()
    tiny.edit("build.toml", old, new)
    assert "`kiln lock`" in failure(tiny, "not-pinned")
    kiln("lock", tiny.root)
    tiny.build()
    shutil.rmtree(repository)
    assert "up to date" in tiny.build()
    assert "later word" in tiny.answer()


def test_the_hash_does_not_depend_on_the_users_git_settings(tiny, remote, tmp_path):
    depend_on(tiny, remote)
    kiln("lock", tiny.root)
    (tmp_path / "gitconfig").write_text("[core]\nautocrlf = true\n[protocol]\nversion = 0\n")
    assert "built" in tiny.build(GIT_CONFIG_GLOBAL=tmp_path / "gitconfig", GIT_DIR="/nowhere")


def test_a_hash_mismatch_stops_the_build(tiny, remote, tmp_path):
    depend_on(tiny, remote)
    kiln("lock", tiny.root)
    tiny.build()
    good = tiny.id
    (header,) = (tmp_path / "cache").rglob("word.h")
    header.write_text('#define WORD "planted word"\n')
    assert str(header.parents[2]) in failure(tiny, "hash-mismatch")
    pinned = json.loads((tiny.root / "kiln.lock").read_text())["headers"]["words"]["narSha256"]
    tiny.edit("kiln.lock", pinned, "0" * 64)
    assert "0" * 64 in failure(tiny, "hash-mismatch")
    assert tiny.id == good


def test_by_package(tiny, tmp_path, serve):
    def publish(word):
        with zipfile.ZipFile(wheel(tmp_path / "index", "words", "1.2"), "a") as archive:
            archive.writestr("words/include/words/word.h", f'#define WORD "{word}"')

    (tmp_path / "index").mkdir()
    tiny.variables = {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": serve(tmp_path / "index")}
    depend_on(tiny, 'package = "Words==1.2.0"\ninclude = ["words/include"]')
    publish("from a wheel")
    kiln("lock", tiny.root, **tiny.variables)
    tiny.build()
    assert "from a wheel" in tiny.answer()
    publish("replaced")
    shutil.rmtree(tmp_path / "cache")
    locked = (tiny.root / "kiln.lock").read_text()
    kiln("lock", tiny.root, **tiny.variables)
    assert (tiny.root / "kiln.lock").read_text() == locked
    assert "DO NOT MATCH THE HASHES" in failure(tiny, "download-failed")


@pytest.mark.parametrize(
    ("old", "new", "code", "fact"),
    [
        ('["include"]', '["inc"]', "bad-header-library", "'inc'"),
        ("/remote", "/gone", "download-failed", "/gone"),
    ],
)
def test_a_lock_that_fails_writes_nothing(tiny, remote, old, new, code, fact):
    depend_on(tiny, remote.replace(old, new))
    output = kiln("lock", tiny.root, status=1)
    assert error_code(output) == code
    assert fact in error_line(output)
    assert not (tiny.root / "kiln.lock").exists()


@pytest.mark.parametrize(
    ("table", "key"),
    [
        ('git = "https://example.org/x"', "words:"),
        ('git = "https://example.org/x"\ncommit = "v1.0"', "words.commit:"),
        (f'git = "--upload-pack=x"\ncommit = "{"a" * 40}"', "words.git:"),
        ('package = "words>=1"', "words.package:"),
        ('path = "/a/b"', "words.path:"),
        ('path = "a"\ninclude = ["/usr/include"]', "words.include"),
    ],
)
def test_a_declaration_that_pins_nothing_is_refused(tiny, table, key):
    depend_on(tiny, table)
    line = error_line(tiny.build(status=1))
    assert "build.toml:" in line
    assert f"header-library.{key}" in line


def test_a_name_that_kiln_does_not_supply_is_refused(tiny):
    tiny.edit("build.toml", '["torch"]', '["sycl_tla"]')
    assert "sycl_tla" in failure(tiny, "bad-header-library")


def test_cutlass_from_pypi_is_the_named_release(tiny_cuda):
    tiny_cuda.edit("build.toml", '["torch"]', '["cutlass_3_6"]')
    code = """
        #include <cutlass/half.h>
        #include <cutlass/util/device_memory.h>
        #include <cutlass/version.h>
        static_assert(CUTLASS_MAJOR == 3 && CUTLASS_MINOR == 6 && CUTLASS_PATCH == 0);
        __global__ void twice(cutlass::half_t* x) { *x += *x; }
        const char* answer() { return "with CUTLASS"; }
    """
    tiny_cuda.write("src/answer.cu", code)
    assert "fetching the headers of cutlass_3_6" in tiny_cuda.build()
    assert "with CUTLASS" in tiny_cuda.answer()


def test_no_other_cutlass_stands_in_for_the_pinned_commit(tiny, tmp_path):
    mirror = tmp_path / "cutlass"
    (mirror / "include").mkdir(parents=True)
    (mirror / "include/cutlass.h").touch()
    commit_all(mirror)
    git(mirror, "tag", "v4.0.0")
    config = tmp_path / "gitconfig"
    config.write_text(f'[url "file://{mirror}"]\ninsteadOf = https://github.com/NVIDIA/cutlass\n')
    tiny.edit("build.toml", '["torch"]', '["cutlass_4_0"]')
    settings = {"GIT_CONFIG_GLOBAL": config, "CUTLASS_SRC_DIR": mirror}
    assert "b995f933179c" in failure(tiny, "download-failed", **settings)
