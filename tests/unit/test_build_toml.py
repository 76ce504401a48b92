import re

import pytest
from kernels._rust import Build

from kernel_kiln.project import limits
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


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (EDITION_5, "edition = 5", "edition = 4", "expected 5 or 6"),
        (EDITION_5, "edition = 5", "edition = 7", "expected 5 or 6"),
        (EDITION_5, "edition = 5", "edition = 6", "needs language in place of backend"),
        (EDITION_6, "edition = 6", "edition = 5", "needs backend in place of language"),
        (EDITION_6, '"my-op"', '"my_op"', "general.name: expected two or more"),
        (EDITION_6, "version = 0", 'version = "1"', "without quotes"),
        (EDITION_6, "version = 0", "version = -1", "0 or more"),
        (EDITION_6, 'license = "MIT"', "", "general.license: this key is required"),
        (EDITION_6, '"metal"', '"metl"', "did you mean 'metal'"),
        (EDITION_6, '"12.8"', '"12.8.x"', "expected a version such as"),
        (EDITION_6, '"9.0a"', "9.0", "in quotes; found 9.0"),
        (EDITION_6, "cuda-capabilities", "cuda_capabilities", "did you mean 'cuda-capabilities'"),
        (EDITION_6, 'depends = ["torch"]', "", "depends: this key is required"),
        (EDITION_6, '["./a.cu"]', '"a.cu"', "expected an array"),
        (EDITION_6, "cpp-cuda", "cpp-cpu", "cuda-capabilities: unknown key"),
        (EDITION_6, "[torch]", "[torch-noarch]\n[torch]", r"found \[torch\] and \[torch-noarch\]"),
        (EDITION_4, '"2.10"', '{ cuda = "2.10" }', "needs `edition = 5`"),
        (EDITION_6, "[torch]", "[torch", "not valid TOML.*line 14"),
    ],
    ids=lambda value: "" if "\n[general]" in value else value,
)
def test_what_the_loaders_own_parser_refuses_is_named(read, tmp_path, text, old, new, message):
    with pytest.raises(KilnError, match=message):
        read(text.replace(old, new))
    with pytest.raises((ValueError, OSError)):
        Build.open(tmp_path)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_all_faults_come_in_one_report_with_line_key_and_spelling(read, newline):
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
    heading, *faults = str(error.value).splitlines()
    expected = [
        (2, "general.license", "is required"),
        (5, "general.edition", "without quotes"),
        (6, "general.licence", "did you mean 'license'?"),
        (15, "torch.src", "did you mean 'torch-ext/binding.cpp'?"),
        (16, "torch.stable-abi", "in quotes; found 2.10"),
        (18, "kernel.with-dash", "needs language"),
        (19, "kernel.with-dash.langauge", "did you mean 'language'?"),
        (23, "kernel.with-dash.cuda-capabilities", "in quotes; found 8.0"),
    ]
    assert heading.endswith("has 8 faults:")
    for fault, (line, key, cause) in zip(faults, expected, strict=True):
        assert fault.startswith(f"  build.toml:{line}: {key}: ")
        assert cause in fault


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("A.cu", "did you mean 'a.cu'?"),
        ("torch-ext\\\\binding.cpp", "write / between folders"),
        ("torch-ext/../../a.cu", "must lie inside"),
        ("-o.cu", "for an option"),
        ("x" * 300, "there is no file"),
    ],
    ids=lambda value: value[:20],
)
def test_a_source_that_cannot_be_used_is_named_with_its_line(read, source, message):
    project = read(EDITION_6.replace('"./a.cu"', f'"a.cu",\n"{source}"'))
    with pytest.raises(KilnError, match=rf":23: kernel.with-dash.src: .*{re.escape(message)}"):
        check_sources(project, project.sections)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\n", "\r", "bare CR"),
        ("\n[general]\n", "```toml\n[general]\n", "Markdown fence"),
        ("[torch]", "<<<<<<< HEAD\n[torch]", "finish the merge"),
        ("name = ", "name =\u00a0", r"line 3.*U\+00A0 \(no-break space\)"),
        ('"MIT"', "\u201cMIT\u201d", "straight quotes"),
        ('"MIT"', "MIT", "put text in quotes"),
        ('"9.0a"', "9.0a", "line 21.*put each capability or version in quotes"),
        ("./a.cu", "src\\a.cu", "write / in a path"),
        ('"./a.cu"]', '"./a.cu"', "close the last bracket"),
        ('"cpu"', '"CPU"', "did you mean 'cpu'"),
        ("[torch]", '[general.hub]\nrepo-id = "a/b=c:d"\n[torch]', "a repository such as"),
        ("with-dash", '"a\\nb"', r"kernel\.'a\\nb': use at most 96 printable"),
    ],
)
def test_a_slip_is_named_by_its_cause(read, old, new, message):
    with pytest.raises(KilnError, match=message):
        read(EDITION_6.replace(old, new))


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
    "more than 100 faults": "".join(f"key{number} = 1\n" for number in range(20_000)),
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
    with pytest.raises(KilnError, match="not UTF-8"):
        read(EDITION_6.encode("utf-16"))
    with pytest.raises(KilnError, match="there is no build"):
        read_project(tmp_path / "elsewhere")
