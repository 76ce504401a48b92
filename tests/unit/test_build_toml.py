import re

import pytest
from kernels._rust import Build

from kernel_kiln.project import limits
from kernel_kiln.project.config_file import ConfigError
from kernel_kiln.project.files import check_sources
from kernel_kiln.project.reader import read_project
from kernel_kiln.util.diagnostics import KilnError

EDITION_4 = """
[general]
name = "my-op"
version = 0
license = "MIT"
backends = ["cpu", "cuda", "metal"]
python-depends = ["einops"]

[general.cuda]
minver = "12.8"
python-depends = ["nvidia-cutlass-dsl"]

[torch]
src = ["torch-ext/binding.cpp"]
stable-abi = "2.10"

[kernel.with-dash]
backend = "cuda"
depends = ["torch"]
cuda-capabilities = ["9.0a", "8.0+PTX"]
src = ["./a.cu"]
"""
EDITION_5 = EDITION_4.replace("version = 0", "version = 0\nedition = 5")
EDITION_6 = EDITION_5.replace("edition = 5", "edition = 6").replace(
    'backend = "cuda"', 'language = "cpp-cuda"'
)


@pytest.fixture
def read(tmp_path):
    (tmp_path / "torch-ext").mkdir()
    for source in ("a.cu", "torch-ext/binding.cpp"):
        (tmp_path / source).touch()

    def read(content):
        (tmp_path / "build.toml").write_bytes(
            content.encode() if isinstance(content, str) else content
        )
        return read_project(tmp_path)

    return read


def test_editions_mean_the_same(read, tmp_path):
    projects = []
    for text in (EDITION_4, EDITION_5, EDITION_6):
        projects.append(read(text))
        Build.open(tmp_path)
    project = projects[0]
    assert projects == [project] * 3
    assert project.package == tmp_path / "torch-ext/my_op"
    assert project.stable_abi == dict.fromkeys(["cpu", "cuda", "metal"], (2, 10))
    assert project.python_depends["cuda"] == ("einops", "nvidia-cutlass-dsl")
    assert project.python_depends["cpu"] == ("einops",)
    assert [(s.backend, s.src) for s in project.sections] == [("cuda", ("a.cu",))]


def test_stable_abi_for_each_backend(read):
    project = read(EDITION_5.replace('"2.10"', '{ cuda = "2.9" }'))
    assert project.stable_abi == {"cuda": (2, 9)}


def test_a_file_saved_on_windows_means_the_same(read):
    assert read(EDITION_6.replace("\n", "\r\n").encode("utf-8-sig")) == read(EDITION_6)


def entries(error):
    """The line, dotted key and code of each error in a report."""
    return [(line, each.subject, each.code) for line, each in error.value.entries]


SECTION = "kernel.with-dash"
CAPABILITIES = f"{SECTION}.cuda-capabilities"


@pytest.mark.parametrize(
    ("text", "old", "new", "key", "code", "fact"),
    [
        (EDITION_5, "edition = 5", "edition = 4", "general.edition", "bad-value", "5 or 6"),
        (EDITION_5, "edition = 5", "edition = 7", "general.edition", "bad-value", "found 7"),
        (EDITION_5, "edition = 5", "edition = 6", SECTION, "missing-key", "language in place"),
        (EDITION_6, "edition = 6", "edition = 5", SECTION, "missing-key", "backend in place"),
        (EDITION_6, '"my-op"', '"my_op"', "general.name", "bad-value", "'my_op'"),
        (EDITION_6, "version = 0", 'version = "1"', "general.version", "bad-value", "'1'"),
        (EDITION_6, "version = 0", "version = -1", "general.version", "bad-value", "-1"),
        (EDITION_6, 'license = "MIT"', "", "general.license", "missing-key", ""),
        (EDITION_6, '"metal"', '"metl"', "general.backends", "bad-value", "'metal'"),
        (EDITION_6, '"12.8"', '"12.8.x"', "general.cuda.minver", "bad-value", "'12.8.x'"),
        (EDITION_6, '"9.0a"', "9.0", CAPABILITIES, "bad-value", "quotes"),
        (EDITION_6, "a-capa", "a_capa", f"{SECTION}.cuda_capabilities", "unknown-key", "'cuda-cap"),
        (EDITION_6, 'depends = ["torch"]', "", f"{SECTION}.depends", "missing-key", ""),
        (EDITION_6, '["./a.cu"]', '"a.cu"', f"{SECTION}.src", "bad-value", "array"),
        (EDITION_6, "cpp-cuda", "cpp-cpu", CAPABILITIES, "unknown-key", ""),
        (EDITION_6, "[torch]", "[torch-noarch]\n[torch]", "torch-noarch", "bad-value", "] and ["),
        (EDITION_4, '"2.10"', '{ cuda = "2.10" }', "torch.stable-abi", "bad-value", "edition = 5"),
    ],
    ids=lambda value: "" if "\n[general]" in value else value,
)
def test_what_the_loaders_own_parser_refuses_is_named(
    read, tmp_path, text, old, new, key, code, fact
):
    with pytest.raises(ConfigError) as error:
        read(text.replace(old, new))
    assert fact in str(error.value)
    assert [entry[1:] for entry in entries(error)] == [(key, code)]
    assert error.value.diagnostic.code == "config"
    with pytest.raises((ValueError, OSError)):
        Build.open(tmp_path)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_all_errors_come_in_one_report_with_line_key_and_spelling(read, newline):
    text = (
        EDITION_6.replace("license", "licence")
        .replace("edition = 6", 'edition = "6"')
        .replace('"2.10"', "2.10")
        .replace('["9.0a", "8.0+PTX"]', '[\n  "9.0a", # ] = "\n  8.0,\n]')
        .replace("torch-ext/binding.cpp", "torch_ext/bindings.cpp")
        .replace("language", "langauge")
    )
    with pytest.raises(KilnError) as error:
        read(text.replace("\n", newline))
    heading, *listed = str(error.value).splitlines()
    expected = [
        (2, "general.license", "missing-key", ""),
        (5, "general.edition", "bad-value", "found '6'"),
        (6, "general.licence", "unknown-key", "'license'"),
        (15, "torch.src", "missing-source", "'torch-ext/binding.cpp'"),
        (16, "torch.stable-abi", "bad-value", "found 2.10"),
        (18, SECTION, "missing-key", "language"),
        (19, f"{SECTION}.langauge", "unknown-key", "'language'"),
        (23, CAPABILITIES, "bad-value", "found 8.0"),
    ]
    assert (error.value.diagnostic.code, heading.split()[-2]) == ("config", "8")
    assert entries(error) == [each[:3] for each in expected]
    for text, (line, key, _, fact) in zip(listed, expected, strict=True):
        assert text.startswith(f"  build.toml:{line}: {key}: ")
        assert fact in text


@pytest.mark.parametrize(
    ("source", "code", "fact"),
    [
        ("A.cu", "missing-source", "'a.cu'"),
        ("torch-ext\\\\binding.cpp", "missing-source", " / "),
        ("torch-ext/../../a.cu", "missing-source", "'../a.cu'"),
        ("/a.cu", "config", "relative"),
        ("-o.cu", "config", "option"),
        ("x" * 300, "missing-source", "'xxx"),
    ],
    ids=lambda value: value[:20],
)
def test_a_source_that_cannot_be_used_is_named_with_its_line(read, source, code, fact):
    project = read(EDITION_6.replace('"./a.cu"', f'"a.cu",\n"{source}"'))
    with pytest.raises(KilnError, match=rf":23: {SECTION}.src: .*{re.escape(fact)}") as error:
        check_sources(project, project.sections)
    assert error.value.diagnostic.code == code


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[torch]", "[torch", "line 14"),
        ("\n", "\r", "bare CR"),
        ("\n[general]\n", "```toml\n[general]\n", "Markdown fence"),
        ("[torch]", "<<<<<<< HEAD\n[torch]", "finish the merge"),
        ("name = ", "name =\u00a0", r"line 3.*U\+00A0 \(no-break space\)"),
        ('"MIT"', "\u201cMIT\u201d", "straight quotes"),
        ('"MIT"', "MIT", "put text in quotes"),
        ('"9.0a"', "9.0a", "line 21.*put each capability or version in quotes"),
        ("./a.cu", "src\\a.cu", "write / in a path"),
        ('"./a.cu"]', '"./a.cu"', "close the last bracket"),
    ],
)
def test_a_syntax_error_is_named_by_its_cause(read, tmp_path, old, new, message):
    with pytest.raises(KilnError, match=message) as error:
        read(EDITION_6.replace(old, new))
    assert error.value.diagnostic.code == "config-syntax"
    with pytest.raises((ValueError, OSError)):
        Build.open(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "fact"),
    [
        ('"cpu"', '"CPU"', "general.backends: .*'cpu'"),
        ("[torch]", '[general.hub]\nrepo-id = "a/b=c:d"\n[torch]', "general.hub.repo-id: "),
        ("with-dash", '"a\\nb"', r"kernel\.'a\\nb': .*96"),
    ],
)
def test_a_bad_value_is_named_by_its_key(read, old, new, fact):
    with pytest.raises(ConfigError, match=fact) as error:
        read(EDITION_6.replace(old, new))
    assert [code for *_, code in entries(error)] == ["bad-value"]


def sections(count, sources=0):
    table = f'language = "cpp-cpu"\ndepends = []\nsrc = {["a.cu"] * sources}\n'
    return "".join(f"[kernel.k{number}]\n{table}" for number in range(count))


TOO_MUCH = {
    "over 2 MiB": "#" * limits.MAX_BYTES,
    ":23: .*16 levels": "x = " + "[" * 100_000 + "]" * 100_000,
    ":23: .*16 levels of": "x = " + "{a=" * 100_000,
    ":23: .*16 levels of nesting": "a." * 500_000 + "a = 1",
    "256 characters in a key or a number": "x = " + "9" * 100_000,
    "not valid TOML": 'x = "' + '\\"' * 500_000,
    "200,000 words and signs": "x = [" + "1," * 100_000 + "]",
    "10,001 entries": sections(1, 10_001),
    "list 10,002 sources": sections(2, 5_000),
    "501 tables": sections(500),
    "501 entries": f"cuda-flags = {['-O1'] * 501}",
    "more than 100 errors": "".join(f"key{number} = 1\n" for number in range(20_000)),
}


@pytest.mark.parametrize("message", TOO_MUCH)
def test_too_much_is_refused_in_a_short_message(read, message):
    with pytest.raises(KilnError, match=message) as error:
        read(EDITION_6 + TOO_MUCH[message])
    assert len(str(error.value)) < 30_000


def test_a_file_at_the_limits_is_read_and_strings_do_not_nest(read):
    text = EDITION_6.replace("MIT", "[{." * 200) + "# " + "[." * 200 + "\n" + sections(2, 4_999)
    project = read(text)
    assert sum(len(each.src) for each in (project.binding, *project.sections)) == 10_000


def test_other_encodings_and_a_missing_file_are_named(read, tmp_path):
    with pytest.raises(KilnError, match="UTF-8") as error:
        read(EDITION_6.encode("utf-16"))
    assert error.value.diagnostic.code == "config-syntax"
    with pytest.raises(KilnError, match="elsewhere") as error:
        read_project(tmp_path / "elsewhere")
    assert error.value.diagnostic.code == "no-project"
