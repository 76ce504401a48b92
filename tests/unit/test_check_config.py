"""`kiln check-config`, and Kiln's reader beside the parser that `kernels` ships."""

import pytest
from kernels._rust import Build

from helpers import error_line, kiln
from kernel_kiln.project.reader import read_project
from kernel_kiln.util.diagnostics import KilnError

NEEDS = 'kernel-depends = [{ repo-id = "a/b", version = 1 }]'
OWN_NEEDS = 'kernel-depends = [{ repo-id = "a/c", revision = "main" }]'
CARGO = 'src = []\ncargo-manifest = "Cargo.toml"'


def file(rest="[torch]", edition=6, general="", backends=("cpu", "cuda", "xpu")):
    head = f'[general]\nname = "op"\nversion = 1\nlicense = "MIT"\nbackends = {list(backends)}\n'
    return f"{head}{f'edition = {edition}' * (edition > 4)}\n{general}\n{rest}\n"


def section(language, keys="src = []\ndepends = []"):
    return f'\n[kernel.{language}]\nlanguage = "{language}"\n{keys}\n'


def cutile(version):
    return file("[tvm-ffi]" + section("rust-cutile", f'{CARGO}\ntileiras-minver = "{version}"'))


VALID = {
    "needs": file(general=f"{NEEDS}\n[general.cuda]\n{OWN_NEEDS}"),
    "needs in 5": file(edition=5, general=f"[general.xpu]\n{OWN_NEEDS}"),
    "zip": file(general='build-layout = "zip"'),
    "urls": file(general='upstream = "git@host:a/b"\nsource = "git+https://host/a/b"'),
    "tpu": file("[torch-noarch]", 5, "[general.tpu]\npython-depends = []", ["tpu"]),
    "tpu in 4": file("[torch-noarch]", 4, backends=["tpu"]),
    "archs": file('[torch-noarch]\ncuda_capabilities = ["9.0"]\nrocm_archs = ["gfx942"]', 4),
    "mlx": file("[mlx-noarch]", backends=["metal"]),
    "tvm-ffi": file('[tvm-ffi]\nsrc = []\ncxx-flags = ["-O2"]', 4),
    "rust": file("[tvm-ffi]" + section("rust-cpu", CARGO) + section("rust-cuda-oxide", CARGO)),
    "cutile": cutile("13.2"),
    "shim": file("[torch]" + section("cpp-cpu", 'src = []\ndepends = ["torch-stable-abi-shim"]')),
    "unlisted backend": file("[torch]" + section("cpp-metal")),
    "section of a noarch kernel": file("[torch-noarch]" + section("cpp-cuda")),
}
INVALID = {
    "needs in 4": file(edition=4, general=NEEDS),
    "needs of tpu": file(general=f"[general.tpu]\n{NEEDS}"),
    "needs without version": file(general='kernel-depends = [{ repo-id = "a/b" }]'),
    "needs with both": file(general=NEEDS.replace("}", ', revision = "x" }')),
    "zip in 5": file(edition=5, general='build-layout = "zip"'),
    "url": file(general='upstream = "ftp://host/a"'),
    "tpu table in 4": file(edition=4, general="[general.tpu]"),
    "dashed archs": file('[torch-noarch]\ncuda-capabilities = ["9.0"]'),
    "mlx for cuda": file("[mlx-noarch]"),
    "mlx in 5": file("[mlx-noarch]", 5, backends=["metal"]),
    "tvm-ffi without src in 5": file("[tvm-ffi]", 5),
    "rust beside torch": file("[torch]" + section("rust-cpu", CARGO)),
    "rust with depends": file("[tvm-ffi]" + section("rust-cpu", f"{CARGO}\ndepends = []")),
    "old tileiras": cutile("13.1"),
    "flags of another backend": file("[torch]" + section("cpp-xpu") + "hip-flags = []"),
    "edition 3": file("", 4),
}
# The parser lets these through, and they would fail later: in the compiler, or on loading.
ONLY_KILN_REFUSES = {
    "package": file(general='python-depends = ["triton"]'),
    "package of another backend": file(general='python-depends = ["nki"]'),
    "capability": file("[torch]" + section("cpp-cuda") + 'cuda-capabilities = ["sm_80"]'),
    "no backend": file(backends=[]),
    "repository": file(general='hub.repo-id = "a:b"'),
}


@pytest.mark.parametrize("name", VALID)
def test_both_parsers_read_the_same(tmp_path, name):
    (tmp_path / "build.toml").write_text(VALID[name])
    theirs, ours = Build.open(tmp_path), read_project(tmp_path)
    assert tuple(map(str, theirs.general.backends)) == ours.backends
    for backend in theirs.general.backends:
        assert [each.repo_id for each in theirs.all_kernel_depends(backend)] == [
            each["repo-id"] for each in ours.kernel_depends[str(backend)]
        ]


@pytest.mark.parametrize("name", INVALID)
def test_both_parsers_refuse(tmp_path, name):
    (tmp_path / "build.toml").write_text(INVALID[name])
    with pytest.raises(ValueError, match=r"\w"):
        Build.open(tmp_path)
    with pytest.raises(KilnError, match=r"build\.toml:\d"):
        read_project(tmp_path)


@pytest.mark.parametrize("name", ONLY_KILN_REFUSES)
def test_kiln_is_stricter_where_a_kernel_could_not_work(tmp_path, name):
    (tmp_path / "build.toml").write_text(ONLY_KILN_REFUSES[name])
    Build.open(tmp_path)
    with pytest.raises(KilnError, match=r"build\.toml:\d"):
        read_project(tmp_path)


def test_the_command_needs_no_source_and_names_what_is_not_built(tmp_path):
    absent = 'src = ["absent.cpp"]\ndepends = []'
    tables = [section(f"cpp-{name}", absent) for name in ("cpu", "cuda", "rocm", "metal", "xpu")]
    rest = "".join(["[tvm-ffi]", *tables, section("rust-cpu", CARGO)])
    text = file(rest, backends=["cpu", "rocm", "metal", "xpu"])
    (tmp_path / "build.toml").write_text(text)
    assert kiln("check-config", cwd=tmp_path).splitlines() == [
        "build.toml is valid: op v1, for cpu, rocm, metal, xpu",
        "  [kernel.cpp-cpu] is not built: cpu needs a Rust section too",
        "  [kernel.cpp-cuda] is not built: general.backends does not list cuda",
        "  [kernel.cpp-rocm] is not built: Kiln does not compile ROCm",
        "  [kernel.cpp-metal] is not built: Kiln does not compile Metal",
        "  [kernel.cpp-xpu] is not built: Kiln does not compile XPU",
        "  [kernel.rust-cpu] is not built: Kiln does not compile Rust",
    ]
    (tmp_path / "build.toml").write_text(file("[torch]" + tables[0]))
    assert "not built" not in kiln("check-config", tmp_path)
    (tmp_path / "build.toml").write_text(text.replace('"op"', '"o"'))
    assert ":2: general.name" in error_line(kiln("check-config", tmp_path, status=1))
