"""`kiln check-builds` and `kiln hash`, judged by the real loader."""

import json

import pytest
from kernels._rust import Digest, DigestAlgorithm, Metadata

from helpers import Kernel, error_code, error_line, kiln, warning_codes
from kernel_kiln.audit.metadata import require_valid_metadata
from kernel_kiln.util.diagnostics import KilnError

METADATA = {
    "name": "op",
    "id": "_op_cpu_1",
    "version": 1,
    "license": "MIT",
    "python-depends": [],
    "backend": {"type": "cpu"},
    "unknown": {"kept": "é"},
}
BUILDER = {"kernel-builder": {"version": "1"}}


@pytest.fixture
def foreign(tmp_path):
    """A variant of another builder's, with no digest and no build.toml."""
    kernel = Kernel(tmp_path)
    kernel.write("build/torch-cpu/metadata.json", json.dumps(METADATA))
    kernel.write("build/torch-cpu/__init__.py", "answer = 1")
    return kernel


@pytest.mark.parametrize(
    ("changes", "is_valid"),
    [
        ({"upstream": None, "build-layout": "zip", "kernels-minver": "0.19.0"}, True),
        ({"provenance": {**BUILDER, "kernel": {"sha": "a" * 40, "dirty": False}}}, True),
        ({"kernel-depends": [{"repo-id": "a/b", "revision": "main"}]}, True),
        ({"digest": {"algorithm": "sha512", "files": {"a": "AA=="}}}, True),
        ({"name": "my_op"}, False),
        ({"version": -1}, False),
        ({"license": None}, False),
        ({"python-depends": [1]}, False),
        ({"build-layout": "tar"}, False),
        ({"kernels-minver": "0.14"}, False),
        ({"kernel-depends": [{"repo-id": "a/b"}]}, False),
        ({"source": "nowhere"}, False),
        ({"digest": {"algorithm": "md5", "files": {}}}, False),
        ({"digest": {"algorithm": "sha256", "files": []}}, False),
        ({"provenance": {}}, False),
        ({"provenance": {**BUILDER, "kernel": {"commit": "abc1234", "dirty": False}}}, False),
    ],
    ids=str,
)
def test_metadata_is_judged_as_the_loader_judges_it(tmp_path, changes, is_valid):
    path = tmp_path / "metadata.json"
    path.write_text(json.dumps(METADATA | changes))
    if is_valid:
        Metadata.read_from_file(path)
        require_valid_metadata([tmp_path])
    else:
        with pytest.raises(ValueError, match=r"\w"):
            Metadata.read_from_file(path)
        with pytest.raises(KilnError, match=next(iter(changes))):
            require_valid_metadata([tmp_path])


def test_check_builds_names_every_broken_variant(foreign):
    assert kiln("check-builds", cwd=foreign.root) == "valid build/torch-cpu\n"
    foreign.write("build/torch-cuda/__init__.py", "")
    foreign.write("build/torch-xpu/metadata.json", "{")
    output = kiln("check-builds", foreign.root, status=1)
    assert [name in output for name in ("-cpu", "-cuda", "-xpu")].count(True) == 2
    assert error_code(output) == "audit-failed"
    assert output.count("[metadata]") == 2


def test_the_digest_is_the_loaders_and_other_keys_stay(foreign):
    variant = foreign.variant()
    for name in (".hidden", "a/metadata.json", "a/b.pyc", "__pycache__/c", "../../elsewhere/d"):
        foreign.write(variant / name, name)
    (variant / "file").symlink_to(foreign.root / "elsewhere/d")
    (variant / "folder").symlink_to(foreign.root / "elsewhere")
    assert kiln("hash", cwd=foreign.root) == "hashed build/torch-cpu\n"
    metadata = foreign.metadata()
    assert (
        metadata.pop("digest")["files"]
        == Digest.hash_variant(DigestAlgorithm.SHA256, variant).files
    )
    assert metadata == METADATA
    assert kiln("hash", cwd=foreign.root) == "unchanged build/torch-cpu\n"

    foreign.write(variant / "__init__.py", "answer = 2")
    foreign.write(variant / "metadata.json.sigstore", "{}")
    assert warning_codes(kiln("hash", "--from", variant)) == ["stale-signature"]
    assert foreign.loaded("kernel.answer") == "2"


@pytest.mark.parametrize("cause", ["read-only", "torch-cuda/link"])
def test_one_refusal_changes_no_variant(foreign, cause):
    foreign.write("build/torch-cuda/metadata.json", json.dumps(METADATA))
    last = foreign.variant("torch-cuda")
    if cause == "read-only":
        last.chmod(0o555)
    else:
        (last / "link").symlink_to("absent")
    output = kiln("hash", foreign.root, status=1)
    assert error_code(output) == "cannot-hash"
    assert cause in error_line(output)
    assert foreign.metadata("torch-cpu") == foreign.metadata("torch-cuda") == METADATA


def test_an_edited_variant_of_kilns_is_not_made_to_look_fresh(noarch):
    noarch.build()
    variant, built = noarch.variant("torch-cpu"), noarch.metadata("torch-cpu")
    assert "hashed" not in kiln("hash", cwd=noarch.root)
    noarch.write(variant / "__init__.py", "")
    output = kiln("hash", noarch.root, status=1)
    assert error_code(output) == "altered-variant"
    assert "__init__.py" in error_line(output)
    assert noarch.metadata("torch-cpu") == built
    del built["digest"]
    noarch.write(variant / "metadata.json", json.dumps(built))
    assert error_code(kiln("hash", noarch.root, status=1)) == "altered-variant"
