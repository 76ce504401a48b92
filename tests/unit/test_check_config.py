"""`kiln check-config`, and Kiln's reader beside the parser of `kernels` and the JSON Schema."""

import json
import re
import shutil
import tomllib

import pytest
from jsonschema import Draft7Validator
from kernels._rust import Build

from helpers import REPO, error_code, error_line, kiln, run
from kernel_kiln.project.json_schema import json_schema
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
    output = kiln("check-config", tmp_path, status=1)
    assert error_code(output) == "config"
    assert ":2: general.name" in error_line(output)


def library(keys, depends="mine"):
    user = section("cpp-cpu", f'src = []\ndepends = ["{depends}"]')
    return file(f"[torch]{user}[header-library.mine]\n{keys}")


COMMIT = f'commit = "{"0" * 40}"'
# The parser of `kernels` has no header libraries.
ALSO_VALID = {
    "path": library('path = "a/..b"\ninclude = ["."]'),
    "package": library('package = "a-b==1.0+c"'),
    "git": library(f'git = "me@host:a"\n{COMMIT}'),
    "stable ABI by backend": file('[torch.stable-abi]\ncuda = "2.10"', 5),
    "backend": file('[torch]\n[kernel.k]\nbackend = "cpu"\nsrc = []\ndepends = ["torch"]', 4),
}
ALSO_INVALID = {
    "unknown table": file("[torch]\n[kernels]"),
    "unknown key": file(general='licence = "MIT"'),
    "missing key": file().replace('license = "MIT"', ""),
    "name": file().replace('"op"', '"my_op"'),
    "version in quotes": file().replace("version = 1", 'version = "1"'),
    "version without quotes": file("[torch]\nminver = 2.9"),
    "edition": file(edition=7),
    "two frameworks": file("[torch]\n[torch-noarch]"),
    "language in 5": file("[torch]" + section("cpp-cpu"), 5),
    "backend in 6": ALSO_VALID["backend"].replace("[general]", "[general]\nedition = 6"),
    "no language": file("[torch]\n[kernel.k]\nsrc = []\ndepends = []"),
    "no depends": file("[torch]" + section("cpp-cpu", "src = []")),
    "unknown depends": file("[torch]" + section("cpp-cpu", 'src = []\ndepends = ["troch"]')),
    "stable ABI by backend in 4": file('[torch.stable-abi]\ncuda = "2.10"', 4),
    "absolute path": library('path = "/a"'),
    "no folders": library('path = "a"\ninclude = []'),
    "no release": library('package = "a>=1"'),
    "no commit": library('git = "https://host/a"'),
    "two origins": library('path = "a"\npackage = "a==1"'),
}
BEYOND_THE_SCHEMA = ("mlx for cuda", "rust beside torch", "old tileiras")
ACCEPTED = VALID | ALSO_VALID
REFUSED = INVALID | ONLY_KILN_REFUSES | ALSO_INVALID
KERNELS = [*REPO.glob("kernels-example/*"), *REPO.glob("tests/support/kernels/*")]


def schema_errors(text):
    errors = Draft7Validator(json_schema()).iter_errors(tomllib.loads(text))
    return [".".join(map(str, error.absolute_path)) for error in errors]


def schemas_in(schema):
    if isinstance(schema, dict):
        yield schema
    for inner in schema.values() if isinstance(schema, dict) else schema:
        if isinstance(inner, dict | list):
            yield from schemas_in(inner)


def test_the_copy_of_the_schema_is_current_and_valid():
    printed = kiln("schema")
    assert (REPO / "docs/reference/build.schema.json").read_text() == printed, "run `make docs`"
    Draft7Validator.check_schema(json.loads(printed))


def test_the_schema_describes_every_key_outside_its_conditions():
    unconditional = {**json_schema(), "allOf": []}
    tables = [each["properties"] for each in schemas_in(unconditional) if "properties" in each]
    described = [(key, "description" in own) for table in tables for key, own in table.items()]
    assert {"backend", "language", "revision", "commit", "tileiras-minver"} < dict(described).keys()
    assert [key for key, is_described in described if not is_described] == []


def test_the_schema_accepts_every_kernel_in_the_repository():
    files = [folder / "build.toml" for folder in (*KERNELS, REPO / "templates/nix/kernel")]
    found = {path: schema_errors(path.read_text()) for path in files if path.is_file()}
    assert len(found) > 6
    assert found == {path: [] for path in found}


@pytest.mark.parametrize("name", ACCEPTED)
def test_the_schema_accepts_what_kiln_accepts(tmp_path, name):
    (tmp_path / "build.toml").write_text(ACCEPTED[name])
    read_project(tmp_path)
    assert schema_errors(ACCEPTED[name]) == []


@pytest.mark.parametrize("name", REFUSED)
def test_the_schema_finds_the_errors_that_it_can_express(tmp_path, name):
    (tmp_path / "build.toml").write_text(REFUSED[name])
    with pytest.raises(KilnError):
        read_project(tmp_path)
    assert bool(schema_errors(REFUSED[name])) == (name not in BEYOND_THE_SCHEMA)


def test_the_schema_reports_an_error_once_and_at_its_key():
    assert schema_errors(ALSO_INVALID["name"]) == ["general.name"]
    assert schema_errors(REFUSED["capability"]) == ["kernel.cpp-cuda.cuda-capabilities.0"]


MATCH_IN_JAVASCRIPT = """
const [patterns, texts] = JSON.parse(process.argv[1]);
const matches = (pattern) => texts.map((text) => new RegExp(pattern, "u").test(text));
console.log(JSON.stringify(patterns.map(matches)));
"""


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node.js")
def test_the_schemas_patterns_mean_the_same_in_javascript():
    patterns = sorted({each["pattern"] for each in schemas_in(json_schema()) if "pattern" in each})
    texts = ["my-op", "a/b", "a/../b", " 12.8.1", "9.0a+PTX", "0" * 40, "a==1", "a\0", ""]
    texts += ["https://host/a", "me@host:a", "n\u00e9==\u0661", "https://host/\ufeff"]
    expected = [[bool(re.search(pattern, text)) for text in texts] for pattern in patterns]
    assert all(map(any, expected))
    output = run("node", "-e", MATCH_IN_JAVASCRIPT, json.dumps([patterns, texts]))
    assert json.loads(output) == expected
