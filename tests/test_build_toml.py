import pytest
from kernels._rust import Build

from kernel_kiln.errors import KilnError
from kernel_kiln.project.reader import read_project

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
        (EDITION_6, '"12.8"', '"12.8.1"', "version of two numbers"),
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


def test_all_faults_come_in_one_report(read):
    with pytest.raises(KilnError) as error:
        read(EDITION_6.replace("license", "licence").replace("9.0a", "sm_90"))
    heading, *faults = str(error.value).splitlines()
    assert heading.endswith("has 3 faults:")
    assert [fault.split(":")[0].strip() for fault in faults] == [
        "general.license",
        "general.licence",
        "kernel.with-dash.cuda-capabilities",
    ]


def test_other_encodings_and_a_missing_file_are_named(read, tmp_path):
    with pytest.raises(KilnError, match="not UTF-8"):
        read(EDITION_6.encode("utf-16"))
    with pytest.raises(KilnError, match="there is no build"):
        read_project(tmp_path / "elsewhere")
